//! A chat server on `serve`, blocking or async, that runs until SIGTERM. Its model is down while the
//! file `outage` exists, and the text "poison" kills it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use midturn::repository::LentConnection;
use midturn::{BoxError, ContextId, Contexts, MessageQueueManager, QueuedInput, TurnId};
use tokio::signal::unix::{SignalKind, signal};

const GRACE: Duration = Duration::from_millis(10);

/// A connection of either database.
pub trait Sql: LentConnection {
    fn run(&mut self, sql: &str) -> Result<(), BoxError>;
}

impl Sql for midturn::rusqlite::Connection {
    fn run(&mut self, sql: &str) -> Result<(), BoxError> {
        Ok(self.execute_batch(sql)?)
    }
}

impl Sql for midturn::postgres::Client {
    fn run(&mut self, sql: &str) -> Result<(), BoxError> {
        Ok(self.batch_execute(sql)?)
    }
}

fn save<C: Sql>(turn: TurnId, inputs: &[QueuedInput]) -> impl FnOnce(&mut C) -> Result<(), BoxError> + use<C> {
    if inputs.iter().any(|input| input.text() == "poison") {
        std::process::abort();
    }
    let row = |input: &QueuedInput| {
        format!("INSERT INTO transcript VALUES ('{}', '{}', '{turn}', 0);", input.uuid(), input.context())
    };
    let sql = String::from_iter(inputs.iter().map(row));
    move |db| db.run(&sql)
}

/// An answer is to the input of its turn, and to any that a stopped turn left without one.
fn answer<C: Sql>(chat: &ContextId, turn: TurnId) -> impl FnOnce(&mut C) -> Result<(), BoxError> + use<C> {
    let sql = format!(
        "UPDATE transcript SET answers = answers + 1 WHERE chat = '{chat}' AND (turn = '{turn}' OR answers = 0)"
    );
    move |db| db.run(&sql)
}

/// How long the model takes.
fn call_model(chat: &ContextId, turn: TurnId, outage: &std::path::Path) -> Result<Duration> {
    ensure!(!outage.exists(), "503");
    println!("{chat} {turn}");
    Ok(Duration::from_millis(fastrand::u64(..20)))
}

pub fn run<C: Sql>(queue: MessageQueueManager, is_async: bool, outage: PathBuf) -> Result<()> {
    let (runtime, chats) = (tokio::runtime::Runtime::new()?, Contexts::prefix("chat/")?);
    let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    if !is_async {
        let serve = queue.serve(chats).grace(GRACE).until(move || runtime.block_on(terminate.recv()));
        return Ok(serve.run(move |turn| {
            let mut claim = turn.take_seed();
            for _ in 0..2 {
                let save = save::<C>(turn.id(), claim.inputs());
                claim.ack_with(save)?;
                turn.signal().wait_for_stop(call_model(turn.context(), turn.id(), &outage)?)?;
                claim = turn.steer()?;
            }
            turn.transaction().finish().commit_with(answer::<C>(turn.context(), turn.id()))?;
            Ok(())
        })?);
    }
    let queue = midturn::tokio::MessageQueueManager::from(queue);
    Ok(runtime.block_on(queue.serve(chats).grace(GRACE).until(terminate.recv()).run(async move |turn| {
        let mut claim = turn.take_seed();
        for _ in 0..2 {
            let save = save::<C>(turn.id(), claim.inputs());
            claim.ack_with(save).await?;
            turn.signal().wait_for_stop(call_model(turn.context(), turn.id(), &outage)?).await?;
            claim = turn.steer().await?;
        }
        turn.transaction().finish().commit_with(answer::<C>(turn.context(), turn.id())).await?;
        Ok(())
    }))?)
}
