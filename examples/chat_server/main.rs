//! A chat server that takes messages while it answers: `cargo run --example chat_server [FILE [PORT]]`.
//!
//! Requests only change the queue (`api`), `serve` runs the turns (`agent`), and pages follow the queue's
//! events (`live`). So `midturn enqueue --db chat.db --context chat/demo hello` shows up too. After Ctrl-C
//! or a crash, the next start resumes what was cut short. `WORD_MS` sets how slowly the agent talks.

mod agent;
mod api;
mod live;
mod transcript;

use std::env;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, patch, post, put};
use midturn::Contexts;
use midturn::tokio::MessageQueueManager;
use tokio::sync::broadcast;

use crate::transcript::Transcript;

/// The context of a chat is its name after this.
const PREFIX: &str = "chat/";

#[derive(Clone)]
struct App {
    queue: MessageQueueManager,
    transcript: Transcript,
    news: broadcast::Sender<(Contexts, live::News)>,
    word_time: Duration,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let file = env::args().nth(1).unwrap_or("chat.db".into());
    let port: u16 = env::args().nth(2).map_or(Ok(3000), |port| port.parse())?;
    let app = App {
        queue: MessageQueueManager::open(&file).await?,
        transcript: Transcript::open(&file)?,
        news: broadcast::Sender::new(1024),
        word_time: Duration::from_millis(env::var("WORD_MS").map_or(Ok(250), |millis| millis.parse())?),
    };
    let chats = Contexts::prefix(PREFIX)?;
    tokio::spawn(live::follow(app.clone(), chats.clone(), app.queue.event_cursor().await?));

    let routes = Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/page.js", get(([(header::CONTENT_TYPE, "text/javascript")], include_str!("page.js"))))
        .route("/live", get(live::connect))
        .route("/sends/{key}", put(api::send).delete(api::unsend))
        .route("/waiting/{uuid}", patch(api::edit).delete(api::cancel))
        .route("/dropped/{uuid}/requeue", post(api::requeue))
        .route("/turns/{turn}/stop", post(api::stop))
        .layer(middleware::from_fn(only_this_page));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes.with_state(app.clone())).into_future());

    let serve = app.queue.serve(chats).until(tokio::signal::ctrl_c());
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
