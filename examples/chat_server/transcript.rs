//! The transcript. It is in the queue's file, so a message is saved in the commit that acks it.

use std::sync::{Arc, Mutex};

use midturn::rusqlite::{Connection, Result, Row};
use midturn::tokio::Turn;
use midturn::{BoxError, ContextId, QueuedInput};
use serde_json::{Value, json};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, chat, turn, role, text, attachments, inputs);
    CREATE INDEX IF NOT EXISTS messages_by_chat ON messages (chat)";
const SAVE: &str = "INSERT INTO messages (chat, turn, role, text, attachments, inputs) VALUES (?, ?, ?, ?, ?, ?)";
const READ: &str =
    "SELECT id, turn, role, text, attachments, inputs FROM messages WHERE chat = ? AND id > ? ORDER BY id";

#[derive(serde::Serialize)]
pub struct Message {
    pub id: i64,
    pub turn: String,
    pub role: String,
    pub text: String,
    /// A JSON array, if it has any.
    pub attachments: Option<String>,
    /// A JSON array of the inputs that it was merged from. It tells a page what became of a send or an edit.
    pub inputs: String,
}

#[derive(Clone)]
pub struct Transcript(Arc<Mutex<Connection>>);

impl Transcript {
    pub fn open(file: &str) -> Result<Self> {
        let db = Connection::open(file)?;
        db.execute_batch(SCHEMA)?;
        Ok(Self(Arc::new(Mutex::new(db))))
    }

    /// The messages of a chat whose ids are above `after`.
    pub async fn read(&self, chat: &ContextId, after: i64) -> Result<Vec<Message>, BoxError> {
        let (db, chat) = (self.0.clone(), chat.to_string());
        let read = move || -> Result<_> {
            db.lock().expect("no holder panics").prepare(READ)?.query_map((chat, after), message)?.collect()
        };
        Ok(tokio::task::spawn_blocking(read).await??)
    }
}

fn message(row: &Row<'_>) -> Result<Message> {
    let (id, turn, role, text, attachments, inputs) = row.try_into()?;
    Ok(Message { id, turn, role, text, attachments, inputs })
}

/// An input as a page knows it.
pub fn describe(input: &QueuedInput) -> Value {
    json!({"uuid": input.uuid(), "key": input.metadata().get("key"), "text": input.text()})
}

/// The SQL that saves a message, for `ack_with` or `commit_with`.
pub fn save(
    turn: &Turn,
    role: &'static str,
    text: String,
    attachments: Option<String>,
    inputs: &[QueuedInput],
) -> impl FnOnce(&mut Connection) -> Result<usize> + use<> {
    let inputs = Value::from_iter(inputs.iter().map(describe)).to_string();
    let row = (turn.context().to_string(), turn.id().to_string(), role, text, attachments, inputs);
    move |db| db.execute(SAVE, row)
}
