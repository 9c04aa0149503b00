//! Exact percentiles of many sets of durations, found without merging the sets.

/// Durations in rising order.
pub struct Ranked(Vec<Rank>);

struct Rank {
    duration: i64,
    /// How many calls took no longer.
    calls: i64,
}

/// Reads what the SQL function `rank_durations` gives.
impl From<Vec<u8>> for Ranked {
    fn from(bytes: Vec<u8>) -> Self {
        let Some((&width, ranks)) = bytes.split_first() else { return Self(Vec::new()) };
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, byte| number << 8 | i64::from(*byte));
        let ranks = ranks.chunks_exact(2 * usize::from(width)).map(|rank| rank.split_at(width.into()));
        Self(ranks.map(|(duration, calls)| Rank { duration: number(duration), calls: number(calls) }).collect())
    }
}

impl Ranked {
    fn calls_within(&self, duration: i64) -> i64 {
        self.0[..self.0.partition_point(|rank| rank.duration <= duration)].last().map_or(0, |rank| rank.calls)
    }
}

/// The shortest duration within which that share of the calls ended.
pub fn percentile(sets: &[&Ranked], percent: i64) -> Option<i64> {
    let calls_within = |duration| sets.iter().map(|set| set.calls_within(duration)).sum::<i64>();
    let mut low = sets.iter().filter_map(|set| set.0.first()).map(|rank| rank.duration).min()?;
    let mut high = sets.iter().filter_map(|set| set.0.last()).map(|rank| rank.duration).max()?;
    let timed = calls_within(high);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if calls_within(middle) * 100 >= timed * percent { (low, middle) } else { (middle + 1, high) };
    }
    Some(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(durations: &[i64]) -> Ranked {
        let distinct = std::collections::BTreeSet::from_iter(durations);
        let calls = |duration| durations.iter().filter(|other| **other <= duration).count() as i64;
        Ranked(distinct.into_iter().map(|&duration| Rank { duration, calls: calls(duration) }).collect())
    }

    #[test]
    fn each_percentile_is_that_of_the_sets_merged_and_sorted() {
        let sets: [&[i64]; 5] = [&[7, 7, 7, 900], &[], &[0, 8, 7, i64::MAX], &[3], &[40, 41, 900, 12, 12]];
        let (ranked, mut merged) = (sets.map(ranked), sets.concat());
        merged.sort_unstable();
        for percent in 1..=100 {
            let expected = merged[(merged.len() * percent).div_ceil(100) - 1];
            assert_eq!(percentile(&ranked.each_ref(), percent as i64), Some(expected), "{percent}");
        }
    }

    #[test]
    fn calls_with_no_duration_have_no_percentile() {
        assert_eq!(percentile(&[&ranked(&[])], 50), None);
    }
}
