//! Loading contexts, and the reads that are answered from them.

use uuid::Uuid;

use super::record::Record;
use super::transaction::Transaction;
use super::working_set::{END, load_order};
use super::{codec, schema};
use crate::backend::position;
use crate::error::Result;
use crate::model::ContextId;
use crate::repository::{
    Content, ContextRow, ContextScan, Count, LogEntry, LogPage, Needs, OwnerId, ReadTx, Row, Scan, Settings,
};

/// How many of a context's live rows are loaded with it.
const LOADED_ROWS: usize = 16;

/// A query of the settings, the contexts in `$1`, the owners of their turns that are dead, and more.
macro_rules! load {
    ($($more:expr),+) => {
        concat!(
            "SELECT (SELECT version FROM midturn_schema), (SELECT p FROM midturn_policy AS p), array_agg(c), \
             array_agg(owner) FILTER (WHERE pg_try_advisory_xact_lock_shared(owner)), \
             pg_try_advisory_xact_lock_shared($2), ",
            $($more),+,
            " FROM midturn_context_rows AS c WHERE context_id = ANY ($1)"
        )
    };
}

const LOAD_FOR_INSERTS: &str = load!(
    "ARRAY(SELECT nextval('midturn_inputs_sequence_seq') FROM unnest($3::uuid[])), \
     ARRAY(SELECT i FROM midturn_input_rows AS i WHERE uuid = ANY ($3) AND $4::text[] IS NOT NULL)"
);

/// Each state is a search of its own. With a list of states, the server would walk the context's history.
const LOAD_WITH_ROWS: &str = load!(
    "ARRAY(SELECT nextval('midturn_inputs_sequence_seq') FROM unnest($3::uuid[])), \
     ARRAY(SELECT i FROM midturn_input_rows AS i WHERE uuid = ANY ($3)), \
     ARRAY(SELECT i FROM unnest($4::text[]) AS id, LATERAL (SELECT i FROM unnest('{claimed,pending}'::text[]) AS live, \
     LATERAL (SELECT i FROM midturn_input_rows AS i WHERE context_id = id AND state = live ORDER BY priority, ",
    position!(),
    ", sequence LIMIT 16) AS of_state LIMIT 16) AS head)"
);

