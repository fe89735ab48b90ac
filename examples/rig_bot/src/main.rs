//! A chat bot on `rig`, with its queue in midturn and its transcript in sqlx.

mod agent;
mod tools;
mod transcript;
mod web;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use midturn::tokio::MessageQueueManager;
use midturn::{BoxError, Contexts};
use rig_core::providers::openai::OpenAIConfig;
use tokio::net::TcpListener;
use tokio::sync::Notify;

/// A chat bot for any OpenAI-compatible server.
#[derive(Parser)]
struct Args {
    /// The server's API, such as http://127.0.0.1:8080/v1
    #[arg(long)]
    base_url: String,
    /// The name of the model
    #[arg(long)]
    model: String,
    /// The server's key, if it wants one
    #[arg(long, env = "BOT_API_KEY", hide_env_values = true, default_value = "none")]
    api_key: String,
    /// Where to listen for webhooks
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The folder for the queue and the transcript
    #[arg(long, default_value = "data")]
    data: PathBuf,
    /// How many seconds running turns may go on after Ctrl-C or SIGTERM
    #[arg(long, default_value_t = 5)]
    grace: u64,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let Err(error) = run(Args::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(args: Args) -> Result<(), BoxError> {
    std::fs::create_dir_all(&args.data)?;
    let queue = MessageQueueManager::open(args.data.join("queue.db")).await?;
    let db = transcript::open(&args.data.join("transcript.db")).await?;
    let model = OpenAIConfig::new(args.api_key).with_base_url(args.base_url).client().chat(args.model);
    let agent = agent::Agent { model, db: db.clone() };

    let shutdown = Arc::new(Notify::new());
    let signalled = shutdown.clone().notified_owned();
    ctrlc::set_handler(move || shutdown.notify_one())?;
    let turns = queue.serve(Contexts::All).until(signalled).grace(Duration::from_secs(args.grace));

    let listener = TcpListener::bind(args.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    // Webhooks are stored until the last turn has ended. One that is cut off then is delivered again.
    tokio::select! {
        served = turns.run(|turn| agent.handle(turn)) => Ok(served?),
        never = agent::report_given_up(queue.clone()) => match never {},
        served = axum::serve(listener, web::routes(queue, db)) => Ok(served?),
    }
}
