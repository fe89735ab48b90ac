//! What a transaction has loaded, and what it has changed and not yet sent.
//!
//! It answers the reads of the rules from memory wherever it can, so that a usual write is one
//! round trip to load and one to apply.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use crate::model::{ContextId, Priority, State};
use crate::repository::{Content, ContextRow, Row};

/// The order in which a context's live rows are loaded: the claimed ones, and then drain order.
pub type Position = (bool, Priority, u64);

/// A position after every row.
pub const END: Position = (true, Priority::Later, u64::MAX);

pub fn position(row: &Row) -> Position {
    (row.state == State::Pending, row.priority, row.sequence)
}

pub struct Context {
    pub row: ContextRow,
    /// The live rows up to this position are all in the working set.
    pub loaded_to: Option<Position>,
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
        self.uuids.insert(row.uuid, Some(row.sequence));
        self.inputs.entry(row.sequence).or_insert(Input { row, content, unsent: Unsent::Nothing }).row.clone()
    }

    pub fn row(&self, sequence: u64) -> Option<&Row> {
        self.inputs.get(&sequence).filter(|input| input.unsent != Unsent::Delete).map(|input| &input.row)
    }

    /// The first rows of a live tier after `from`, if all of those are loaded.
    pub fn tier(&self, id: &ContextId, from: Position, limit: usize) -> Option<Vec<Row>> {
        let (loaded_to, end) = (self.contexts.get(id)?.loaded_to?, (from.0, from.1, u64::MAX));
        let rows = self.inputs.range(from.2 + 1..).map(|(_, input)| &input.row);
        let is_wanted = |row: &&Row| {
            row.context == *id && row.state.is_live() && (from..=end.min(loaded_to)).contains(&position(row))
        };
        let rows: Vec<_> = rows.filter(is_wanted).take(limit).cloned().collect();
        (rows.len() == limit || end <= loaded_to).then_some(rows)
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
