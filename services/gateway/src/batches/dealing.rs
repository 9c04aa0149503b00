//! Sharing a tenant's free places among its batches.

/// The batches take turns to choose first, so that none waits for another to end.
#[derive(Default)]
pub struct Dealer {
    first: usize,
}

impl Dealer {
    /// How many places each batch gets, of those that it wants.
    pub fn deal(&mut self, free: usize, wanted: &[usize]) -> Vec<usize> {
        let first = self.first % wanted.len().max(1);
        let (mut places, mut left) = (vec![0; wanted.len()], free);
        for batch in (first..wanted.len()).chain(0..first) {
            if left == 0 {
                break;
            }
            places[batch] = wanted[batch].min(left);
            left -= places[batch];
            if left == 0 {
                // One that got only what the others left has not had its turn.
                self.first = batch + usize::from(places[batch] == wanted[batch].min(free));
            }
        }
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(rounds: &[usize], wanted: &[usize]) -> Vec<usize> {
        let mut dealer = Dealer::default();
        let deals = Vec::from_iter(rounds.iter().map(|free| dealer.deal(*free, wanted)));
        (0..wanted.len()).map(|batch| deals.iter().map(|places| places[batch]).sum()).collect()
    }

    #[test]
    fn no_batch_gets_more_than_it_wants_or_than_is_free() {
        assert_eq!(totals(&[32], &[1, 0, 4]), [1, 0, 4]);
        assert_eq!(totals(&[3], &[1, 0, 4]), [1, 0, 2]);
        assert_eq!(totals(&[3], &[]), [0; 0]);
    }

    #[test]
    fn scarce_places_go_round_past_batches_that_want_none() {
        assert_eq!(totals(&[1; 6], &[8, 0, 0, 8, 1]), [2, 0, 0, 2, 2]);
    }

    #[test]
    fn a_round_with_nothing_free_costs_nobody_their_turn() {
        assert_eq!(totals(&[1, 0, 1, 0], &[8, 8]), [1, 1]);
    }

    #[test]
    fn a_batch_that_got_the_leftovers_chooses_first_next() {
        assert_eq!(totals(&[10, 10], &[8, 8]), [10, 10]);
    }
}
