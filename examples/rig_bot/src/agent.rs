//! One turn, of a chat or of a sub-agent. Each step is saved before the next, so a turn can resume anywhere.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use midturn::tokio::{MessageQueueManager, Turn};
use midturn::{Activity, BoxError, Contexts, EventCursor, QueuedInput, TurnChange, prompt};
use rig_core::Model;
use rig_core::completion::CompletionRequest;
use rig_core::error::ProviderError;
use rig_core::message::turn_delivered_no_answer;
use rig_core::providers::openai::wire::Chat;
use sqlx::SqlitePool;

use crate::tools;
use crate::transcript::{self, Transcript};

const PREAMBLE: &str = "You are a helpful assistant in a chat.";
const MAX_REPLIES: usize = 20;
const MODEL_TIMEOUT: Duration = Duration::from_secs(300);
const REPORT_RETRY: Duration = Duration::from_secs(5);

const STOPPED: &str = "[Stopped. I will not go on with this request unless I am asked again.]";
const REFUSED: &str = "[The model could not answer. If this goes on, send /clear.]";
const GIVEN_UP: &str = "[I could not do the task.]";
const TOO_LONG: &str = "[I gave up on this request, because it took too many steps.]";

#[derive(Clone)]
pub struct Agent {
    pub model: Model<Chat>,
    pub db: SqlitePool,
}

enum Outcome {
    Answered,
    /// There will be no answer, and this marker takes its place.
    Closed(&'static str),
    RateLimited(Duration),
}

impl Agent {
    /// The handler for `serve`, which finishes the turn on `Ok` and tries it again later on `Err`.
    pub async fn handle(self, turn: Turn) -> Result<(), BoxError> {
        // The only command is /clear. It is safe to repeat, so its ack comes last.
        if turn.is_command() {
            transcript::clear(&self.db, turn.context()).await?;
            return Ok(turn.take_seed().ack().await?);
        }
        let mut transcript = Transcript::load(&self.db, &turn).await?;
        if transcript.unanswered_turn().is_some_and(|id| id != turn.id()) {
            // The turn before was never closed if it was given up, or was stopped while no handler ran it.
            transcript.close(STOPPED).await?;
        }
        match self.converse(&turn, &mut transcript).await? {
            Outcome::Answered => {}
            Outcome::Closed(marker) => transcript.close(marker).await?,
            Outcome::RateLimited(delay) => return Ok(turn.suspend(Some(delay)).await?),
        }
        if let Some((parent, answer)) = tools::parent(turn.context()).zip(transcript.answer()) {
            // The report and the end of the turn are one commit, so a sub-agent reports exactly once.
            let report = QueuedInput::builder(&parent, answer).source("helper").build()?;
            turn.transaction().enqueue(report).finish().commit().await?;
        }
        Ok(())
    }

    async fn converse(&self, turn: &Turn, transcript: &mut Transcript) -> Result<Outcome, BoxError> {
        let signal = turn.signal();
        loop {
            // Nothing may come between tool calls and their results, so these run before any input is heard.
            while let Some(call) = transcript.open_call() {
                let work = tools::run(turn, transcript.next_step(), call);
                let Some(result) = signal.unless_stopped(work).await? else { return Ok(Outcome::Closed(STOPPED)) };
                transcript.push(result?).await?;
            }
            transcript.hear(turn.take_seed(), prompt::merge).await?;
            if transcript.unanswered_turn().is_none() {
                return Ok(Outcome::Answered);
            }
            if transcript.replies() >= MAX_REPLIES {
                return Ok(Outcome::Closed(TOO_LONG));
            }
            transcript.hear(turn.steer().await?, prompt::reminders).await?;

            let request = CompletionRequest::from(transcript.messages())
                .preamble(format!("{PREAMBLE}\n\n{}", prompt::Language::English.guidance()))
                .tools(tools::definitions(turn));
            let work = tokio::time::timeout(MODEL_TIMEOUT, self.model.call(request));
            let Some(reply) = signal.unless_stopped(work).await? else { return Ok(Outcome::Closed(STOPPED)) };
            let reply = match reply.map_err(|_| "the model did not reply in time")? {
                Ok(reply) => reply,
                Err(error) => return judge(error),
            };
            match reply.message() {
                Some(message) if !reply.stop().is_failure() && !turn_delivered_no_answer(&reply.choice) => {
                    transcript.push(message).await?
                }
                _ => return Ok(Outcome::Closed(REFUSED)),
            }
        }
    }
}

/// Tells a chat that its sub-agent was given up, since no handler runs then. An error, such as a full
/// queue, only puts the reports off.
pub async fn report_given_up(queue: MessageQueueManager) -> Infallible {
    loop {
        let Err(error) = follow_given_up(&queue).await;
        tracing::warn!(%error, "cannot report a sub-agent that was given up");
        tokio::time::sleep(REPORT_RETRY).await;
    }
}

/// It reads all the events that are kept, to miss none after a crash or an error, and the key makes each one report.
async fn follow_given_up(queue: &MessageQueueManager) -> midturn::Result<Infallible> {
    let mut cursor = EventCursor::START;
    loop {
        for event in queue.follow(Contexts::prefix("task/")?, &mut cursor, Duration::MAX).await? {
            if let Activity::Turn(turn) = event.activity
                && turn.change == TurnChange::GivenUp
                && let Some(parent) = tools::parent(&turn.context)
            {
                let report =
                    QueuedInput::builder(&parent, GIVEN_UP).source("helper").key(format!("given-up/{}", turn.turn));
                queue.enqueue(report.build()?).await?;
            }
        }
    }
}

/// Decides what an error of the model's server means. Most are worth another try, even a wrong key.
fn judge(error: ProviderError) -> Result<Outcome, BoxError> {
    match (error.provider_response_status().map(u16::from), retry_after(&error)) {
        (Some(429), Some(delay)) => Ok(Outcome::RateLimited(delay.max(Duration::from_secs(1)))),
        (Some(400 | 413 | 422), _) => {
            tracing::warn!(%error, "the model refused a request");
            Ok(Outcome::Closed(REFUSED))
        }
        _ => Err(error.into()),
    }
}

/// Reads `Retry-After`, which holds either seconds or a date.
fn retry_after(error: &ProviderError) -> Option<Duration> {
    let value = error.provider_response_headers()?.get("retry-after")?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().map(Duration::from_secs).ok().or_else(until_date)
}
