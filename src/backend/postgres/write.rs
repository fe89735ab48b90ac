//! Gathering the changes of a transaction, and sending them at once.

use std::any::Any;

use uuid::Uuid;

use super::codec;
use super::connect::translate;
use super::session::{AS_MIDTURN_EXPECTS, AS_THE_CALLER_EXPECTS};
use super::transaction::Transaction;
use super::working_set::{Unsent, WorkingSet};
use crate::error::{Cause, Error, Result};
use crate::model::random;
use crate::repository::{Commit, Content, Mutation, OwnerId, ReadTx, Row, WriteTx};

/// Changes that weigh this much are sent before the commit, so that memory stays flat.
const MOST_UNSENT_BYTES: usize = 4 << 20;

impl Transaction<'_> {
    fn has_unsent(&self) -> bool {
        self.set.unsent_bytes > 0 || self.new_settings.is_some()
    }

    /// Sends the changes so far, without committing them, so that a search sees them.
    pub fn flush(&mut self) -> Result<()> {
        if self.has_unsent() { self.begin().and_then(|()| self.send()) } else { Ok(()) }
    }

    /// Sends the changes so far. Outside a transaction, that commits them.
    pub fn send(&mut self) -> Result<()> {
        if !self.has_unsent() {
            return Ok(());
        }
        let (version, new_settings) = (random::number()? + 1, self.new_settings.take());
        if self.settings.is_none() {
            self.settings()?;
        }
        let set = std::mem::take(&mut self.set);
        let undrawn = std::mem::take(&mut self.guesses.sequences);
        self.guesses.contexts.retain(|id| !set.contexts.get(id).is_some_and(|context| context.is_changed));
        let (mut created, mut changed, mut forgotten) = (Vec::new(), Vec::new(), Vec::new());
        for (id, context) in &set.contexts {
            match set.versions.get(id).copied().flatten() {
                _ if !context.is_changed => {}
                Some(seen) => changed.push(codec::new_context(&context.row, seen)),
                None => created.push(codec::new_context(&context.row, version)),
            }
            forgotten.extend(context.is_forgotten.then_some(id.as_str()));
        }
        let (mut inserted, mut updated, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
        for input in set.inputs.values() {
            match input.unsent {
                Unsent::Nothing => {}
                Unsent::Insert => inserted.push(codec::new_row(&input.row, input.content.as_ref())),
                Unsent::Update => updated.push(codec::new_row(&input.row, None)),
                Unsent::UpdateWithContent => updated.push(codec::new_row(&input.row, input.content.as_ref())),
                Unsent::Delete => deleted.push(input.row.sequence as i64),
            }
        }
        let (times, entries): (Vec<_>, Vec<_>) = std::mem::take(&mut self.unsent_log).into_iter().unzip();
        let is_lazy = self.plan.is_some_and(|plan| plan.commit == Commit::Lazy);
        let answer = self.one(
            "SELECT midturn_apply($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
            &[
                &self.settings.as_ref().map(|(_, revision)| *revision),
                &self.writer.map(|writer| writer.0),
                &is_lazy,
                &version,
                &new_settings.as_ref().map(codec::new_settings),
                &created,
                &changed,
                &inserted,
                &updated,
                &deleted,
                &forgotten,
                &undrawn,
                &times,
                &entries,
            ],
        );
        drop((created, changed, inserted, updated));
        let audience = answer?.get::<_, Option<i32>>(0).ok_or(Error::Busy)?;
        (self.has_listeners, self.has_followers) = (audience & 1 != 0, self.has_followers || audience & 2 != 0);
        (self.set, self.has_written) = (set, true);
        self.set.sent(version);
        self.settings.take_if(|_| new_settings.is_some());
        Ok(())
    }

    /// Runs a statement that changes something, after the changes so far.
    fn execute(&mut self, sql: &str) -> Result<()> {
        self.flush().and_then(|()| self.begin())?;
        self.has_written = true;
        self.batch(sql)
    }

    /// Drops all that was read, after SQL that may have changed anything.
    fn forget_reads(&mut self) {
        (self.set, self.settings) = (WorkingSet::default(), None);
    }

    /// Runs something whose time grows with the store.
    pub fn without_deadline<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.begin()?;
        if self.locks() {
            self.batch("SET LOCAL statement_timeout = DEFAULT")?;
        }
        let deadline = self.on_session(|session| Ok(session.deadline.take()))?;
        let result = work(self);
        self.on_session(|session| Ok(std::mem::replace(&mut session.deadline, deadline))).and(result)
    }
}

