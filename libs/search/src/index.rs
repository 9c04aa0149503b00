//! Ranking texts by Okapi BM25, and joining that to a ranking by meaning.

use std::collections::HashMap;

use crate::Term;

const SATURATION: f32 = 1.2;
const LENGTH_WEIGHT: f32 = 0.75;
/// How much the likeness of meaning counts, beside a best match of words that counts 1.
/// It was chosen on XQuAD's Romanian and Turkish, which the benchmark does not report.
const MEANING_WEIGHT: f32 = 0.75;

/// Of up to 2²⁴ texts, which are known by their places.
#[derive(Clone, Default)]
pub struct Index {
    /// A text's place, and in the lowest byte how often it has the term.
    postings: HashMap<Term, Vec<u32>>,
    lengths: Vec<u32>,
    total_length: u64,
    entries: usize,
}

impl Index {
    pub fn add(&mut self, mut terms: Vec<Term>) {
        let place = self.lengths.len() as u32;
        self.lengths.push(terms.len() as u32);
        self.total_length += terms.len() as u64;
        terms.sort_unstable();
        for same in terms.chunk_by(Term::eq) {
            self.postings.entry(same[0]).or_default().push(place << 8 | same.len().min(255) as u32);
            self.entries += 1;
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.entries * 6 + self.postings.len() * 64
    }

    /// The places and scores of the best that share any term with the query, the best first. Of equals, the earlier.
    pub fn best(&self, query: &[Term], limit: usize) -> Vec<(usize, f32)> {
        let (count, mut scores) = (self.lengths.len() as f32, vec![0.0_f32; self.lengths.len()]);
        let (mean_length, mut query) = (self.total_length as f32 / count, query.to_vec());
        query.sort_unstable();
        for same in query.chunk_by(Term::eq) {
            let Some(postings) = self.postings.get(&same[0]) else { continue };
            let having = postings.len() as f32;
            let weight = (1.0 + (count - having + 0.5) / (having + 0.5)).ln() * same.len().min(2) as f32;
            for posting in postings {
                let (place, times) = ((posting >> 8) as usize, (posting & 255) as f32);
                let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * self.lengths[place] as f32 / mean_length;
                scores[place] += weight * times / (times + SATURATION * length);
            }
        }
        best_of(scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0).collect(), limit)
    }
}

impl FromIterator<Vec<Term>> for Index {
    fn from_iter<I: IntoIterator<Item = Vec<Term>>>(texts: I) -> Self {
        let mut index = Self::default();
        texts.into_iter().for_each(|terms| index.add(terms));
        index
    }
}

fn best_of<Id: Ord>(mut scored: Vec<(Id, f32)>, limit: usize) -> Vec<(Id, f32)> {
    let order = |one: &(Id, f32), other: &(Id, f32)| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0));
    if scored.len() > limit {
        scored.select_nth_unstable_by(limit, order);
        scored.truncate(limit);
    }
    scored.sort_by(order);
    scored
}

/// Each ranking's scores are first brought to one scale, since models differ in the likenesses that they give.
pub fn fuse(by_words: &[(i64, f32)], by_meaning: &[(i64, f32)], floor: f32, limit: usize) -> Vec<(i64, f32)> {
    let top = |ranking: &[(i64, f32)]| ranking.iter().map(|(_, score)| *score).fold(f32::MIN, f32::max);
    let (most_words, most_alike, mut scores) = (top(by_words), top(by_meaning), HashMap::<i64, f32>::new());
    for (id, score) in by_words {
        *scores.entry(*id).or_default() += score / most_words;
    }
    for (id, likeness) in by_meaning.iter().filter(|(_, likeness)| *likeness > floor) {
        *scores.entry(*id).or_default() += MEANING_WEIGHT * (likeness - floor) / (most_alike - floor);
    }
    best_of(scores.into_iter().collect(), limit)
}
