//! What happens in a turn.

use std::time::Duration;

use midturn::rusqlite::Connection;
use midturn::tokio::Turn;
use midturn::{BoxError, ContextId, Result, prompt};
use serde_json::{Value, json};

use crate::App;

const WORD_TIME: Duration = Duration::from_millis(250);
const SAVE: &str = "INSERT INTO transcript VALUES (?, ?, ?)";

/// A scripted stand-in for a model. A real one would get `Language::English.guidance()` in its
/// system prompt, to explain the markers in a merged message.
fn model(transcript: &[(String, String)]) -> String {
    let words = transcript.last().map_or(0, |(_, text)| text.split_whitespace().count());
    format!(
        "I read your {words} words. I am only a script, and I answer slowly on purpose, so that you have time to \
         send more while I talk. Whatever you send now waits below, where you can edit or cancel it. When I \
         finish, or when you press Stop, all of it reaches me together as one message."
    )
}

pub async fn answer(app: App, turn: Turn) -> Result<(), BoxError> {
    let (chat, seed) = (turn.context().clone(), turn.take_seed());
    if !seed.is_empty() {
        let row = (chat.to_string(), "user", prompt::merge(seed.inputs()).text);
        seed.ack_with(move |db: &mut Connection| db.execute(SAVE, row)).await?;
        app.publish(&chat, "changed", Value::Null);
    }

    let mut said = String::new();
    for word in model(&transcript(&app, &chat).await?).split_inclusive(' ') {
        said += word;
        app.publish(&chat, "answer", json!({"turn": turn.id().to_string(), "text": said}));
        if turn.signal().wait_for_stop(WORD_TIME).await? {
            said += "(stopped)";
            break;
        }
    }
    let row = (chat.to_string(), "assistant", said);
    turn.transaction().finish().commit_with(move |db: &mut Connection| db.execute(SAVE, row)).await?;
    app.publish(&chat, "done", Value::Null);
    Ok(())
}

/// Each message's role and text.
pub async fn transcript(app: &App, chat: &ContextId) -> Result<Vec<(String, String)>> {
    let (chat, sql) = (chat.clone(), "SELECT role, text FROM transcript WHERE chat = ? ORDER BY rowid");
    app.sql(move |db| db.prepare(sql)?.query_map([chat.as_str()], |row| row.try_into())?.collect()).await
}
