//! A reply's text, which clients are shown before it is committed.
//!
//! The worker ends a commit by reserving the next sequences, and shows each piece of text under one of them. Its next
//! commit begins with those pieces. Any other writer cannot know them, so it uses up the reserved sequences and
//! withdraws the text.

use super::{Draft, Progress, Refusal};
use crate::{
    Run,
    events::{ModelStreamed, OutputMode, ReasoningBegan, event::Kind},
};

/// The contract allows a `text.delta` 64,000 characters.
pub const MAX_DELTA_BYTES: usize = 64_000;
const RESERVED_SEQUENCES: u32 = 128;

/// What a draft must do about reserved sequences.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reservation {
    /// There are none, or they are the writer's own.
    Clear,
    Anothers,
    /// They are used up, and text may have been shown under them.
    Overridden,
}

impl Draft {
    /// For the worker that has the run, with the pieces that it has shown since its last commit. They are committed
    /// only if something else is decided.
    pub fn of_worker(run: &Run, now_ms: i64, shown: &[ModelStreamed]) -> Self {
        let mut draft = Self { reservation: Reservation::Clear, ..Self::new(run, now_ms) };
        if run.reserved > 0 {
            shown.iter().for_each(|piece| draft.record(Kind::ModelStreamed(piece.clone())));
        }
        Self { shown_pieces: draft.events.len(), ..draft }
    }

    /// Call it last. It adds nothing to a draft that has nothing to commit. A call that shows no text reserves too, so that
    /// a cancel waits for its count of tokens.
    pub fn reserve_for_text(&mut self) {
        if self.has_news() && self.run.model_call.is_some() {
            self.record_silence(RESERVED_SEQUENCES);
        }
    }

    pub(super) fn stream(&mut self, progress: &Progress) -> Result<(), Refusal> {
        let judges = self.run.model_call.as_ref().ok_or(Refusal::Stale)?.judges;
        let mut text = if self.run.shows_text() { progress.text.as_str() } else { "" };
        if progress.began_reasoning && !judges {
            self.record(Kind::ReasoningBegan(ReasoningBegan {}));
        }
        loop {
            let (piece, rest) = text.split_at(text.floor_char_boundary(MAX_DELTA_BYTES));
            self.record(Kind::ModelStreamed(progress.piece(piece.to_owned())));
            if rest.is_empty() {
                return Ok(());
            }
            text = rest;
        }
    }

    /// Events that say nothing fill the sequences, since every reader counts a run's events from 1 with no gap.
    pub(super) fn override_reservation(&mut self) {
        if self.reservation == Reservation::Anothers {
            self.reservation = Reservation::Overridden;
            (0..self.run.reserved).for_each(|_| self.record_silence(0));
        }
    }

    fn record_silence(&mut self, reserved: u32) {
        self.record(Kind::ModelStreamed(ModelStreamed {
            estimated_output_tokens: self.run.streamed_tokens,
            reported_input: self.run.streamed_input,
            reserved,
            is_filler: reserved == 0,
            ..ModelStreamed::default()
        }));
    }
}

impl Progress {
    pub fn piece(&self, text: String) -> ModelStreamed {
        ModelStreamed {
            text,
            estimated_output_tokens: self.output_tokens,
            reported_input: self.reported_input,
            ..ModelStreamed::default()
        }
    }
}

impl Run {
    /// Verdicts and components are shown once they are read, and not as the JSON that they are written in.
    pub fn shows_text(&self) -> bool {
        self.model_call.as_ref().is_some_and(|call| !call.judges) && self.terms.output_mode() != OutputMode::Ui
    }
}
