//! The other process of the tests: `test-actor LOCATION ROLE [ARGUMENT...]`. LOCATION is a SQLite
//! file or a PostgreSQL URL. It reports on standard output, and takes its cues from standard input.
//! In every role but `script` and `work`, a thread keeps reading all the files in the folder of a SQLite file.

#[path = "../common/mod.rs"]
mod common;
#[cfg(unix)]
mod script;
#[cfg(unix)]
mod serve;

use std::io::stdin;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{TimeDelta, Utc};
use midturn::testing::{Fault, FaultyRepository};
use midturn::{
    Admission, Claim, ContextId, Contexts, Error, Filter, MessageQueueManager, Mode, PostgresRepository, Priority,
    QueuedInput, SqliteRepository, Turn,
};

struct Actor {
    queue: MessageQueueManager,
    main: ContextId,
    is_postgres: bool,
}

/// Waits for a line. False once the test has gone.
fn cue() -> bool {
    stdin().lines().next().is_some()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let (location, role) = (arguments[0], &arguments[1..]);
    #[cfg(unix)]
    if let ["script", socket] = role {
        return script::serve(location, socket);
    }
    if let ["tool"] | ["crowd", _] | ["fill"] = role {
        println!("ready");
        if !cue() || role == ["tool"] {
            return Ok(());
        }
    }
    let builder =
        MessageQueueManager::builder().reap_every(matches!(role, ["agent", _]).then_some(Duration::from_millis(5)));
    let is_postgres = location.starts_with("postgresql:");
    let folder = Path::new(location).parent().filter(|_| !is_postgres && role != ["work"]);
    let _searching = folder.map(common::keep_searching);
    let queue = match role {
        _ if is_postgres => builder.build(PostgresRepository::connect(location)?)?,
        ["abort", when, commit] => {
            let (repository, faults) = FaultyRepository::new(SqliteRepository::open(location)?);
            match *when {
                "before" => faults.before_commit(commit.parse()?, Fault::Abort),
                _ => faults.after_commit(commit.parse()?, Fault::Abort),
            }
            builder.build(repository)?
        }
        _ => builder.open(location)?,
    };
    #[cfg(unix)]
    if let ["serve", kind, outage] = role {
        let run = if is_postgres {
            serve::run::<midturn::postgres::Client>
        } else {
            serve::run::<midturn::rusqlite::Connection>
        };
        return run(queue, *kind == "async", outage.into());
    }
    let actor = Actor { queue, main: ContextId::new("main")?, is_postgres };
    match role {
        ["ack-one-of-ten"] => actor.ack_one_of_ten(),
        ["hold"] => actor.hold(),
        ["crowd", name] => actor.crowd(name),
        ["fill"] => actor.fill(),
        ["work"] => actor.work(),
        ["choke"] => actor.choke(),
        ["abort", ..] => ["a", "b", "c"].iter().try_for_each(|text| actor.put(text)),
        ["race", marker] => actor.race(marker.as_ref()),
        ["agent", seed] => actor.agent(seed.parse()?),
        _ => bail!("unknown role"),
    }
}

impl Actor {
    fn put(&self, text: &str) -> Result<()> {
        self.queue.enqueue(QueuedInput::builder(&self.main, text).build()?)?;
        Ok(())
    }

    fn claim(&self, limit: usize) -> Result<Claim> {
        Ok(self.queue.claim(&Filter::context(&self.main).limit(limit), Priority::Next)?)
    }

    fn print_and_ack(&self, claim: Claim) -> Result<()> {
        claim.inputs().iter().for_each(|input| println!("{}", input.text()));
        Ok(claim.ack()?)
    }

    fn ack_one_of_ten(&self) -> Result<()> {
        (0..10).try_for_each(|number| self.put(&number.to_string()))?;
        let mut first = self.claim(10)?;
        let _rest = first.split_off(1);
        first.ack()?;
        println!("ready");
        cue();
        Ok(())
    }

    /// Holds a turn and its seed, and starts a tool that shares this process's standard input and
    /// output, and so lives until the test closes them.
    fn hold(&self) -> Result<()> {
        let _turn = self.queue.next_turn(&self.main, Duration::MAX)?;
        Command::new(std::env::current_exe()?).args(["-", "tool"]).stderr(Stdio::null()).status()?;
        Ok(())
    }

    fn crowd(&self, name: &str) -> Result<()> {
        (0..20).try_for_each(|number| self.put(&format!("{name}-{number}")))?;
        loop {
            match self.claim(3)? {
                claim if claim.is_empty() => return Ok(()),
                claim => self.print_and_ack(claim)?,
            }
        }
    }

    fn fill(&self) -> Result<()> {
        for _ in 0..100 {
            match self.queue.enqueue(QueuedInput::builder(&self.main, "x").build()?) {
                Err(Error::QueueFull { .. }) => {}
                receipt => println!("{}", receipt?.depth()),
            }
        }
        Ok(())
    }

