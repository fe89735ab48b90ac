//! Keeping pages up to date. One task follows the queue's events, and each page then gets its chat's state.
//!
//! A page has a WebSocket. Server-sent events would do as well over HTTP/2, but over HTTP/1.1 six tabs
//! would use up the browser's connections to the server, and no request would get through.

use std::collections::HashSet;
use std::time::Duration;

use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::extract::{Query, State};
use axum::response::Response;
use midturn::{BoxError, ContextId, ContextStats, Contexts, EventCursor, Filter, Mode, Priority};
use midturn::{Record, TurnId, WaitReason};
use serde_json::{Value, json};

use crate::App;
use crate::api::{Chat, Reply};
use crate::transcript::describe;

/// A page gets its state at least this often, so it can tell a dead connection from a quiet chat.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum News {
    /// Any process has changed the queue.
    Changed,
    /// This is what the agent has said so far in a turn.
    Answer(TurnId, String),
}

pub async fn follow(app: App, chats: Contexts, mut cursor: EventCursor) {
    loop {
        match app.queue.follow(&chats, &mut cursor, Duration::MAX).await {
            Ok(events) => {
                for changed in events.iter().map(|event| event.activity.contexts()).collect::<HashSet<_>>() {
                    let _ = app.news.send((changed, News::Changed));
                }
            }
            // The heartbeat makes up for the events that this skips.
            Err(error) => {
                tracing::warn!(%error, "cannot follow the queue");
                tokio::time::sleep(HEARTBEAT).await;
                cursor = app.queue.event_cursor().await.unwrap_or(cursor);
            }
        }
    }
}

#[derive(serde::Deserialize)]
pub struct Seen {
    /// The id of the last message that the page has.
    after: i64,
}

pub async fn connect(
    State(app): State<App>,
    chat: Query<Chat>,
    seen: Query<Seen>,
    upgrade: WebSocketUpgrade,
) -> Reply<Response> {
    let chat = chat.context()?;
    Ok(upgrade.on_upgrade(async move |socket| {
        if let Err(error) = update(socket, &app, &chat, seen.after).await {
            tracing::warn!(%error, %chat, "a page was cut off");
        }
    }))
}

async fn update(mut socket: WebSocket, app: &App, chat: &ContextId, mut after: i64) -> Result<(), BoxError> {
    // The first tick comes at once, and gives the page its first state.
    let (mut inbox, mut heartbeat) = (app.news.subscribe(), tokio::time::interval(HEARTBEAT));
    loop {
        let news = tokio::select! {
            heard = socket.recv() => if let Some(Ok(_)) = heard { continue } else { return Ok(()) },
            _ = heartbeat.tick() => News::Changed,
            news = inbox.recv() => match news {
                Ok((about, news)) => if about.contains(chat) { news } else { continue },
                Err(_lagged) => News::Changed,
            },
        };
        let update = match news {
            News::Changed => json!({"state": state(app, chat, &mut after).await?}),
            News::Answer(turn, text) => json!({"answer": {"turn": turn, "text": text}}),
        };
        socket.send(update.to_string().into()).await?;
    }
}

/// What waits and why, what the queue gave up, and the messages that the page lacks. They are read in
/// the order in which an input passes through them, so that one which moves on meanwhile is still found.
async fn state(app: &App, chat: &ContextId, after: &mut i64) -> Result<Value, BoxError> {
    use midturn::State::{Claimed, Dead, Evicted, Expired, Pending};

    let waiting = list(app, chat, &[Pending]).await?;
    let claimed = list(app, chat, &[Claimed]).await?;
    let dropped = list(app, chat, &[Dead, Expired, Evicted]).await?;
    let stats = app.queue.context_stats(chat).await?;
    let messages = app.transcript.read(chat, *after).await?;
    *after = messages.last().map_or(*after, |message| message.id);
    // A commit shows a moment before it is synced, and the page forgets a send once it sees it here.
    app.queue.transaction().commit().await?;

    Ok(json!({
        "messages": messages,
        "waiting": Value::from_iter(waiting.iter().map(row)),
        "claimed": Value::from_iter(claimed.iter().map(row)),
        "dropped": Value::from_iter(dropped.iter().map(row)),
        "turn": stats.turn,
        "reason": reason(&stats, &waiting),
        "until": stats.wait_reason.and_then(WaitReason::until),
    }))
}

async fn list(app: &App, chat: &ContextId, states: &'static [midturn::State]) -> midturn::Result<Vec<Record>> {
    let filter = Filter::context(chat);
    app.queue.call(move |queue| states.iter().flat_map(|&state| queue.list_in(state, &filter)).collect()).await
}

fn row(record: &Record) -> Value {
    let mut row = describe(&record.input);
    row["held"] = record.held_until.is_some().into();
    row["reason"] = record.reason.as_deref().unwrap_or(record.state.name()).into();
    row
}

/// Why the chat waits. The queue reports a hold as a back-off, and knows nothing of busy workers.
fn reason(stats: &ContextStats, waiting: &[Record]) -> Option<&'static str> {
    let starts_turn = |Record { input, .. }: &Record| {
        let is_due = input.due_at().is_none_or(|time| time <= chrono::Utc::now());
        is_due && input.priority() != Priority::Later && input.mode() != Mode::Passive
    };
    let is_held = stats.last_error.is_none() && waiting.iter().any(|record| record.held_until.is_some());
    match stats.wait_reason {
        None | Some(WaitReason::BackingOff { .. }) if is_held => Some("held"),
        Some(reason) => Some(reason.name()),
        None if stats.turn.is_some() || waiting.iter().any(starts_turn) => Some("busy"),
        None => (!waiting.is_empty()).then_some("later"),
    }
}
