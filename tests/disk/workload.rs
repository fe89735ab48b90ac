//! The work that runs on the disk, and what must be true of any state that it leaves.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use chrono::{DateTime, Utc};
use midturn::rusqlite::Connection;
use midturn::{
    Admission, Claim, ContextId, Contexts, Durability, Edit, Error, EventCursor, Filter, InputBuilder,
    MessageQueueManager, Position, Priority, QueuedInput, Result, SqliteRepository, State, Uuid,
};

use crate::common::{assert_logged_once, events_after};
use crate::image::Image;
use crate::shim::{Disk, Step};

pub fn open(file: &Path, durability: Durability) -> Result<MessageQueueManager> {
    MessageQueueManager::builder()
        .reap_every(None)
        .build(SqliteRepository::options().durability(durability).open(file)?)
}

/// The text follows from the uuid, so that a wrong byte shows.
fn text(uuid: Uuid) -> String {
    let dice = uuid.as_bytes()[15];
    uuid.to_string().repeat(if dice < 16 { 400 } else { usize::from(dice % 16) + 1 })
}

/// One input in eight is scheduled, for a time that no test reaches.
fn due_at(uuid: Uuid) -> Option<DateTime<Utc>> {
    (uuid.as_bytes()[14] < 32).then(|| "9000-01-01T00:00:00Z".parse().unwrap())
}

pub struct Agent<'a> {
    pub disk: &'a Disk,
    pub queue: &'a MessageQueueManager,
    pub random: fastrand::Rng,
}

impl Agent<'_> {
    fn input(&mut self, context: &ContextId) -> Result<QueuedInput> {
        let uuid = Uuid::from_u128(self.random.u128(..));
        due_at(uuid)
            .into_iter()
            .fold(QueuedInput::builder(context, text(uuid)).uuid(uuid), InputBuilder::due_at)
            .build()
    }

    /// One random piece of work. The disk's record notes each promise as it is made.
    pub fn step(&mut self) -> Result<()> {
        let context = ContextId::new(["main", "sub"][self.random.usize(..2)])?;
        let inputs = vec![self.input(&context)?, self.input(&context)?];
        let uuids: Vec<_> = inputs.iter().map(QueuedInput::uuid).collect();
        let stored = |count: usize| self.disk.state().steps.extend(uuids[..count].iter().copied().map(Step::Stored));
        match self.random.u8(..22) {
            0 => self.queue.reap().map(drop),
            1..4 => self.queue.enqueue_all(inputs).map(|_| stored(2)),
            4..10 => self.queue.enqueue(inputs[0].clone()).map(|_| stored(1)),
            10 => self.move_to_front(&context),
            11 => self.report(&context, inputs[0].clone()),
            12..14 => self.queue.claim(&Filter::context(&context), Priority::Next)?.release(),
            14..19 => self.save(self.queue.claim(&Filter::context(&context).limit(2), Priority::Next)?),
            _ => {
                let Admission::Engaged(turn) = self.queue.submit(inputs[0].clone()).inspect(|_| stored(1))? else {
                    return Ok(());
                };
                self.save(turn.take_seed())?;
                turn.finish()?.map_or(Ok(()), |next| next.suspend(None))
            }
        }
    }

    fn move_to_front(&self, context: &ContextId) -> Result<()> {
        let waiting = self.queue.list_by_max_priority(&Filter::context(context), Priority::Next)?;
        let Some(last) = waiting.iter().rfind(|input| input.due_at().is_none()) else { return Ok(()) };
        match self.queue.edit(last.uuid(), Edit::new().move_to(Position::Front)) {
            Err(Error::WrongState { .. }) => Ok(()),
            moved => moved.map(drop),
        }
    }

    /// A turn of the sub-agent acks its seed, reports and finishes, all in one commit.
    fn report(&self, context: &ContextId, report: QueuedInput) -> Result<()> {
        let is_sub_agent = context.as_str() == "sub";
        let next = if is_sub_agent { self.queue.next_turn(context, Duration::ZERO)? } else { None };
        let Some(turn) = next else { return Ok(()) };
        let (seed, stored) = (turn.take_seed(), Step::Stored(report.uuid()));
        let acked = Vec::from_iter(seed.inputs().iter().map(|input| Step::Acked(input.uuid())));
        turn.transaction().ack(seed).enqueue(report).finish().commit()?;
        self.disk.state().steps.extend(acked.into_iter().chain([stored]));
        Ok(())
    }

    /// Half of the acks write a transcript, and the rest can share a commit.
    fn save(&self, claim: Claim) -> Result<()> {
        let uuids: Vec<_> = claim.inputs().iter().map(QueuedInput::uuid).collect();
        if claim.inputs().iter().any(|input| input.context().as_str() == "main") {
            claim.ack_with(|db: &mut Connection| {
                db.execute("CREATE TABLE IF NOT EXISTS transcript (uuid)", ())?;
                uuids
                    .iter()
                    .try_for_each(|uuid| db.execute("INSERT INTO transcript VALUES (?)", [uuid.to_string()]).map(drop))
            })?;
        } else {
            claim.ack()?;
        }
        self.disk.state().steps.extend(uuids.into_iter().map(Step::Acked));
        Ok(())
    }
}

