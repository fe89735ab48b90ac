//! SIGKILL at random moments of a workload with turns, `ack_with`, modes, due times and the reaper.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use midturn::{Contexts, EventCursor, Filter, MessageQueueManager, Mode, Priority, QueuedInput, State, Uuid};

use crate::support::*;

/// The agents of one store, and every input that they were told is stored.
pub struct Agents<'a> {
    location: &'a str,
    random: fastrand::Rng,
    pub running: Vec<Process>,
    stored: Vec<Uuid>,
}

impl<'a> Agents<'a> {
    pub fn start(location: &'a str, queue: &MessageQueueManager, count: usize, seed: u64) -> Self {
        // Nothing here is poison, however often its holder is killed.
        queue.update_policy(|policy| policy.max_failures = u32::MAX).unwrap();
        let mut agents =
            Self { location, random: fastrand::Rng::with_seed(seed), running: Vec::new(), stored: Vec::new() };
        (0..count).for_each(|_| agents.add());
        agents
    }

    fn add(&mut self) {
        self.running.push(Process::actor(self.location, &["agent", &self.random.u64(..).to_string()]));
    }

    /// Notes what was stored, and gives the lines that say anything else.
    pub fn note(&mut self, mut lines: Vec<String>) -> Vec<String> {
        let uuids = lines.extract_if(.., |line| line.starts_with("stored "));
        self.stored.extend(uuids.map(|line| line["stored ".len()..].parse::<Uuid>().unwrap()));
        lines
    }

    fn kill(&mut self, which: usize) {
        let mut agent = self.running.swap_remove(which);
        agent.kill();
        self.note(agent.rest().0);
    }

    /// Now and then it kills them all, so that the next start has to recover the store.
    pub fn kill_and_restart(&mut self, kills: usize, longest_pause: Duration) {
        let (count, mut left) = (self.running.len(), kills);
        while left > 0 {
            std::thread::sleep(longest_pause.mul_f64(self.random.f64()));
            for _ in 0..if self.random.u8(..10) == 0 { count.min(left) } else { 1 } {
                let which = self.random.usize(..self.running.len());
                self.kill(which);
                left -= 1;
            }
            (self.running.len()..count).for_each(|_| self.add());
        }
    }

    /// Kills the rest. Gives how many inputs were stored, and how many of them came back from the dead.
    pub fn verify(
        mut self,
        open: impl FnOnce() -> MessageQueueManager,
        transcript: impl FnOnce() -> Vec<String>,
    ) -> (usize, usize) {
        (0..self.running.len()).for_each(|_| self.kill(0));
        let (queue, chats) = (open(), Contexts::prefix("chat/").unwrap());
        eventually(|| {
            queue.reap().and(queue.stats()).unwrap().states.get(&State::Claimed).filter(|count| **count == 0).copied()
        });
        assert_eq!(queue.check().unwrap(), [""; 0]);

        let history = queue.history(&chats, 0, usize::MAX).unwrap();
        assert!(history.iter().all(|record| record.state == State::Acked));
        let mut acked: HashMap<_, _> =
            history.iter().map(|record| (record.input.uuid(), record.input.clone())).collect();
        let answered = transcript()
            .into_iter()
            .map(|uuid| acked.remove(&uuid.parse().unwrap()).expect("saved twice, or without its ack"));
        let mut inputs = Vec::from_iter(answered);
        assert!(acked.is_empty(), "acked but not in the transcript");
        inputs.extend(queue.list_by_max_priority(&Filter::from(chats.clone()), Priority::Later).unwrap());

        let mut last = HashMap::new();
        for input in inputs.iter().filter(|input| input.mode() != Mode::FollowUp && due_time(input).is_none()) {
            assert!(
                last.insert((input.context(), input.priority()), input.sequence()) < Some(input.sequence()),
                "out of order"
            );
        }
        let found: HashSet<_> = inputs.iter().map(|input| input.uuid()).collect();
        assert!(self.stored.iter().all(|uuid| found.contains(uuid)), "an acknowledged input is lost");

        for record in history.iter().cloned().chain(queue.list(&Filter::from(chats.clone())).map(Result::unwrap)) {
            // A due time that had passed when the input was stored is not kept.
            let due_at = record.input.due_at().filter(|_| record.state == State::Pending);
            let held_until = due_at.unwrap_or(record.changed_at).timestamp_millis();
            assert!(due_time(&record.input) <= Some(held_until), "it is early: {record:?}");
        }
        let events = events_after(&queue, &chats, EventCursor::START);
        assert_logged_once(&events, "enqueued", found);
        assert_logged_once(&events, "drained", history.iter().map(|record| record.input.uuid()));
        let replaced = queue.history(id("beats"), 0, 1).unwrap().len() as u64;
        assert!((replaced..=1).contains(&queue.depth(&id("beats")).unwrap()), "a heartbeat was half replaced");
        (self.stored.len(), history.iter().filter(|record| record.failures > 0).count())
    }
}

/// The due time that an agent gave an input, in milliseconds.
fn due_time(input: &QueuedInput) -> Option<i64> {
    input.author().map(|millis| millis.parse().unwrap())
}

#[test]
fn after_any_kill_every_input_is_in_the_transcript_once_or_still_waits() {
    let (kills, seed) = (setting("MIDTURN_KILLS", 200) as usize, setting("MIDTURN_SEED", 1));
    let (mut stored, mut recovered) = (0, 0);
    // A new file for every 100, so that a fault is found near its cause.
    for round in 0..kills.div_ceil(100) {
        let place = Place::new();
        let queue = place.open();
        place.sql().execute_batch("CREATE TABLE transcript (uuid)").unwrap();
        let mut agents = Agents::start(place.location(), &queue, 3, seed + round as u64);
        drop(queue);
        agents.kill_and_restart(100, Duration::from_millis(40));
        let counts = agents.verify(|| place.open(), || place.column("SELECT uuid FROM transcript ORDER BY rowid"));
        (stored, recovered) = (stored + counts.0, recovered + counts.1);
    }
    println!("{kills} kills, {stored} inputs acknowledged, {recovered} recovered from a killed holder");
    assert!(recovered > 0, "no kill met a holder, so the test showed little");
}
