//! Queues input for an agent and a sub-agent, kills the consumer between its claim and its ack,
//! starts it again, and shows each input in the transcript exactly once.
//!
//! Run it with `cargo run --example crash_recovery`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use midturn::rusqlite::Connection;
use midturn::{ContextId, Filter, MessageQueueManager, Priority, QueuedInput};

const INPUTS: [(&str, Priority, &str); 4] = [
    ("main", Priority::Next, "also update the changelog"),
    ("main/researcher", Priority::Next, "look at the 2.0 release notes too"),
    ("main", Priority::Now, "use lib.rs instead"),
    ("main", Priority::Next, "and run the tests"),
];

fn main() -> Result<()> {
    if let [_, file, mode] = &std::env::args().collect::<Vec<_>>()[..] {
        return consumer(file, mode == "hang");
    }
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("agent.db");
    let queue = MessageQueueManager::open(&file)?;
    let db = Connection::open(&file)?;
    db.execute("CREATE TABLE transcript (context TEXT, text TEXT, deliveries INTEGER)", ())?;

    println!("1. Input arrives while the agents are busy.");
    for (context, priority, text) in INPUTS {
        queue.enqueue(QueuedInput::builder(&ContextId::new(context)?, text).priority(priority).build()?)?;
        println!("   {context:16} {priority:5} {text}");
    }

    println!("2. The consumer starts.");
    let consumer = |mode| {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(&file).arg(mode).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    };
    let mut doomed = consumer("hang")?;
    let said = BufReader::new(doomed.stdout.take().expect("it is piped")).lines().next();
    println!("   {}", said.transpose()?.unwrap_or_default());
    doomed.kill()?;
    println!("3. It is killed before it acks ({}).", doomed.wait()?);

    println!("4. It starts again.");
    let output = consumer("finish")?.wait_with_output()?;
    String::from_utf8(output.stdout)?.lines().for_each(|line| println!("   {line}"));

    println!("5. The transcript:");
    let transcript: Vec<(String, String, u32)> =
        db.prepare("SELECT * FROM transcript")?.query_map((), |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (context, text, deliveries) in &transcript {
        println!("   {context:16} {text:34} (delivery {deliveries})");
    }
    for (_, _, text) in INPUTS {
        let copies = transcript.iter().filter(|(_, saved, _)| saved == text).count();
        ensure!(copies == 1, "{text:?} is in the transcript {copies} times");
    }
    println!("Each of the {} inputs is there exactly once.", INPUTS.len());
    Ok(())
}

/// One iteration boundary of each agent.
fn consumer(file: &str, hangs: bool) -> Result<()> {
    let queue = MessageQueueManager::open(file)?;
    for context in ["main", "main/researcher"] {
        let claim = queue.claim(&Filter::context(&ContextId::new(context)?), Priority::Next)?;
        let inputs = claim.inputs().to_vec();
        let repeats = inputs.iter().filter(|input| input.is_repeat()).count();
        println!("{context} claimed {}, of which {repeats} were repeats", inputs.len());

        // The transcript rows and the ack commit together, or not at all.
        claim.ack_with(|db: &mut Connection| -> Result<()> {
            for input in &inputs {
                db.execute("INSERT INTO transcript VALUES (?, ?, ?)", (context, input.text(), input.deliveries()))?;
            }
            if hangs {
                std::io::stdin().read_line(&mut String::new())?;
            }
            Ok(())
        })?;
    }
    Ok(())
}
