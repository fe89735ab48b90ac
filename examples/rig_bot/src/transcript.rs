//! What was said in each context. It is all the state that a turn needs in order to be resumed.

use std::path::Path;

use midturn::tokio::{Claim, Turn};
use midturn::{BoxError, ContextId, QueuedInput, TurnId, Uuid, prompt};
use rig_core::message::{Message, ToolCall, ToolResultContent, UserContent};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::types::Json;
use sqlx::{Result, SqlitePool};

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS transcript (
    context TEXT NOT NULL, position INTEGER NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (context, position)
)";

/// One message, or the result of one tool call.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    turn: TurnId,
    /// The inputs that the message was made from.
    inputs: Vec<Uuid>,
    message: Message,
}

pub async fn open(path: &Path) -> Result<SqlitePool> {
    // An ack erases an input, so the save before it must survive a power cut.
    let options = SqliteConnectOptions::new().filename(path).synchronous(SqliteSynchronous::Full);
    let db = SqlitePool::connect_with(options.journal_mode(SqliteJournalMode::Wal).create_if_missing(true)).await?;
    sqlx::query(SCHEMA).execute(&db).await?;
    Ok(db)
}

pub async fn read(db: &SqlitePool, context: &ContextId) -> Result<Vec<Entry>> {
    let select = sqlx::query_scalar("SELECT entry FROM transcript WHERE context = ? ORDER BY position");
    Ok(select.bind(context.as_str()).fetch_all(db).await?.into_iter().map(|Json(entry)| entry).collect())
}

pub async fn clear(db: &SqlitePool, context: &ContextId) -> Result<()> {
    sqlx::query("DELETE FROM transcript WHERE context = ?").bind(context.as_str()).execute(db).await.map(drop)
}

/// The transcript of one context, in the hands of the turn that runs there.
pub struct Transcript {
    db: SqlitePool,
    context: ContextId,
    turn: TurnId,
    entries: Vec<Entry>,
}

impl Transcript {
    pub async fn load(db: &SqlitePool, turn: &Turn) -> Result<Self> {
        let entries = read(db, turn.context()).await?;
        Ok(Self { db: db.clone(), context: turn.context().clone(), turn: turn.id(), entries })
    }

    pub fn messages(&self) -> Vec<Message> {
        self.entries.iter().map(|entry| entry.message.clone()).collect()
    }

    /// Names the next entry. A step that is repeated after a crash gets the same name.
    pub fn next_step(&self) -> String {
        format!("{}.{}", self.turn, self.entries.len())
    }

    /// How many times the model has replied in this turn.
    pub fn replies(&self) -> usize {
        let is_reply = |entry: &&Entry| entry.turn == self.turn && matches!(entry.message, Message::Assistant(_));
        self.entries.iter().filter(is_reply).count()
    }

    /// The turn that wrote last, unless it wrote an answer.
    pub fn unanswered_turn(&self) -> Option<TurnId> {
        let is_answer = |message: &_| matches!(message, Message::Assistant(reply) if reply.tool_calls().count() == 0);
        self.entries.last().filter(|entry| !is_answer(&entry.message)).map(|entry| entry.turn)
    }

    /// The first tool call that has no result. Results follow their calls at once, in order.
    pub fn open_call(&self) -> Option<ToolCall> {
        let last_reply = self.entries.iter().rev().enumerate().find_map(|(results, entry)| match &entry.message {
            Message::Assistant(reply) => Some(reply.tool_calls().nth(results)),
            _ => None,
        });
        last_reply?.cloned()
    }

    /// The text of the last entry, if the model wrote it.
    pub fn answer(&self) -> Option<String> {
        let Message::Assistant(reply) = &self.entries.last()?.message else { return None };
        Some(rig_core::transcript::assistant_text_from_choice(&reply.content))
    }

    /// Saves inputs as one message, and then acks them. After a crash between the two they come again,
    /// perhaps with others, and are known by their uuids.
    pub async fn hear(
        &mut self,
        mut claim: Claim,
        merge: fn(&[QueuedInput]) -> prompt::Merged,
    ) -> Result<(), BoxError> {
        claim.skip_saved(self.entries.iter().flat_map(|entry| entry.inputs.clone())).await?;
        if !claim.is_empty() {
            let merged = merge(claim.inputs());
            let images = merged.attachments.iter().filter_map(|url| url.as_str());
            let images = images.map(|url| UserContent::image_url(url, None, None));
            let content = [UserContent::text(merged.text)].into_iter().chain(images).collect();
            self.append(Entry { turn: self.turn, inputs: merged.uuids, message: Message::User { content } }).await?;
        }
        Ok(claim.ack().await?)
    }

    /// Ends an unanswered request with a marker, so that the model does not take it up again. The entries
    /// belong to the turn that is closed, or after a crash here the next would take its open calls for its own.
    pub async fn close(&mut self, marker: &str) -> Result<()> {
        while let Some(turn) = self.unanswered_turn() {
            let cut_short = ToolResultContent::text("Interrupted. The call may or may not have taken effect.");
            let message = match self.open_call() {
                Some(call) => Message::tool_results(vec![call.error_result(vec![cut_short])]),
                None => Message::assistant(marker),
            };
            self.append(Entry { turn, inputs: Vec::new(), message }).await?;
        }
        Ok(())
    }

    pub async fn push(&mut self, message: Message) -> Result<()> {
        self.append(Entry { turn: self.turn, inputs: Vec::new(), message }).await
    }

    /// A position can be written once. So a write that lands late, from a handler that was cancelled,
    /// cannot add a second answer or result.
    async fn append(&mut self, entry: Entry) -> Result<()> {
        let insert = sqlx::query("INSERT INTO transcript VALUES (?, ?, ?)").bind(self.context.as_str());
        insert.bind(self.entries.len() as i64).bind(Json(&entry)).execute(&self.db).await?;
        self.entries.push(entry);
        Ok(())
    }
}