    /// Serves every context until none has work, and prints how each input begins.
    fn work(&self) -> Result<()> {
        while let Some(mut turn) = self.queue.next_turn(Contexts::All, Duration::ZERO)? {
            loop {
                for claim in [turn.take_seed(), turn.steer()?] {
                    claim.inputs().iter().for_each(|input| println!("{:.3}", input.text()));
                    claim.ack()?;
                }
                let Some(next) = turn.finish()? else { break };
                turn = next;
            }
        }
        Ok(())
    }

    fn choke(&self) -> Result<()> {
        let claim = self.claim(usize::MAX)?;
        if claim.inputs().iter().any(|input| input.text() == "poison") {
            std::process::abort();
        }
        self.print_and_ack(claim)
    }

    /// On each cue, submits three inputs and prints how many it answered. Only one process at a
    /// time can create the marker file.
    fn race(&self, marker: &Path) -> Result<()> {
        while cue() {
            let mut answered = 0;
            for _ in 0..3 {
                let Admission::Engaged(turn) = self.queue.submit(QueuedInput::builder(&self.main, "x").build()?)?
                else {
                    continue;
                };
                let mut next = Some(turn);
                while let Some(turn) = next {
                    std::fs::File::create_new(marker)?;
                    let seed = turn.take_seed();
                    answered += seed.inputs().len();
                    seed.ack()?;
                    std::fs::remove_file(marker)?;
                    next = turn.finish()?;
                }
            }
            println!("{answered}");
        }
        Ok(())
    }

    /// Produces and answers until it is killed, and prints the uuid of each input that is stored.
    /// On PostgreSQL it outlives errors, since tests restart the server under it.
    fn agent(&self, seed: u64) -> Result<()> {
        std::thread::spawn(|| std::process::exit(cue().into()));
        let mut random = fastrand::Rng::with_seed(seed);
        loop {
            match self.step(&mut random) {
                Err(error) if self.is_postgres => {
                    println!("error {error}");
                    std::thread::sleep(Duration::from_millis(20));
                }
                result => result?,
            }
        }
    }

    fn step(&self, random: &mut fastrand::Rng) -> Result<()> {
        let context = ContextId::new(format!("chat/{}", random.u8(..3)))?;
        let bytes = if random.u8(..20) == 0 { 20_000 } else { 100 };
        let input = QueuedInput::builder(&context, "x".repeat(random.usize(1..bytes)));
        let input = match random.u8(..16) {
            0 => input.mode(Mode::FollowUp),
            1 => input.mode(Mode::Passive),
            2..5 => {
                // History forgets a due time, so it is kept as the author too.
                let due_at = Utc::now() + TimeDelta::milliseconds([5, 50, 86_400_000][random.usize(..3)]);
                input.due_at(due_at).author(due_at.timestamp_millis().to_string())
            }
            _ => input,
        };
        let input = input.priority(Priority::ALL[random.usize(..2)]).build()?;
        let stored = format!("stored {}", input.uuid());
        let mut next = match random.u8(..9) {
            0 => {
                // Work for the reaper.
                let doomed = QueuedInput::builder(&ContextId::new("stale")?, "x").ttl(Duration::from_millis(1));
                self.queue.enqueue(doomed.build()?).map(|_| None)?
            }
            8 => {
                let beat = QueuedInput::builder(&ContextId::new("beats")?, "x").coalescing_key("beat");
                self.queue.enqueue(beat.build()?).map(|_| None)?
            }
            1..4 => self.queue.enqueue(input).inspect(|_| println!("{stored}")).map(|_| None)?,
            4..6 => match self.queue.submit(input).inspect(|_| println!("{stored}"))? {
                Admission::Engaged(turn) => Some(turn),
                Admission::Queued(_) => None,
            },
            _ => self.queue.next_turn(Contexts::prefix("chat/")?, Duration::ZERO)?,
        };
        while let Some(turn) = next {
            next = self.answer(turn)?;
        }
        Ok(())
    }

    fn answer(&self, turn: Turn) -> Result<Option<Turn>> {
        self.save(turn.take_seed())?;
        self.save(turn.steer()?)?;
        Ok(turn.finish()?)
    }

    fn save(&self, claim: Claim) -> Result<()> {
        if claim.is_empty() {
            return Ok(());
        }
        let rows: Vec<_> = claim.inputs().iter().map(|input| format!("('{}')", input.uuid())).collect();
        let sql = format!("INSERT INTO transcript (uuid) VALUES {}", rows.join(", "));
        Ok(match self.is_postgres {
            true => claim.ack_with(|db: &mut midturn::postgres::Client| db.batch_execute(&sql)),
            false => claim.ack_with(|db: &mut midturn::rusqlite::Connection| db.execute_batch(&sql)),
        }?)
    }
}
