//! What a transaction has loaded, and what it has changed and not yet sent.
//!
//! It answers the reads of the rules from memory wherever it can, so that a usual write is one
//! round trip to load and one to apply.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use crate::model::{ContextId, Priority, State};
use crate::repository::{Content, ContextRow, Rank, Row};

/// The order in which a context's live rows are loaded: the claimed ones, and then drain order.
pub type LoadOrder = (bool, Priority, Rank);

/// A place after every row.
pub const END: LoadOrder = (true, Priority::Later, Rank { position: i64::MAX, sequence: u64::MAX });

pub fn load_order(row: &Row) -> LoadOrder {
    (row.state == State::Pending, row.priority, row.rank())
}

pub struct Context {
    pub row: ContextRow,
    /// The live rows up to this place are all in the working set.
    pub loaded_to: Option<LoadOrder>,
    pub is_changed: bool,
    pub is_forgotten: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unsent {
    Nothing,
    Insert,
    Update,
    UpdateWithContent,
    Delete,
}

pub struct Input {
    pub row: Row,
    /// `None` if it is not loaded.
    pub content: Option<Content<'static>>,
    pub unsent: Unsent,
}

#[derive(Default)]
pub struct WorkingSet {
    /// The version that each context had when anything of it was first read, or `None` if it was not stored.
    pub versions: HashMap<ContextId, Option<i64>>,
    /// Sorted, which is the order in which they are locked.
    pub contexts: BTreeMap<ContextId, Context>,
    pub inputs: BTreeMap<u64, Input>,
    /// The sequence that a uuid is known to have, or `None` if it is known to be free.
    pub uuids: HashMap<Uuid, Option<u64>>,
    /// The weight of what is unsent: its content, and a fixed share for each change.
    pub unsent_bytes: usize,
}

impl WorkingSet {
    /// Past this many rows they are dropped, so that memory stays flat.
    const MOST_INPUTS: usize = 8192;

    pub fn saw(&mut self, id: &ContextId, version: Option<i64>) {
        self.versions.entry(id.clone()).or_insert(version);
    }

    /// Keeps a context that was read, unless it is known already.
    pub fn keep_context(&mut self, row: ContextRow, version: Option<i64>) -> &mut Context {
        self.saw(&row.id, version);
        let loaded_to = (row.counts.pending + row.counts.claimed == 0).then_some(END);
        // Version 0 is that of a row which was made only to be locked.
        let is_forgotten = version == Some(0);
        self.contexts.entry(row.id.clone()).or_insert(Context { row, loaded_to, is_changed: false, is_forgotten })
    }

    /// Keeps a row that was read, and gives it as this transaction has left it.
    pub fn keep_input(&mut self, (row, content): (Row, Option<Content<'static>>)) -> Row {
        if !self.inputs.contains_key(&row.sequence) {
            self.uuids.insert(row.uuid, Some(row.sequence));
        }
        self.inputs.entry(row.sequence).or_insert(Input { row, content, unsent: Unsent::Nothing }).row.clone()
    }

    pub fn row(&self, sequence: u64) -> Option<&Row> {
        self.inputs.get(&sequence).filter(|input| input.unsent != Unsent::Delete).map(|input| &input.row)
    }

    /// The loaded live rows of a context.
    fn live<'a>(&'a self, id: &'a ContextId) -> impl Iterator<Item = &'a Row> {
        self.inputs.values().map(|input| &input.row).filter(move |row| row.context == *id && row.state.is_live())
    }

    /// The first rows of a live tier after `from` and up to a position, if all of those are loaded.
    pub fn tier(&self, id: &ContextId, from: LoadOrder, up_to: i64, limit: usize) -> Option<Vec<Row>> {
        let loaded_to = self.contexts.get(id)?.loaded_to?;
        let end = (from.0, from.1, Rank { position: up_to, sequence: u64::MAX });
        let is_wanted = |row: &&Row| from < load_order(row) && load_order(row) <= end.min(loaded_to);
        let mut rows = Vec::from_iter(self.live(id).filter(is_wanted));
        rows.sort_by_key(|row| row.rank());
        (rows.len() >= limit || end <= loaded_to).then(|| rows.into_iter().take(limit).cloned().collect())
    }

    /// The first live rows of a context that have a key, by that key, if the context is loaded whole.
    pub fn sorted_by<K: Ord>(&self, id: &ContextId, limit: usize, key: impl Fn(&Row) -> Option<K>) -> Option<Vec<Row>> {
        self.contexts.get(id).filter(|context| context.loaded_to == Some(END))?;
        let mut rows = Vec::from_iter(self.live(id).filter(|row| key(row).is_some()));
        rows.sort_by_key(|row| key(row));
        Some(rows.into_iter().take(limit).cloned().collect())
    }

    /// The context of a change.
    pub fn changing(&mut self, id: &ContextId) -> &mut Context {
        self.unsent_bytes += 1024;
        let context = self.contexts.entry(id.clone()).or_insert_with(|| Context {
            row: ContextRow::empty(id),
            loaded_to: None,
            is_changed: true,
            is_forgotten: false,
        });
        (context.is_changed, context.is_forgotten) = (true, false);
        context
    }

    pub fn change(&mut self, row: &Row, content: Option<&Content<'_>>, change: Unsent) {
        self.changing(&row.context);
        self.uuids.insert(row.uuid, (change != Unsent::Delete).then_some(row.sequence));
        let input =
            self.inputs.entry(row.sequence).or_insert(Input { row: row.clone(), content: None, unsent: change });
        input.row.clone_from(row);
        input.unsent = match (input.unsent, change) {
            (_, Unsent::Delete) | (Unsent::Nothing | Unsent::Update, _) => change,
            (earlier, _) => earlier,
        };
        if let Some(Content { text, metadata, attachments }) = content.cloned() {
            self.unsent_bytes += row.size as usize;
            input.content = Some(Content { text: text.into_owned().into(), metadata, attachments });
        }
        input.content.take_if(|_| !row.state.keeps_content());
    }

    /// Notes that every change was sent, and gave the contexts this version.
    pub fn sent(&mut self, version: i64) {
        self.unsent_bytes = 0;
        self.contexts.retain(|id, context| {
            if context.is_forgotten {
                self.versions.remove(id);
            } else if std::mem::take(&mut context.is_changed) {
                self.versions.insert(id.clone(), Some(version));
            }
            !context.is_forgotten
        });
        self.inputs.retain(|_, input| {
            input.content.take_if(|content| content.size() > 4096);
            std::mem::replace(&mut input.unsent, Unsent::Nothing) != Unsent::Delete
        });
    }

    /// Drops the rows once there are many and none has a change that is unsent.
    pub fn trim(&mut self) {
        if self.inputs.len() > Self::MOST_INPUTS && self.unsent_bytes == 0 {
            self.inputs.clear();
            self.uuids.retain(|_, sequence| sequence.is_none());
            self.contexts.values_mut().for_each(|context| context.loaded_to = None);
        }
    }
}