/// Opens a file, and says which promise of `image` it breaks, if any.
pub fn broken_promise(file: &Path, image: &Image) -> Option<String> {
    let queue = open(file, Durability::Relaxed).unwrap();
    assert_eq!(queue.check().unwrap(), [""; 0]);
    let returned = queue.claim(&Filter::all(), Priority::Next).unwrap();
    assert!(returned.inputs().iter().all(|input| input.text() == text(input.uuid())));
    let is_early = |input: &QueuedInput| due_at(input.uuid()).is_some();
    assert!(!returned.inputs().iter().any(is_early));
    drop(returned);

    let (waiting, history) = (queue.snapshot().unwrap(), queue.history(Contexts::All, 0, usize::MAX).unwrap());
    assert!(history.iter().all(|record| record.state == State::Acked && !is_early(&record.input)));
    assert!(waiting.iter().all(|input| input.due_at() == due_at(input.uuid())));
    let in_main = history.iter().filter(|record| record.input.context().as_str() == "main");
    let mut expected: Vec<_> = in_main.map(|record| record.input.uuid().to_string()).collect();
    expected.sort();
    let read = |db: Connection| {
        db.prepare("SELECT uuid FROM transcript ORDER BY 1")?.query_map((), |row| row.get(0))?.collect()
    };
    let transcript: Vec<String> = Connection::open(file).and_then(read).unwrap_or_default();
    assert_eq!(transcript, expected, "the transcript and the acks did not commit together");

    let acked = BTreeSet::from_iter(history.iter().map(|record| record.input.uuid()));
    let known = BTreeSet::from_iter(waiting.iter().map(QueuedInput::uuid).chain(acked.iter().copied()));
    check_the_log(&queue, image, &known, &acked);
    let lost = image.stored.difference(&known).next().map(|uuid| format!("acknowledged input {uuid} is lost"));
    lost.or(image.acked.difference(&acked).next().map(|uuid| format!("the ack of {uuid} is undone")))
}

/// The log agrees with the rows, and the follower gets all of it that it has not had, and what happens next.
fn check_the_log(queue: &MessageQueueManager, image: &Image, known: &BTreeSet<Uuid>, acked: &BTreeSet<Uuid>) {
    queue.pause(ContextId::new("afterwards").unwrap()).unwrap();
    let mut events = events_after(queue, &Contexts::All, EventCursor::START);
    assert_logged_once(&events, "enqueued", known.iter().copied());
    assert_logged_once(&events, "drained", acked.iter().copied());

    let saved = image.followed.keys().next_back().copied().unwrap_or(EventCursor::START);
    events.retain(|event| image.followed.get(&event.cursor) != Some(event));
    assert_eq!(events.last().map(|event| event.activity.name()), Some("paused"));
    assert_eq!(events_after(queue, &Contexts::All, saved), events, "the follower misses events");
}
