//! A chat server that takes messages while it answers:
//! `cargo run --example chat_server [FILE [PORT]]`.
//!
//! Requests only enqueue. `serve` runs the turns, each of which saves its seed as one merged message
//! and streams its answer as server-sent events. After Ctrl-C, the next start resumes what was cut short.

mod agent;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::sse::{Event, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use futures_util::{Stream, stream};
use midturn::rusqlite::Connection;
use midturn::tokio::MessageQueueManager;
use midturn::{ContextId, Contexts, Edit, Error, Filter, Priority, QueuedInput, Stop, Uuid};
use serde_json::{Value, json};
use tokio::sync::broadcast;

#[derive(Clone)]
struct App {
    queue: MessageQueueManager,
    db: Arc<Mutex<Connection>>,
    events: broadcast::Sender<(ContextId, &'static str, Value)>,
}

impl App {
    fn publish(&self, chat: &ContextId, name: &'static str, data: Value) {
        let _ = self.events.send((chat.clone(), name, data));
    }

    async fn sql<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> midturn::rusqlite::Result<T> + Send + 'static,
    ) -> midturn::Result<T> {
        let db = self.db.clone();
        self.queue.call(move |_| work(&db.lock().expect("no holder panics")).map_err(Error::storage)).await
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let file = std::env::args().nth(1).unwrap_or("chat.db".into());
    let port: u16 = std::env::args().nth(2).map_or(Ok(3000), |port| port.parse())?;
    let queue = MessageQueueManager::open(&file).await?;
    let db = Connection::open(&file)?;
    db.execute("CREATE TABLE IF NOT EXISTS transcript (chat TEXT, role TEXT, text TEXT)", ())?;
    let app = App { queue, db: Arc::new(Mutex::new(db)), events: broadcast::Sender::new(1024) };

    let routes = Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/chats/{chat}", get(view))
        .route("/chats/{chat}/events", get(events))
        .route("/chats/{chat}/messages", post(send))
        .route("/chats/{chat}/messages/{uuid}", put(edit).delete(cancel))
        .route("/chats/{chat}/turns/{turn}/stop", post(stop))
        .layer(middleware::from_fn(only_this_page));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes.with_state(app.clone())).into_future());

    let serve = app.queue.serve(Contexts::prefix("chat/")?).until(tokio::signal::ctrl_c());
    Ok(serve.run(move |turn| agent::answer(app, turn)).await?)
}

/// There is no login, so other sites that are open in the browser must be kept out.
async fn only_this_page(request: Request, next: Next) -> Response {
    let headers = request.headers().clone();
    let named = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = named(header::HOST).unwrap_or_default();
    let is_local = matches!(host.split(':').next(), Some("127.0.0.1" | "localhost"));
    if is_local && named(header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host)) {
        next.run(request).await
    } else {
        StatusCode::FORBIDDEN.into_response()
    }
}

#[derive(serde::Deserialize)]
struct Message {
    text: String,
}

type Reply<T = ()> = Result<T, Failure>;

fn context(chat: &str) -> Reply<ContextId> {
    Ok(ContextId::new(format!("chat/{chat}"))?)
}

async fn view(State(app): State<App>, Path(chat): Path<String>) -> Reply<Json<Value>> {
    let chat = context(&chat)?;
    let waiting = app.queue.list_by_max_priority(&Filter::context(&chat), Priority::Later).await?;
    let waiting: Vec<_> =
        waiting.iter().map(|input| json!({"uuid": input.uuid().to_string(), "text": input.text()})).collect();
    Ok(Json(json!({"transcript": agent::transcript(&app, &chat).await?, "waiting": waiting})))
}

async fn events(
    State(app): State<App>,
    Path(chat): Path<String>,
) -> Reply<Sse<impl Stream<Item = Result<Event, Infallible>>>> {
    // A page that falls behind is cut off. It then reconnects, and loads everything again.
    let next = |(mut events, chat): (broadcast::Receiver<_>, ContextId)| async move {
        loop {
            let (about, name, data): (ContextId, &str, Value) = events.recv().await.ok()?;
            if about == chat {
                return Some((Ok(Event::default().event(name).data(data.to_string())), (events, chat)));
            }
        }
    };
    Ok(Sse::new(stream::unfold((app.events.subscribe(), context(&chat)?), next)))
}

async fn send(State(app): State<App>, Path(chat): Path<String>, Json(message): Json<Message>) -> Reply {
    let chat = context(&chat)?;
    let receipt = app.queue.enqueue(QueuedInput::builder(&chat, message.text).build()?).await?;
    if receipt.is_turn_running() {
        app.publish(&chat, "queued", json!({"uuid": receipt.uuid().to_string(), "depth": receipt.depth()}));
    } else {
        app.publish(&chat, "changed", Value::Null);
    }
    Ok(())
}

async fn edit(
    State(app): State<App>,
    Path((chat, uuid)): Path<(String, String)>,
    Json(message): Json<Message>,
) -> Reply {
    let (chat, uuid) = own_message(&app, &chat, &uuid).await?;
    app.queue.edit(uuid, Edit::new().text(message.text)).await?;
    app.publish(&chat, "changed", Value::Null);
    Ok(())
}

async fn cancel(State(app): State<App>, Path((chat, uuid)): Path<(String, String)>) -> Reply {
    let (chat, uuid) = own_message(&app, &chat, &uuid).await?;
    if !app.queue.remove(uuid).await? {
        return Err(Failure(StatusCode::CONFLICT, "Too late: the message has left the queue.".into()));
    }
    app.publish(&chat, "changed", Value::Null);
    Ok(())
}

async fn own_message(app: &App, chat: &str, uuid: &str) -> Reply<(ContextId, Uuid)> {
    let (chat, uuid) = (context(chat)?, uuid.parse().unwrap_or_default());
    app.queue.status(uuid).await?.filter(|record| *record.input.context() == chat).ok_or(Error::NotFound(uuid))?;
    Ok((chat, uuid))
}

/// The page names the turn that it shows, so a click that comes late or twice spares the next one.
async fn stop(State(app): State<App>, Path((chat, turn)): Path<(String, String)>) -> Reply {
    app.queue.interrupt_turn(&context(&chat)?, turn.parse()?, Stop::Keep).await?;
    Ok(())
}

struct Failure(StatusCode, String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) | Error::TooLarge { .. } => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::WrongState { .. } => StatusCode::CONFLICT,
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
