//! A terminal agent that you can talk to while it works: `cargo run --example repl [FILE]`.
//!
//! Type during a turn to steer it, and say "research" to bring in the sub-agent. `/history`,
//! `/clear` and `/quit` run as turns of their own. Ctrl-C stops the turn, or quits between turns.
//! After a `kill -9` it goes on from where it was. `TOOL_MS` sets how long a tool takes.

use std::io::{self, BufRead};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use midturn::prompt::Merged;
use midturn::rusqlite::Connection;
use midturn::{
    Claim, ContextId, Filter, MessageQueueManager, QueueMetricsInterceptor, QueuedInput, Stop, Turn, prompt,
};

const SAVE: &str = "INSERT INTO transcript VALUES (?, ?)";

/// A role and a text.
type Message = (String, String);

/// A scripted stand-in for a model: it calls three tools, and then answers.
fn model(transcript: &[Message]) -> (&'static str, String) {
    let turn = transcript.rsplit(|(role, _)| role == "assistant").next().unwrap_or_default();
    let by = |wanted| Vec::from_iter(turn.iter().filter(|(role, _)| role == wanted));
    let (tools, heard) = (by("tool"), by("user"));
    let wants_research = heard.iter().any(|(_, text)| text.contains("research") && !text.contains("sub-agent"));
    match ["read_file", if wants_research { "delegate" } else { "grep" }, "run_tests"].get(tools.len()) {
        Some(tool) => ("tool", tool.to_string()),
        None => ("assistant", format!("Done, with {} message(s) taken into account.", heard.len())),
    }
}

fn main() -> Result<()> {
    tracing_subscriber::fmt().without_time().with_target(false).init();
    let file = env::args().nth(1).unwrap_or("repl.db".into());
    let queue = MessageQueueManager::open(&file)?;
    Connection::open(&file)?.execute("CREATE TABLE IF NOT EXISTS transcript (role TEXT, text TEXT)", ())?;
    let (main, (quit, has_quit)) = (ContextId::new("main")?, mpsc::channel());
    let tool_time = Duration::from_millis(env::var("TOOL_MS").map_or(Ok(1500), |millis| millis.parse())?);
    let agent = Agent { file, helper: ContextId::new("main/helper")?, quit: quit.clone(), tool_time };

    let (stopper, stopped) = (queue.clone(), main.clone());
    ctrlc::set_handler(move || {
        if !stopper.interrupt(&stopped, Stop::Keep).unwrap_or(false) {
            let _ = quit.send(());
        }
    })?;
    // An earlier run may have ended before its last `/quit` had a turn.
    queue.recall(&Filter::context(&main).matching(|input| input.command_name() == Some("quit")))?;
    let (typed, typed_to, quit) = (queue.clone(), main.clone(), agent.quit.clone());
    background(move || keyboard(&typed, &typed_to, &quit));
    let (helper, parent) = (queue.serve(&agent.helper), main.clone());
    background(move || Ok(helper.run(move |turn| Ok(sub_agent(&turn, &parent)?))?));

    println!("Type to the agent, also while it works.");
    let metrics = QueueMetricsInterceptor::new(&queue);
    let serve = queue.serve(&main).until(move || has_quit.recv());
    Ok(serve.run(move |turn| Ok(metrics.intercept(&main, || agent.run(&turn))?))?)
}

fn background(task: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(move || task().unwrap_or_else(|error| eprintln!("{error}")));
}

fn keyboard(queue: &MessageQueueManager, main: &ContextId, quit: &Sender<()>) -> Result<()> {
    for line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
        send(queue, main, &line).unwrap_or_else(|error| println!("[not sent: {error}]"));
    }
    // The end of the input quits after what waits, or at once if the queue takes no more.
    if queue.enqueue(QueuedInput::builder(main, "/quit").command(true).build()?).is_err() {
        quit.send(())?;
    }
    Ok(())
}

