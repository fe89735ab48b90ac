//! A terminal agent that you can talk to while it works: `cargo run --example repl [FILE]`.
//!
//! Type during a turn to steer it, and say "research" to bring in the sub-agent. `/history`,
//! `/clear` and `/quit` run as turns of their own. Ctrl-C stops the turn, or quits between turns.
//! After a `kill -9` it goes on from where it was.

use std::time::Duration;
use std::{io, process, thread};

use anyhow::Result;
use midturn::rusqlite::Connection;
use midturn::{
    Claim, ContextId, Filter, Interrupt, MessageQueueManager, Priority, QueueMetricsInterceptor, QueuedInput, Stop,
    Turn, prompt,
};

const TOOL_TIME: Duration = Duration::from_millis(1500);
const SAVE: &str = "INSERT INTO transcript VALUES (?, ?)";

/// A role and a text.
type Message = (String, String);

/// A scripted stand-in for a model: it calls three tools, and then answers.
fn model(transcript: &[Message]) -> (&'static str, String) {
    let turn = transcript.rsplit(|(role, _)| role == "assistant").next().unwrap_or_default();
    let (tools, heard): (Vec<_>, Vec<_>) = turn.iter().partition(|(role, _)| role == "tool");
    let wants_research = heard.iter().any(|(_, text)| text.contains("research") && !text.contains("sub-agent"));
    match ["read_file", if wants_research { "delegate" } else { "grep" }, "run_tests"].get(tools.len()) {
        Some(tool) => ("tool", tool.to_string()),
        None => ("assistant", format!("Done, with {} message(s) taken into account.", heard.len())),
    }
}

fn main() -> Result<()> {
    tracing_subscriber::fmt().without_time().with_target(false).init();
    let file = std::env::args().nth(1).unwrap_or("repl.db".into());
    let queue = MessageQueueManager::open(&file)?;
    let db = Connection::open(&file)?;
    db.execute("CREATE TABLE IF NOT EXISTS transcript (role TEXT, text TEXT)", ())?;
    let agent = Agent { queue: queue.clone(), db, helper: ContextId::new("main/helper")? };
    let main = ContextId::new("main")?;

    let (stopper, stopped) = (queue.clone(), main.clone());
    ctrlc::set_handler(move || {
        if !stopper.interrupt(&stopped, Stop::Keep).unwrap_or(false) {
            process::exit(0);
        }
    })?;
    let (typed, typed_to) = (queue.clone(), main.clone());
    background(move || keyboard(&typed, &typed_to));
    let (shared, helper, parent) = (queue.clone(), agent.helper.clone(), main.clone());
    background(move || sub_agent(&shared, &helper, &parent));

    println!("Type to the agent, also while it works.");
    let metrics = QueueMetricsInterceptor::new(&queue);
    loop {
        let mut next = queue.next_turn(&main, Duration::MAX)?;
        while let Some(mut turn) = next {
            if !metrics.intercept(&main, || agent.run(&mut turn))? {
                return Ok(turn.suspend(None)?);
            }
            next = turn.finish()?;
        }
    }
}

fn background(task: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(move || task().unwrap_or_else(|error| eprintln!("{error}")));
}

fn keyboard(queue: &MessageQueueManager, main: &ContextId) -> Result<()> {
    for line in io::stdin().lines() {
        let line = line?;
        if !line.trim().is_empty() {
            let receipt = queue.enqueue(QueuedInput::builder(main, line).detect_command().build()?)?;
            if receipt.is_turn_running() {
                println!("[queued: {}]", receipt.depth());
            }
        }
    }
    queue.enqueue(QueuedInput::builder(main, "/quit").command(true).build()?)?;
    Ok(())
}

fn sub_agent(queue: &MessageQueueManager, own: &ContextId, main: &ContextId) -> Result<()> {
    loop {
        let tasks = queue.wait_and_claim(&Filter::context(own), Priority::Next, Duration::MAX)?;
        for task in tasks.inputs() {
            // With the key, a report that is sent again after a crash is stored once.
            let report = QueuedInput::builder(main, "I found three callers.").source("helper");
            queue.enqueue(report.key(task.uuid().to_string()).build()?)?;
        }
        tasks.ack()?;
    }
}

struct Agent {
    queue: MessageQueueManager,
    db: Connection,
    helper: ContextId,
}

impl Agent {
    /// Runs one turn. False if it was `/quit`.
    fn run(&self, turn: &mut Turn) -> Result<bool> {
        let seed = turn.take_seed();
        if turn.is_command() {
            let command = seed.inputs()[0].text().trim().to_owned();
            seed.ack()?;
            return self.command(&command);
        }
        if turn.is_resumed() {
            println!("[resumed]");
        }
        save(prompt::merge(seed.inputs()).text, seed)?;
        loop {
            let (role, text) = model(&self.transcript()?);
            if role == "assistant" {
                return self.say(role, &text);
            }
            if text == "delegate" {
                self.queue.enqueue(QueuedInput::builder(&self.helper, "find the callers").build()?)?;
            }
            // The slow tool. Waiting on the signal lets Ctrl-C and urgent input cut it short.
            println!("[running {text}]");
            if turn.signal().wait(TOOL_TIME)? == Some(Interrupt::Stopped) {
                return self.say("assistant", "Stopped.");
            }
            self.db.execute(SAVE, (role, text))?;

            // The iteration boundary.
            let steering = turn.steer()?;
            save(steering.inputs().iter().map(prompt::reminder).collect::<Vec<_>>().join("\n"), steering)?;
        }
    }

    fn command(&self, command: &str) -> Result<bool> {
        match command {
            "/history" => self.transcript()?.iter().for_each(|(role, text)| show(role, text)),
            "/clear" => {
                println!("[cleared {} messages]", self.db.execute("DELETE FROM transcript", ())?)
            }
            "/quit" => return Ok(false),
            _ => println!("[the commands are /history, /clear and /quit]"),
        }
        Ok(true)
    }

    fn say(&self, role: &str, text: &str) -> Result<bool> {
        self.db.execute(SAVE, (role, text))?;
        show(role, text);
        Ok(true)
    }

    fn transcript(&self) -> Result<Vec<Message>> {
        let mut rows = self.db.prepare("SELECT role, text FROM transcript ORDER BY rowid")?;
        Ok(rows.query_map((), |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

/// Saves a message and acks the inputs that it was made of, in one transaction.
fn save(message: String, claim: Claim) -> Result<()> {
    if !claim.is_empty() {
        claim.ack_with(|db: &mut Connection| db.execute(SAVE, ("user", &message)))?;
        show("user", &message);
    }
    Ok(())
}

fn show(role: &str, text: &str) {
    println!("{role}: {}", text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}"));
}