impl Transaction<'_> {
    /// Loads contexts, the first live rows of some of them, and all that inserting some uuids needs.
    fn load(&mut self, ids: &[&ContextId], with_rows: &[&ContextId], inserts: &[Uuid]) -> Result<()> {
        self.lock(ids, false)?;
        let names = |ids: &[&ContextId]| Vec::from_iter(ids.iter().map(|id| id.to_string()));
        let own = self.repository.owner_id();
        let sql = if with_rows.is_empty() { LOAD_FOR_INSERTS } else { LOAD_WITH_ROWS };
        let found = self.one(sql, &[&names(ids), &own.map(|own| own.0), &inserts, &names(with_rows)])?;
        schema::check(found.get(0))?;
        if self.settings.is_none() {
            self.settings = Some(codec::settings(found.get(1))?);
        }
        self.alive.extend(own.zip(found.get::<_, Option<bool>>(4)).map(|(own, is_dead)| (own, !is_dead)));
        let dead = found.get::<_, Option<Vec<i64>>>(3).unwrap_or_default();
        for record in found.get::<_, Option<Vec<Record<'_>>>>(2).unwrap_or_default() {
            let owner = self.keep_context(&record)?.control.running.map(|turn| turn.holder.owner);
            self.alive.extend(owner.map(|owner| (owner, !dead.contains(&owner.0))));
        }
        ids.iter().for_each(|&id| _ = self.set.keep_context(ContextRow::empty(id), None));

        self.sequences = found.get::<_, Vec<i64>>(5).into_iter().map(|sequence| sequence as u64).collect();
        self.score_load(ids);
        inserts.iter().for_each(|&uuid| _ = self.set.uuids.entry(uuid).or_default());
        for record in found.get::<_, Vec<Record<'_>>>(6) {
            self.set.keep_input(codec::row(&record)?);
        }
        let heads = if with_rows.is_empty() { Vec::new() } else { found.get::<_, Vec<Record<'_>>>(7) };
        let heads = heads.iter().map(codec::row).collect::<Result<Vec<_>>>()?;
        let mut heads = heads.into_iter().peekable();
        for &id in with_rows {
            let head = Vec::from_iter(std::iter::from_fn(|| heads.next_if(|(row, _)| row.context == *id)));
            let loaded_to = head.get(LOADED_ROWS - 1).map_or(END, |(row, _)| load_order(row));
            head.into_iter().for_each(|input| _ = self.set.keep_input(input));
            self.set.contexts.entry(id.clone()).and_modify(|context| context.loaded_to = Some(loaded_to));
        }
        Ok(())
    }

    /// Keeps a context that was read, and gives it as this transaction has left it.
    pub fn keep_context(&mut self, record: &Record<'_>) -> Result<ContextRow> {
        let context = codec::context(record, |id| {
            let sql = "SELECT count(*) FILTER (WHERE state = 'pending'), count(*) FILTER (WHERE state = 'claimed') \
                       FROM midturn_inputs WHERE context_id = $1 AND state IN ('claimed', 'pending')";
            let counts = self.one(sql, &[&id.as_str()])?;
            Ok((counts.get::<_, i64>(0) as u64, counts.get::<_, i64>(1) as u64))
        })?;
        self.sequences.clear();
        Ok(self.set.keep_context(context, record.get("version")).row.clone())
    }

    /// Locks contexts, if this transaction locks what it reads. With `skips`, it does not wait for
    /// those that another writer has. False if it had all of them already.
    pub fn lock(&mut self, ids: &[&ContextId], skips: bool) -> Result<bool> {
        let mut new: Vec<_> = ids.iter().filter(|id| self.locks() && !self.locked.contains(**id)).collect();
        new.sort();
        new.dedup();
        let names = Vec::from_iter(new.iter().map(|id| id.as_str()));
        if names.is_empty() {
            return Ok(false);
        }
        // Both statements take the writers' shared lock first, as a change of the pauses takes it before any context.
        if skips {
            let sql = "SELECT unnest($1::text[]) EXCEPT (SELECT * FROM (SELECT context_id COLLATE \"default\" \
                       FROM midturn_context_rows WHERE context_id = ANY ($1) \
                       AND (SELECT true FROM pg_advisory_xact_lock_shared('midturn_policy'::regclass::int, 1)) \
                       FOR UPDATE SKIP LOCKED) AS taken)";
            let missed = self.query(sql, &[&names])?;
            self.skipped.extend(missed.iter().map(|row| row.get::<_, String>(0)));
            new.retain(|id| !self.skipped.iter().any(|skipped| skipped == id.as_str()));
        } else {
            // This makes the rows that are missing, and locks the others without changing them.
            let sql = "INSERT INTO midturn_context_rows (context_id) SELECT unnest($1::text[]) \
                       FROM pg_advisory_xact_lock_shared('midturn_policy'::regclass::int, 1) \
                       ON CONFLICT (context_id) DO UPDATE SET version = 0 WHERE false";
            self.query(sql, &[&names])?;
        }
        self.locked.extend(new.into_iter().map(|&id| id.clone()));
        Ok(true)
    }

    /// Makes sure that a row can be inserted with this uuid, or is known to have it.
    pub fn prepare_insert(&mut self, uuid: Uuid) -> Result<()> {
        if self.sequences.is_empty() || !self.set.uuids.contains_key(&uuid) {
            self.load(&[], &[], &[uuid])
        } else {
            Ok(())
        }
    }
}

