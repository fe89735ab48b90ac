//! The workers.

use std::time::Duration;

use midturn::rusqlite::Connection;
use midturn::tokio::Turn;
use midturn::{ContextId, Contexts, Interrupt, Result, prompt};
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

pub async fn work(app: App) {
    loop {
        // A turn that is dropped by an error backs off and is offered again.
        if let Err(error) = take_turns(&app).await {
            eprintln!("{error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn take_turns(app: &App) -> Result<()> {
    let mut next = app.queue.next_turn(Contexts::prefix("chat/")?, Duration::MAX).await?;
    while let Some(mut turn) = next {
        answer(app, &mut turn).await?;
        let chat = turn.context().clone();
        next = turn.finish().await?;
        app.publish(&chat, "done", Value::Null);
    }
    Ok(())
}

async fn answer(app: &App, turn: &mut Turn) -> Result<()> {
    let (chat, seed) = (turn.context().clone(), turn.take_seed());
    if !seed.is_empty() {
        let row = (chat.to_string(), "user", prompt::merge(seed.inputs()).text);
        seed.ack_with(move |db: &mut Connection| db.execute(SAVE, row)).await?;
        app.publish(&chat, "changed", Value::Null);
    }

    let mut said = String::new();
    for word in model(&transcript(app, &chat).await?).split_inclusive(' ') {
        said += word;
        app.publish(&chat, "answer", json!(said));
        if turn.signal().wait(WORD_TIME).await? == Some(Interrupt::Stopped) {
            said += "(stopped)";
            break;
        }
    }
    app.sql(move |db| db.execute(SAVE, (chat.as_str(), "assistant", said))).await.map(drop)
}

/// Each message's role and text.
pub async fn transcript(app: &App, chat: &ContextId) -> Result<Vec<(String, String)>> {
    let (chat, sql) = (chat.clone(), "SELECT role, text FROM transcript WHERE chat = ? ORDER BY rowid");
    app.sql(move |db| db.prepare(sql)?.query_map([chat.as_str()], |row| row.try_into())?.collect()).await
}
