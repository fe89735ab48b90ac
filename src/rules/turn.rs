//! What the holder of a turn can do with it.

use std::sync::Arc;

use super::cursor::Cursor;
use super::ending::{self, Ending};
use super::select::{self, Handed, MOST_INPUTS, Purpose};
use super::{Attempt, Step, Tx, begin, owners, query, schedule};
use crate::error::Error;
use crate::model::{ContextId, Contexts, Filter, Mode, Priority, QueuedInput, State, TurnOptions};
use crate::repository::{Holder, Millis, RunningTurn, Scan};

/// How many of the waiting NOW inputs a signal looks at.
const MOST_URGENT: usize = 256;

const SEED_UNACKED: &str = "it finished with none of its seed acked";

/// Identifies one attempt at a turn.
#[derive(Clone)]
pub struct TurnKey {
    pub context: ContextId,
    pub id: i64,
    pub(super) holder: Holder,
    /// The sequences of its seed.
    pub seed: Arc<[u64]>,
}

pub struct Begun {
    pub key: TurnKey,
    pub owed_since: Millis,
    pub is_resumed: bool,
    pub is_command: bool,
    pub seed: Option<Handed>,
}

/// What a turn's signal goes by.
pub struct Alerts {
    pub is_stopped: bool,
    /// The sequences of the NOW inputs that wait.
    pub urgent: Vec<u64>,
    /// When the next scheduled input is due.
    pub next_due: Option<Millis>,
}

pub fn batch_filter(id: &ContextId, options: &TurnOptions) -> Filter {
    Filter { max_bytes: options.max_batch_bytes.min(QueuedInput::MAX_BYTES), ..Filter::context(id).limit(MOST_INPUTS) }
}

impl TurnKey {
    /// The attempt, or [`Error::TurnLost`] if it is no longer held.
    pub fn held(&self, tx: &mut Tx) -> Step<RunningTurn> {
        Ok(query::running_turn(tx, &self.context)?.filter(|turn| turn.holder == self.holder).ok_or(Error::TurnLost)?)
    }

    pub fn steer<P>(&self, tx: &mut Tx, options: &TurnOptions, predicate: Option<P>) -> Step<Attempt<Handed>>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        // A stopped turn would swallow the input without answering it.
        if self.held(tx)?.stopped.is_some() {
            return Ok(Attempt::NotYet(None));
        }
        let is_command = tx.control(&self.context)?.owed.as_ref().is_some_and(|owed| owed.command.is_some());
        let max_priority = if is_command { Priority::Now } else { options.steer_up_to };
        let Filter { contexts, limit, max_bytes, .. } = batch_filter(&self.context, options);
        let filter = Filter { contexts, predicate, limit, max_bytes };
        let batch = select::select(tx, &filter, max_priority, Purpose::Steer)?;
        select::hand_out(tx, batch, Some(self.id))
    }

    /// Takes the first waiting command that has one of these names. After Stop it is ready with nothing.
    pub fn take_command(&self, tx: &mut Tx, names: &[String]) -> Step<Attempt<Option<Handed>>> {
        if self.held(tx)?.stopped.is_some() {
            return Ok(Attempt::Ready(None));
        }
        let is_named =
            |input: &QueuedInput| input.command_name().is_some_and(|name| names.contains(&name.to_lowercase()));
        let filter = Filter::context(&self.context).matching(is_named).limit(1);
        let batch = select::select(tx, &filter, Priority::Later, Purpose::Command)?;
        Ok(select::hand_out(tx, batch, Some(self.id))?.map(Some))
    }

    pub fn alerts(&self, tx: &mut Tx) -> Step<Alerts> {
        let (is_stopped, now) = (self.held(tx)?.stopped.is_some(), tx.now);
        let wanted = if is_stopped || tx.control(&self.context)?.paused.is_some() { 0 } else { MOST_URGENT };
        let mut waiting = Cursor::within(tx, &self.context, State::Pending, Priority::Now)?.take(tx, wanted)?;
        waiting.retain(|row| row.mode != Mode::Passive && row.back_off_end(now).is_none());
        let urgent = waiting.iter().map(|row| row.sequence).collect();
        Ok(Alerts { is_stopped, urgent, next_due: schedule::next_due(tx, &(&self.context).into())? })
    }

    /// Whether it has a seed, all of which would only seed the next turn again.
    fn has_ignored_seed(&self, tx: &mut Tx) -> Step<bool> {
        let counts = tx.counts(&self.context)?;
        if self.seed.is_empty() || counts.pending + counts.claimed < self.seed.len() as u64 {
            return Ok(false);
        }
        for page in self.seed.chunks(256) {
            let rows = tx.rows(Scan::Sequences(page), page.len())?;
            if rows.iter().filter(|row| row.state.is_live() && row.turn == Some(self.id)).count() < page.len() {
                return Ok(false);
            }
        }
        Ok(self.held(tx)?.stopped.is_none() && tx.control(&self.context)?.owed.is_some())
    }

    /// Ends the turn without beginning another.
    pub fn end(&self, tx: &mut Tx, ending: &Ending) -> Step<()> {
        self.held(tx)?;
        let has_failed = matches!(ending, Ending::Finished) && self.has_ignored_seed(tx)?;
        ending::end_turn(tx, &self.context, &if has_failed { Ending::failed(SEED_UNACKED) } else { ending.clone() })
    }

    /// As [`Self::end`], beside writes that a retry of the turn would repeat. So it refuses rather than fails.
    pub fn end_for_good(&self, tx: &mut Tx, ending: &Ending) -> Step<()> {
        if matches!(ending, Ending::Finished) && self.has_ignored_seed(tx)? {
            return Err(
                Error::Invalid("a turn cannot finish with none of its seed acked; ack the seed too".into()).into()
            );
        }
        self.end(tx, ending)
    }

    /// Ends the turn and begins the next in one step, so that no input can arrive between the two.
    ///
    /// A worker, which names the contexts that it `serves`, gives way if another of them is ready.
    /// Anyone else keeps the context through a debounce, since nobody would come back for it.
    pub fn finish(
        &self,
        tx: &mut Tx,
        serves: Option<&Contexts>,
        options: &TurnOptions,
    ) -> Step<Attempt<Option<Begun>>> {
        let (id, running) = (&self.context, self.held(tx)?);
        if self.has_ignored_seed(tx)? {
            return self.end(tx, &Ending::Finished).map(|()| Attempt::Ready(None));
        }
        // This comes before any change, which a search would first have to send to a server.
        let counts = tx.counts(id)?;
        let gives_way = match serves {
            Some(all) if counts.pending + counts.claimed > 0 => begin::first_ready(tx, all, options)?.ready().is_some(),
            _ => false,
        };
        ending::close_owed(tx, id, running, &Ending::Finished)?;
        owners::recover_in(tx, &id.into())?;
        if serves.is_none()
            && tx.control(id)?.paused.is_none()
            && let Some(until) = begin::debounced_until(tx, id, options)?
        {
            return Ok(Attempt::NotYet(Some(until)));
        }
        ending::end_turn(tx, id, &Ending::Finished)?;
        let goes_on = !gives_way && begin::readiness(tx, id, options)?.ready().is_some();
        Ok(Attempt::Ready(if goes_on { begin::begin(tx, id, options, false)? } else { None }))
    }
}
