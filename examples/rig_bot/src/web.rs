//! The HTTP routes. They never run a turn or write the transcript.

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use midturn::tokio::MessageQueueManager;
use midturn::{ContextId, Error, QueuedInput, Stop, TurnId};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::SqlitePool;

use crate::transcript::{self, Entry};

pub fn routes(queue: MessageQueueManager, db: SqlitePool) -> Router {
    Router::new()
        .route("/chats/{chat}", get(read).with_state(db))
        .route("/chats/{chat}/messages", post(receive))
        .route("/chats/{chat}/stop", post(stop))
        // axum's own limit of 2 MB is less than a photo. The factor leaves room for JSON's escapes.
        .layer(DefaultBodyLimit::max(3 * QueuedInput::MAX_BYTES))
        .with_state(queue)
}

fn context(chat: &str) -> Result<ContextId, Error> {
    ContextId::new(format!("chat/{chat}"))
}

#[derive(Deserialize)]
struct Webhook {
    /// The platform's id for the message, which is the same when it is delivered again.
    id: String,
    #[serde(default)]
    text: String,
    #[serde(default)]
    images: Vec<String>,
}

async fn receive(
    State(queue): State<MessageQueueManager>,
    Path(chat): Path<String>,
    Json(Webhook { id, text, images }): Json<Webhook>,
) -> Result<Json<Value>, Failure> {
    // The model's server would fetch any other URL, from inside its own network.
    if !images.iter().all(|url| url.starts_with("data:image/")) {
        return Err(Error::Invalid("an image must be a data:image/ URL".into()).into());
    }
    if text.trim().is_empty() && images.is_empty() {
        return Err(Error::Invalid("the message is blank".into()).into());
    }
    let is_clear = text.trim().eq_ignore_ascii_case("/clear") && images.is_empty();
    let input = QueuedInput::builder(&context(&chat)?, text).key(id).command(is_clear);
    let input = images.into_iter().fold(input, |input, url| input.attachment(url.into()));
    let receipt = queue.enqueue(input.build()?).await?;
    Ok(Json(json!({ "duplicate": receipt.is_duplicate() })))
}

#[derive(Deserialize)]
struct StopRequest {
    /// A Stop that names its turn spares the next one if it comes late or twice.
    turn: Option<TurnId>,
}

async fn stop(
    State(queue): State<MessageQueueManager>,
    Path(chat): Path<String>,
    Json(request): Json<StopRequest>,
) -> Result<Json<Value>, Failure> {
    let stopped = match request.turn {
        Some(turn) => queue.interrupt_turn(&context(&chat)?, turn, Stop::Keep).await?,
        None => queue.interrupt(context(&chat)?, Stop::Keep).await?,
    };
    Ok(Json(json!({ "stopped": stopped })))
}

async fn read(State(db): State<SqlitePool>, Path(chat): Path<String>) -> Result<Json<Vec<Entry>>, Failure> {
    let entries = transcript::read(&db, &context(&chat)?).await;
    entries.map(Json).map_err(|error| Failure(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
}

struct Failure(StatusCode, String);

impl From<Error> for Failure {
    /// A platform delivers a webhook again after a 5xx, but not after a 4xx.
    fn from(error: Error) -> Self {
        let is_invalid = matches!(error, Error::Invalid(_) | Error::TooLarge { .. });
        Self(if is_invalid { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE }, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