impl WriteTx for Transaction<'_> {
    fn owner(&mut self) -> Result<(OwnerId, bool)> {
        let last = self.repository.owner_id();
        if let Some(owner) = last
            && self.is_alive(owner)?
        {
            return Ok((owner, false));
        }
        let owner = self.repository.replace_owner(last, self.deadline)?;
        self.alive.insert(owner, true);
        Ok((*self.writer.insert(owner), true))
    }

    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>> {
        self.prepare_insert(row.uuid)?;
        let is_free = self.set.uuids.get(&row.uuid) == Some(&None);
        let Some(sequence) = self.sequences.pop_front_if(|_| is_free) else { return Ok(None) };
        self.set.change(&Row { sequence, ..row.clone() }, Some(content), Unsent::Insert);
        self.apply(Mutation::Notify(&row.context)).map(|()| Some(sequence))
    }

    fn skip_sequence(&mut self) -> Result<u64> {
        if self.sequences.is_empty() {
            self.prepare_insert(Uuid::nil())?;
        }
        self.sequences.pop_front().ok_or(Error::Busy)
    }

    fn apply(&mut self, mutation: Mutation<'_>) -> Result<()> {
        match mutation {
            Mutation::Update(row) => self.set.change(row, None, Unsent::Update),
            Mutation::SetContent(row, content) => self.set.change(row, Some(content), Unsent::UpdateWithContent),
            Mutation::Delete(row) => self.set.change(row, None, Unsent::Delete),
            Mutation::SetCounts(id, counts) => self.set.changing(id).row.counts = counts,
            Mutation::SetControl(id, control) => self.set.changing(id).row.control.clone_from(control),
            Mutation::Forget(id) => self.set.changing(id).is_forgotten = true,
            Mutation::Notify(id) => {
                self.set.changing(id);
                self.notified.insert(id.clone());
            }
            Mutation::Log(at, events) => {
                self.set.unsent_bytes += events.len();
                self.unsent_log.push((at, events.into()));
            }
            Mutation::PruneLog(last) => self.execute(&format!(
                "DELETE FROM midturn_log WHERE id < {last}; UPDATE midturn_log SET events = NULL WHERE id = {last}"
            ))?,
            Mutation::SetSettings(settings) => self.new_settings = Some(settings.clone()),
            Mutation::Recount => {
                let ids = "SELECT context_id FROM midturn_inputs UNION SELECT context_id FROM midturn_context_rows";
                self.without_deadline(|this| this.execute(&format!("SELECT midturn_edited(ARRAY({ids}))")))?;
                self.forget_reads();
            }
            // An owner stays while a last write of its own may still commit, or a context was skipped.
            Mutation::Dismiss(OwnerId(owner)) => self.execute(&format!(
                "DO $$ BEGIN IF pg_try_advisory_xact_lock(-({owner})) THEN DELETE FROM midturn_owners \
                 WHERE owner = {owner} AND NOT EXISTS (SELECT FROM midturn_context_rows WHERE owner = {owner}) \
                 AND NOT EXISTS (SELECT FROM midturn_inputs WHERE owner = {owner} \
                 AND state || priority::text IN ('claimed0', 'claimed1', 'claimed2')); END IF; END $$"
            ))?,
        }
        if self.set.unsent_bytes > MOST_UNSENT_BYTES { self.flush() } else { Ok(()) }
    }

    /// A cursor `WITH HOLD` is run when its transaction commits, so this one fails any commit until
    /// it is closed. Closing it fails in turn if the transaction has ended or aborted.
    fn lend(&mut self, work: &mut dyn FnMut(&mut dyn Any)) -> Result<()> {
        let fence = "DECLARE midturn_fence CURSOR WITH HOLD FOR SELECT midturn_refuse_commit()";
        self.execute(&format!("{fence}; {AS_THE_CALLER_EXPECTS}"))?;
        self.forget_reads();
        self.on_session(|session| {
            session.link.set_deadline(None);
            work(&mut session.link.client);
            // A deferred constraint is checked here, where its failure can be told from the queue's own.
            let close = format!("SET CONSTRAINTS ALL IMMEDIATE; CLOSE midturn_fence; {AS_MIDTURN_EXPECTS}");
            match session.link.client.batch_execute(&close) {
                Err(error) if error.code().is_some_and(|code| matches!(&code.code()[..2], "22" | "23" | "P0")) => {
                    Err(Error::AckWith(Cause::new(error)))
                }
                Err(error) if error.code().is_some_and(|code| matches!(code.code(), "34000" | "25P02")) => {
                    Err(Error::AckWith(Cause::new("its SQL ended or aborted the transaction")))
                }
                closed => closed.map_err(translate),
            }
        })
    }
}