impl ReadTx for Transaction<'_> {
    fn prefetch(&mut self, needs: &[&Needs]) -> Result<()> {
        self.may_skip &= !needs.iter().any(|needs| needs.every_context);
        if self.take_cached(needs) {
            return Ok(());
        }
        if needs.iter().any(|needs| needs.policy) {
            self.query("SELECT FROM midturn_policy FOR UPDATE", &[])?;
        }
        let (mut ids, mut with_rows, mut inserts) = (Vec::new(), Vec::new(), Vec::new());
        for needs in needs {
            for id in &needs.contexts {
                let known = self.set.contexts.get(id);
                ids.extend(known.is_none().then_some(id));
                with_rows.extend((needs.rows && known.is_none_or(|known| known.loaded_to.is_none())).then_some(id));
            }
            inserts.extend_from_slice(&needs.inserts);
        }
        if inserts.len() <= self.sequences.len() && inserts.iter().all(|uuid| self.set.uuids.contains_key(uuid)) {
            inserts.clear();
        }
        with_rows.sort();
        with_rows.dedup();
        self.set.trim();
        if ids.len() + with_rows.len() + inserts.len() > 0 { self.load(&ids, &with_rows, &inserts) } else { Ok(()) }
    }

    fn settings(&mut self) -> Result<Settings> {
        if self.new_settings.is_some() {
            self.flush()?;
        }
        if self.settings.is_none() {
            self.load(&[], &[], &[])?;
        }
        let (mut settings, _) = self.settings.clone().unwrap_or_default();
        if settings.policy.total_cap.is_some() && settings.live.is_none() {
            // Two statements would miscount an input that another writer claims or releases between them.
            let sql = "SELECT count(*) FROM midturn_inputs WHERE state || priority::text \
                       IN ('pending0', 'pending1', 'pending2', 'claimed0', 'claimed1', 'claimed2')";
            self.flush()?;
            settings.live = Some(self.without_deadline(|this| this.one(sql, &[]))?.get::<_, i64>(0) as u64);
        }
        Ok(settings)
    }

    fn rows(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        self.known_rows(scan, limit).map_or_else(|| self.search_rows(scan, limit), Ok)
    }

    fn content(&mut self, row: &Row) -> Result<Option<Content<'static>>> {
        if let Some(content) = self.set.inputs.get(&row.sequence).and_then(|input| input.content.clone()) {
            return Ok(Some(content));
        }
        let sql = "SELECT text, metadata, attachments FROM midturn_inputs WHERE sequence = $1";
        let found = self.query(sql, &[&(row.sequence as i64)])?.pop();
        Ok(found.and_then(|found| codec::content(found.get(0), found.get(1), found.get(2))))
    }

    fn contexts(&mut self, scan: ContextScan<'_>) -> Result<Vec<ContextRow>> {
        let ContextScan::One(id) = scan else { return self.search_contexts(scan) };
        if !self.set.contexts.contains_key(id) {
            self.load(&[id], &[id], &[])?;
        }
        Ok(self.set.contexts.get(id).map(|context| context.row.clone()).into_iter().collect())
    }

    fn count(&mut self, count: Count<'_>) -> Result<u64> {
        self.flush()?;
        let found = match count {
            Count::State(state) => {
                let sql =
                    "SELECT count(*) FROM midturn_inputs WHERE state || priority::text IN ($1 || 0, $1 || 1, $1 || 2)";
                self.without_deadline(|this| this.one(sql, &[&state.name()]))
            }
            Count::Overdue(None, now) => {
                self.one("SELECT count(*) FROM midturn_inputs WHERE state = 'pending' AND expires_at <= $1", &[&now])
            }
            Count::Overdue(Some(id), now) => {
                let sql = "SELECT count(*) FROM (SELECT FROM midturn_inputs WHERE context_id = $1 AND state = 'pending' \
                           AND expires_at IS NOT NULL AND expires_at + 0 <= $2 ORDER BY expires_at + 0 OFFSET 0) AS due";
                self.one(sql, &[&id.as_str(), &now])
            }
        };
        Ok(found?.get::<_, i64>(0) as u64)
    }

    fn log(&mut self, from: i64, limit: usize) -> Result<LogPage> {
        let sql = "SELECT (SELECT CASE WHEN events IS NULL THEN id END FROM midturn_log WHERE id IS NOT NULL ORDER BY id LIMIT 1), \
                   (SELECT max(id) FROM midturn_log), ARRAY(SELECT entry FROM midturn_log AS entry \
                   WHERE id >= $1 AND events IS NOT NULL ORDER BY id LIMIT $2)";
        let found = self.one(sql, &[&from, &(limit as i64)])?;
        let [pruned, last] = [0, 1].map(|column| found.get::<_, Option<i64>>(column).unwrap_or_default());
        let entry = |record: &Record<'_>| {
            Some(LogEntry { id: record.get("id")?, at: record.get("at")?, events: record.get("events")? })
        };
        Ok(LogPage { pruned, last, entries: found.get::<_, Vec<Record<'_>>>(2).iter().filter_map(entry).collect() })
    }

    fn owners(&mut self) -> Result<Vec<OwnerId>> {
        let found = self.query("SELECT owner, NOT pg_try_advisory_xact_lock_shared(owner) FROM midturn_owners", &[])?;
        self.alive.extend(found.iter().map(|row| (OwnerId(row.get(0)), row.get::<_, bool>(1))));
        Ok(found.iter().map(|row| OwnerId(row.get(0))).collect())
    }

    /// It probes with a shared lock, so that two probes do not see each other.
    fn is_alive(&mut self, owner: OwnerId) -> Result<bool> {
        if !self.alive.contains_key(&owner) {
            let is_alive = self.one("SELECT NOT pg_try_advisory_xact_lock_shared($1)", &[&owner.0])?.get(0);
            self.alive.insert(owner, is_alive);
        }
        if self.alive[&owner] && self.repository.owner_id() == Some(owner) {
            self.writer = Some(owner);
        }
        Ok(self.alive[&owner])
    }
}