fn send(queue: &MessageQueueManager, main: &ContextId, line: &[u8]) -> Result<()> {
    let text = std::str::from_utf8(line).context("the line is not UTF-8")?.trim_end_matches('\r');
    if !text.trim().is_empty() {
        let receipt = queue.enqueue(QueuedInput::builder(main, text).detect_command().build()?)?;
        if receipt.is_turn_running() {
            println!("[queued: {}]", receipt.depth());
        }
    }
    Ok(())
}

/// The ack, the report and the end of the turn are one commit, so it reports exactly once.
fn sub_agent(turn: &Turn, parent: &ContextId) -> Result<()> {
    let report = QueuedInput::builder(parent, "I found three callers.").source("helper").build()?;
    turn.transaction().ack(turn.take_seed()).enqueue(report).finish().commit()?;
    Ok(())
}

struct Agent {
    file: String,
    helper: ContextId,
    quit: Sender<()>,
    tool_time: Duration,
}

impl Agent {
    fn run(&self, turn: &Turn) -> Result<()> {
        let seed = turn.take_seed();
        if turn.is_command() {
            return self.command(seed);
        }
        if turn.is_resumed() {
            println!("[resumed]");
        }
        save(prompt::merge(seed.inputs()), seed)?;
        loop {
            let (role, text) = model(&self.transcript()?);
            if role == "assistant" {
                return answer(turn, &text);
            }
            // The slow tool, which Ctrl-C cuts short.
            println!("[running {text}]");
            if turn.signal().wait_for_stop(self.tool_time)? {
                return answer(turn, "Stopped.");
            }
            let mut step = turn.transaction();
            if text == "delegate" {
                step = step.enqueue(QueuedInput::builder(&self.helper, "find the callers").build()?);
            }
            step.commit_with(|db: &mut Connection| db.execute(SAVE, (role, text)))?;

            // The iteration boundary.
            let steering = turn.steer()?;
            save(prompt::reminders(steering.inputs()), steering)?;
        }
    }

    fn command(&self, seed: Claim) -> Result<()> {
        if seed.inputs()[0].attachments_json().is_some() {
            println!("[a command takes no attachments]");
            return Ok(seed.abandon("a command takes no attachments")?);
        }
        let command = seed.inputs()[0].text().trim().to_owned();
        seed.ack()?;
        match command.as_str() {
            "/history" => self.transcript()?.iter().for_each(|(role, text)| show(role, text)),
            "/clear" => {
                println!("[cleared {} messages]", Connection::open(&self.file)?.execute("DELETE FROM transcript", ())?)
            }
            "/quit" => self.quit.send(())?,
            _ => println!("[the commands are /history, /clear and /quit]"),
        }
        Ok(())
    }

    fn transcript(&self) -> Result<Vec<Message>> {
        let db = Connection::open(&self.file)?;
        let mut rows = db.prepare("SELECT role, text FROM transcript ORDER BY rowid")?;
        Ok(rows.query_map((), |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

/// Saves the answer as the turn finishes, so that no crash can cause a second one.
fn answer(turn: &Turn, text: &str) -> Result<()> {
    turn.transaction().finish().commit_with(|db: &mut Connection| db.execute(SAVE, ("assistant", text)))?;
    show("assistant", text);
    Ok(())
}

/// Saves a message and acks the inputs that it was made of, in one transaction. The ack erases their
/// attachments too, so those go into the transcript as a row of JSON.
fn save(message: Merged, claim: Claim) -> Result<()> {
    if !claim.is_empty() {
        let mut rows = vec![("user", message.text)];
        rows.extend((!message.attachments.is_empty()).then(|| ("attachments", message.attachments.to_json())));
        claim
            .ack_with(|db: &mut Connection| rows.iter().try_for_each(|row| db.execute(SAVE, row.clone()).map(drop)))?;
        rows.iter().for_each(|(role, text)| show(role, text));
    }
    Ok(())
}

fn show(role: &str, text: &str) {
    println!("{role}: {}", text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}"));
}
