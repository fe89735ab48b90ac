//! The order in which the lines of an import are stored.
//!
//! `list` writes the most urgent inputs first, but a merged message is in the order of arrival. Stored as they are
//! listed, an urgent correction would come before what it corrects. So the lines of each priority keep their order,
//! and the priorities are interleaved by the lines' sequences.

use anyhow::Result;
use midturn::{Priority, QueuedInput};

use super::line::Line;

/// What a first reading of the lines has found.
#[derive(Default)]
pub struct Survey {
    priorities: Vec<Priority>,
    lacks_sequences: bool,
    is_out_of_sequence: bool,
    last_sequence: Option<u64>,
}

impl Survey {
    pub fn add(&mut self, line: &Line) {
        if !self.priorities.contains(&line.input.priority()) {
            self.priorities.push(line.input.priority());
        }
        self.lacks_sequences |= line.sequence.is_none();
        self.is_out_of_sequence |= line.sequence < self.last_sequence;
        self.last_sequence = line.sequence;
    }

    /// The priority that each pass over the file takes. One pass for all will do unless they must be interleaved.
    pub fn passes(&self) -> Vec<Option<Priority>> {
        let interleaves = self.is_out_of_sequence && !self.lacks_sequences;
        if interleaves { self.priorities.iter().copied().map(Some).collect() } else { vec![None] }
    }

    /// Merges the passes, each of which `read` starts from the first line.
    pub fn in_order<L, R>(&self, read: R) -> impl Iterator<Item = Result<QueuedInput>> + use<L, R>
    where
        L: Iterator<Item = Result<Line>>,
        R: Fn() -> L,
    {
        let pass = |priority: Option<Priority>| {
            let takes = move |line: &Line| priority.is_none_or(|priority| priority == line.input.priority());
            read().filter(move |line| line.as_ref().map_or(true, takes)).peekable()
        };
        let mut passes = Vec::from_iter(self.passes().into_iter().map(pass));
        std::iter::from_fn(move || {
            // An error has no sequence, and so comes first.
            let heads = passes.iter_mut().filter_map(|pass| {
                let sequence = pass.peek()?.as_ref().ok().and_then(|line| line.sequence);
                Some((sequence, pass))
            });
            Some(heads.min_by_key(|(sequence, _)| *sequence)?.1.next()?.map(|line| line.input))
        })
    }
}
