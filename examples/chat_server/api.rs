//! What a page can ask for. Each request names its chat with `?chat=`, and is safe to repeat.
//!
//! None of them tells the pages anything, since those hear of every change from the queue.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use midturn::{ContextId, Edit, Error, Position, QueuedInput, Stop, TurnId, Uuid};
use serde::Deserialize;

use crate::{App, PREFIX};

/// How long a message stays held once its editor no longer renews the hold.
const HOLD: Duration = Duration::from_secs(30);

pub type Reply<T = ()> = Result<T, Failure>;

#[derive(Deserialize)]
pub struct Chat {
    chat: String,
}

impl Chat {
    pub fn context(&self) -> Reply<ContextId> {
        Ok(ContextId::new(format!("{PREFIX}{}", self.chat))?)
    }
}

#[derive(Deserialize)]
pub struct NewMessage {
    text: String,
}

/// The page makes up the key, so a message that is sent again is stored once. The tag lets the page
/// recognise its message in the state.
pub async fn send(app: State<App>, chat: Query<Chat>, key: Path<String>, Json(message): Json<NewMessage>) -> Reply {
    let input = QueuedInput::builder(&chat.context()?, not_blank(message.text)?).key(&*key).metadata("key", &*key);
    app.queue.enqueue(input.build()?).await?;
    Ok(())
}

/// Cancels a send that may have arrived, or may still be on its way.
pub async fn unsend(app: State<App>, chat: Query<Chat>, key: Path<String>) -> Reply {
    let chat = chat.context()?;
    app.queue.remove_by_key(&chat, &key).await?;
    cancelled(app.queue.status_by_key(&chat, &key).await?)
}

#[derive(Deserialize)]
pub struct Change {
    text: Option<String>,
    hold: Option<bool>,
    move_to: Option<Position>,
}

pub async fn edit(app: State<App>, chat: Query<Chat>, Path(uuid): Path<Uuid>, Json(change): Json<Change>) -> Reply {
    check_owner(&app, &chat, uuid).await?;
    let mut edit = Edit::new();
    if let Some(text) = change.text {
        edit = edit.text(not_blank(text)?);
    }
    if let Some(hold) = change.hold {
        edit = edit.hold_for(if hold { HOLD } else { Duration::ZERO });
    }
    if let Some(position) = change.move_to {
        edit = edit.move_to(position);
    }
    app.queue.edit(uuid, edit).await?;
    Ok(())
}

pub async fn cancel(app: State<App>, chat: Query<Chat>, Path(uuid): Path<Uuid>) -> Reply {
    check_owner(&app, &chat, uuid).await?;
    app.queue.remove(uuid).await?;
    let record = app.queue.status(uuid).await?;
    // If another request cancelled it a moment ago, this waits until that is synced.
    app.queue.transaction().commit().await?;
    cancelled(record)
}

/// Puts a message that the queue gave up back in line.
pub async fn requeue(app: State<App>, chat: Query<Chat>, Path(uuid): Path<Uuid>) -> Reply {
    check_owner(&app, &chat, uuid).await?;
    Ok(app.queue.requeue(uuid).await?)
}

/// The page names the turn that it shows, so a click that comes late or twice spares the next one.
pub async fn stop(app: State<App>, chat: Query<Chat>, Path(turn): Path<TurnId>) -> Reply {
    app.queue.interrupt_turn(&chat.context()?, turn, Stop::Keep).await?;
    Ok(())
}

fn not_blank(text: String) -> Reply<String> {
    if text.trim().is_empty() {
        Err(Failure(StatusCode::BAD_REQUEST, "The message is blank.".into()))
    } else {
        Ok(text)
    }
}

async fn check_owner(app: &App, chat: &Chat, uuid: Uuid) -> Reply {
    let chat = chat.context()?;
    app.queue.status(uuid).await?.filter(|record| *record.input.context() == chat).ok_or(Error::NotFound(uuid))?;
    Ok(())
}

/// A cancel has succeeded also if an earlier one did the work.
fn cancelled(record: Option<midturn::Record>) -> Reply {
    if record.is_some_and(|record| record.state == midturn::State::Cancelled) { Ok(()) } else { Err(too_late()) }
}

fn too_late() -> Failure {
    Failure(StatusCode::CONFLICT, "Too late: the message has left the queue.".into())
}

/// After a 4xx nothing was stored. After a 5xx that is not known.
pub struct Failure(StatusCode, String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::WrongState { .. } => return too_late(),
            Error::Invalid(_) | Error::TooLarge { .. } => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::QueueFull { .. } => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
