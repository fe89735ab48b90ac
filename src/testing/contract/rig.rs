//! What the cases share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use uuid::Uuid;

use crate::sync::lock;
use crate::testing::{Faults, FaultyRepository, ManualClock};
use crate::{
    Admission, Change, Claim, ContextId, Contexts, Event, Filter, InputBuilder, MessageQueueManager, Priority,
    QueuedInput, Result, State, Turn, TurnChange, TurnEvent, TurnOptions,
};

/// Long enough never to be reached unless something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const NOTHING: [&str; 0] = [];

type Open<'a> = &'a dyn Fn() -> (FaultyRepository, Faults);
type Log = Arc<Mutex<(Vec<(Change, String)>, Vec<TurnEvent>)>>;

/// One store. Its managers share a manual clock and a log of events, and have no reaper.
pub struct Rig<'a> {
    pub queue: MessageQueueManager,
    pub main: ContextId,
    pub clock: ManualClock,
    open: Open<'a>,
    log: Log,
}

impl<'a> Rig<'a> {
    pub fn new(open: Open<'a>) -> Self {
        let (clock, log) = (ManualClock::new(), Log::default());
        let (queue, _) = manager(open, &clock, &log, TurnOptions::default());
        Self { queue, main: id("main"), clock, open, log }
    }

    /// Another owner, as another process would be, and the means to crash it.
    pub fn other(&self) -> (MessageQueueManager, Faults) {
        manager(self.open, &self.clock, &self.log, TurnOptions::default())
    }

    pub fn with_turns(&self, options: TurnOptions) -> MessageQueueManager {
        manager(self.open, &self.clock, &self.log, options).0
    }

    pub fn filter(&self) -> Filter {
        Filter::context(&self.main)
    }

    pub fn store(&self, input: InputBuilder) -> Result<Uuid> {
        Ok(self.queue.enqueue(input.build()?)?.uuid())
    }

    /// Enqueues each word in `main`; see [`say`].
    pub fn put(&self, words: &str) -> Result<Vec<Uuid>> {
        words.split(' ').map(|word| self.store(say("main", word))).collect()
    }

    pub fn claim(&self) -> Result<Claim> {
        self.queue.claim(&self.filter(), Priority::Next)
    }

    pub fn waiting(&self) -> Result<Vec<String>> {
        Ok(texts(&self.queue.snapshot()?))
    }

    pub fn state(&self, uuid: Uuid) -> Result<Option<State>> {
        Ok(self.queue.status(uuid)?.map(|record| record.state))
    }

    pub fn next_turn(&self) -> Result<Option<Turn>> {
        self.queue.next_turn(&self.main, Duration::ZERO)
    }

    /// The events since the last call.
    pub fn events(&self) -> Vec<(Change, String)> {
        std::mem::take(&mut lock(&self.log).0)
    }

    /// The contexts in which a turn has had this change since the last call.
    pub fn turns_that(&self, change: TurnChange) -> Vec<String> {
        let events = std::mem::take(&mut lock(&self.log).1);
        events.into_iter().filter(|event| event.change == change).map(|event| event.context.to_string()).collect()
    }

    /// Runs every turn that can begin, and gives each one's seed and steering.
    pub fn answer_all(&self) -> Result<Vec<String>> {
        let mut turns = Vec::new();
        while let Some(turn) = self.queue.next_turn(Contexts::All, Duration::ZERO)? {
            turns.extend(run_out(Some(turn))?);
        }
        Ok(turns)
    }

    /// The texts of one kind of event since the last call.
    pub fn heard(&self, change: Change) -> Vec<String> {
        self.events().into_iter().filter(|(kind, _)| *kind == change).map(|(_, text)| text).collect()
    }
}

fn manager(open: Open<'_>, clock: &ManualClock, log: &Log, turns: TurnOptions) -> (MessageQueueManager, Faults) {
    let ((repository, faults), log) = (open(), log.clone());
    let turn_log = log.clone();
    let on_turn = crate::on_turn(move |event| lock(&turn_log).1.push(event.clone()));
    let listener = move |event: &Event| lock(&log).0.push((event.change(), event.input().text().into()));
    let builder = MessageQueueManager::builder().clock(clock.clone()).reap_every(None).turns(turns).listener(listener);
    (builder.listener(on_turn).build(repository).expect("cannot open the store"), faults)
}

pub fn id(name: &str) -> ContextId {
    ContextId::new(name).expect("a valid id")
}

/// `a!` is NOW, `a?` is LATER, and `/a` is a command.
pub fn say(context: &str, text: &str) -> InputBuilder {
    let priority = match text.chars().last() {
        Some('!') => Priority::Now,
        Some('?') => Priority::Later,
        _ => Priority::Next,
    };
    QueuedInput::builder(&id(context), text).priority(priority).command(text.starts_with('/'))
}

pub fn texts(inputs: &[QueuedInput]) -> Vec<String> {
    inputs.iter().map(|input| input.text().into()).collect()
}

/// Acks a claim, and gives its texts.
pub fn acked(claim: Claim) -> Result<Vec<String>> {
    let texts = texts(claim.inputs());
    claim.ack().map(|()| texts)
}

/// Submits an input that must start a turn.
pub fn engage(queue: &MessageQueueManager, text: &str) -> Result<Turn> {
    match queue.submit(say("main", text).build()?)? {
        Admission::Engaged(turn) => Ok(turn),
        Admission::Queued(receipt) => panic!("{text} was queued: {receipt:?}"),
    }
}

/// Runs a turn and those that follow it, and gives each one's seed and steering, joined by `+`.
pub fn run_out(mut next: Option<Turn>) -> Result<Vec<String>> {
    let mut turns = Vec::new();
    while let Some(turn) = next {
        turns.push([acked(turn.take_seed())?, acked(turn.steer()?)?].concat().join("+"));
        next = turn.finish()?;
    }
    Ok(turns)
}

/// Runs `work` on a thread for each of `queues`, and gathers what they give.
pub fn race<T: Send>(
    queues: &[MessageQueueManager],
    work: impl Fn(usize, &MessageQueueManager) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (work, start) = (&work, &std::sync::Barrier::new(queues.len()));
    std::thread::scope(|scope| {
        let racer = |(number, queue)| {
            scope.spawn(move || {
                start.wait();
                work(number, queue)
            })
        };
        let threads: Vec<_> = queues.iter().enumerate().map(racer).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Runs `work`, which must panic. The panic hook stays quiet.
pub fn panics(work: impl FnOnce(&dyn Fn() -> bool)) {
    let panic = || std::panic::resume_unwind(Box::new("on purpose"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&panic))).is_err());
}
