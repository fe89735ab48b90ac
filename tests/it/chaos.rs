//! Two chat servers on `serve`, one blocking and one async, through kills, SIGTERMs, outages, Stops
//! and one chat that kills whoever serves it.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use midturn::{Contexts, Filter, MessageQueueManager, QueuedInput, Result, State, Stop, Uuid};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const TRANSCRIPT: &str = "CREATE TABLE transcript (uuid text, chat text, turn text, answers integer)";
const ANSWERS: &str = "SELECT uuid || ' ' || answers FROM transcript";
const CHATS: usize = 24;

struct Servers<'a> {
    location: &'a str,
    outage: Place,
    running: Vec<Process>,
    /// How often they ended by each signal, or by none.
    endings: BTreeMap<Option<i32>, usize>,
}

impl Servers<'_> {
    fn start(&self, which: usize) -> Process {
        Process::actor(self.location, &["serve", ["blocking", "async"][which], self.outage.location()])
    }

    /// Starts again whichever has ended, as a supervisor would.
    fn supervise(&mut self) {
        for which in 0..2 {
            if let Some(status) = self.running[which].child.try_wait().unwrap() {
                assert!(status.success() || status.signal().is_some(), "{status}");
                *self.endings.entry(status.signal()).or_default() += 1;
                self.running[which] = self.start(which);
            }
        }
    }

    /// Waits until nothing waits, runs or is owed, with no help from an operator.
    fn settle(&mut self, queue: &MessageQueueManager) {
        eventually(|| {
            self.supervise();
            queue.stats().unwrap().contexts.is_empty().then_some(())
        });
    }
}

fn survive(location: &str, queue: &MessageQueueManager, transcript: impl Fn() -> Vec<String>) -> Result<()> {
    let (mut random, steps) = (fastrand::Rng::with_seed(setting("MIDTURN_SEED", 1)), setting("MIDTURN_STEPS", 600));
    let mut servers = Servers { location, outage: Place::new(), running: Vec::new(), endings: BTreeMap::new() };
    servers.running = vec![servers.start(0), servers.start(1)];
    let say = |chat: usize, text| {
        Ok(queue.enqueue(QueuedInput::builder(&id(&format!("chat/{chat}")), text).build()?)?.uuid())
    };
    let (mut sent, mut poison, mut stops) = (Vec::new(), None, 0);
    for step in 0..steps {
        std::thread::sleep(Duration::from_millis(10));
        servers.supervise();
        sent.push(say(1 + random.usize(..CHATS), "hello")?);
        let server = &mut servers.running[random.usize(..2)];
        match (step % 200, random.u8(..100)) {
            (50, _) if poison.is_none() => poison = Some(say(0, "poison")?),
            (100, _) => std::fs::write(&servers.outage.file, "").unwrap(),
            (130, _) => std::fs::remove_file(&servers.outage.file).unwrap(),
            (_, 0..3) => kill_process(Pid::from_child(&server.child), Signal::KILL).unwrap(),
            (_, 3..6) => kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap(),
            (_, 6..26) => {
                if let Some((chat, turn)) = server.latest().as_ref().and_then(|line| line.split_once(' ')) {
                    stops += usize::from(queue.interrupt_turn(&id(chat), turn.parse()?, Stop::Keep)?);
                }
            }
            _ => {}
        }
    }
    let _ = std::fs::remove_file(&servers.outage.file);
    servers.settle(queue);

    // A turn that is stopped between two attempts is given up, with whatever it had not saved.
    for dead in queue.list_in(State::Dead, &Filter::all()).collect::<Result<Vec<_>>>()? {
        if Some(dead.input.uuid()) != poison {
            assert_eq!(dead.reason.as_deref(), Some("its turn was stopped"));
            queue.requeue(dead.input.uuid())?;
        }
    }
    sent.extend((0..=CHATS).map(|chat| say(chat, "goodbye")).collect::<Result<Vec<Uuid>>>()?);
    servers.settle(queue);

    let (mut found, mut expected) = (transcript(), Vec::from_iter(sent.iter().map(|uuid| format!("{uuid} 1"))));
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
    assert_eq!(queue.history(Contexts::from(id("chat/0")), 0, 1)?[0].state, State::Dead);
    assert_eq!(queue.check()?, [""; 0]);
    println!("{} inputs, {stops} turns stopped, endings by signal: {:?}", sent.len(), servers.endings);
    let [aborted, killed, graceful] =
        [Some(libc::SIGABRT), Some(libc::SIGKILL), None].map(|by| servers.endings.get(&by));
    assert!(aborted <= Some(&5) && aborted.and(killed).and(graceful).is_some() && stops > 0);
    Ok(())
}

#[test]
fn on_sqlite() -> Result<()> {
    let place = Place::new();
    let queue = place.open();
    place.sql().execute_batch(TRANSCRIPT).unwrap();
    survive(place.location(), &queue, || place.column(ANSWERS))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgresql() -> Result<()> {
    let server = Server::start();
    server.client().batch_execute(TRANSCRIPT).unwrap();
    let transcript = || server.client().query(ANSWERS, &[]).unwrap().iter().map(|row| row.get(0)).collect();
    survive(&server.url(), &server.open(), transcript)
}
