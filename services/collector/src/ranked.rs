//! Exact percentiles of many sets of durations, found without merging the sets.

/// What the SQL function `rank_durations` gives: durations in rising order, each with how many calls took no longer.
#[derive(sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub struct Ranked(Vec<u8>);

type Rank = [[u8; 8]; 2];

impl Ranked {
    fn ranks(&self) -> &[Rank] {
        self.0.as_chunks().0.as_chunks().0
    }

    fn calls_within(&self, duration: i64) -> i64 {
        let within = self.ranks().partition_point(|rank| duration_of(rank) <= duration);
        self.ranks()[..within].last().map_or(0, |[_, calls]| i64::from_be_bytes(*calls))
    }
}

fn duration_of([duration, _]: &Rank) -> i64 {
    i64::from_be_bytes(*duration)
}

/// The shortest duration within which that share of the calls ended.
pub fn percentile(sets: &[&Ranked], percent: i64) -> Option<i64> {
    let calls_within = |duration| sets.iter().map(|set| set.calls_within(duration)).sum::<i64>();
    let mut low = sets.iter().filter_map(|set| set.ranks().first()).map(duration_of).min()?;
    let mut high = sets.iter().filter_map(|set| set.ranks().last()).map(duration_of).max()?;
    let timed = calls_within(high);
    while low < high {
        let middle = low.saturating_add_unsigned(high.abs_diff(low) / 2);
        (low, high) = if calls_within(middle) * 100 >= timed * percent { (low, middle) } else { (middle + 1, high) };
    }
    Some(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(durations: &[i64]) -> Ranked {
        let distinct = std::collections::BTreeSet::from_iter(durations);
        let rank = |duration: &i64| [*duration, durations.iter().filter(|other| *other <= duration).count() as i64];
        Ranked(distinct.into_iter().flat_map(rank).flat_map(i64::to_be_bytes).collect())
    }

    #[test]
    fn each_percentile_is_that_of_the_sets_merged_and_sorted() {
        let sets: [&[i64]; 5] = [&[7, 7, 7, 900], &[], &[0, 8, 7, i64::MAX], &[-3], &[40, 41, 900, 12, 12]];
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
