//! What 0.2 stored must open, whole, in every later release. Never change a fixture.

use std::time::Duration;

use chrono::{DateTime, Utc};
use midturn::testing::FaultyRepository;
use midturn::{
    Clock, Contexts, Edit, EventCursor, Filter, InputBuilder, MessageQueueManager, MessageQueueRepository, Mode,
    Position, Priority, QueuedInput, Result, SqliteRepository, State, WaitReason,
};
use serde_json::json;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// This long after the fixture was written.
struct After(Duration);

impl Clock for After {
    fn now(&self) -> DateTime<Utc> {
        "2027-01-01T00:00:00Z".parse::<DateTime<Utc>>().unwrap() + self.0
    }
}

fn open(repository: impl MessageQueueRepository, after: Duration) -> Result<MessageQueueManager> {
    MessageQueueManager::builder().clock(After(after)).reap_every(None).build(repository)
}

/// An input whose key is its text.
fn say(context: &str, text: &str) -> InputBuilder {
    QueuedInput::builder(&id(context), text).key(text)
}

/// What both fixtures were made by. Its process dies in a turn.
fn write(repository: impl MessageQueueRepository) -> Result<()> {
    let (repository, faults) = FaultyRepository::new(repository);
    let queue = open(repository, Duration::ZERO)?;
    let put = |input: InputBuilder| Ok::<_, midturn::Error>(queue.enqueue(input.build()?)?.uuid());
    let claim =
        |context, text| put(say(context, text)).and(queue.claim(&Filter::context(&id(context)), Priority::Next));
    let turn =
        |context| put(say(context, "seed")).and(queue.next_turn(id(context), Duration::ZERO).map(Option::unwrap));
    queue.update_policy(|policy| (policy.total_cap, policy.retry_for) = (Some(500), 5 * HOUR))?;

    queue.pause(Contexts::prefix("group/")?)?;
    queue.resume(id("group/open"))?;
    put(say("group/1", "한국어\0\r\n🦀").author("Kim").mode(Mode::Passive).attachment(json!({"image": "a.png"})))?;
    put(say("group/1", "/clear").detect_command())?;
    put(say("group/1", "reminder").delay(HOUR).ttl(HOUR))?;
    put(say("group/1", "beat").mode(Mode::FollowUp).coalescing_key("heartbeat"))?;
    queue.edit(put(say("group/1", "moved"))?, Edit::new().move_to(Position::Front))?;
    queue.edit(put(say("editing", "held"))?, Edit::new().hold_for(HOUR))?;
    queue.remove_by_key(&id("early"), "deleted")?;
    queue.edit_by_key(&id("early"), "edited", Edit::new().text("the new text"))?;

    claim("plain", "acked")?.ack()?;
    claim("plain", "abandoned")?.abandon("it cannot be parsed")?;
    claim("plain", "failed")?.fail("429")?;
    turn("failing")?.fail("503")?;
    turn("resting")?.suspend(Some(HOUR))?;
    let _running = turn("running")?;
    faults.crash();
    Ok(())
}

fn holds_what_was_written<R: MessageQueueRepository>(connect: impl Fn() -> R) -> Result<()> {
    let (queue, then) = (open(connect(), Duration::ZERO)?, After(Duration::ZERO).now());
    assert_eq!(queue.check()?, [""; 0]);
    assert_eq!((queue.policy()?.total_cap, queue.policy()?.retry_for), (Some(500), 5 * HOUR));
    let names = |contexts: Contexts| {
        Vec::from_iter(events_after(&queue, &contexts, EventCursor::START).iter().map(|event| event.activity.name()))
    };
    assert_eq!(names(id("plain").into()), ["enqueued", "drained", "enqueued", "dead", "enqueued"]);
    assert_eq!(names(id("failing").into()), ["enqueued", "begun", "failed"]);
    assert_eq!(names(id("group/open").into()), ["paused", "resumed"]);

    let group = queue.list_by_max_priority(&Filter::context(&id("group/1")), Priority::Later)?;
    assert_eq!(texts(&group), ["moved", "한국어\0\r\n🦀", "/clear", "beat", "reminder"]);
    assert_eq!((group[1].author(), group[1].mode()), (Some("Kim"), Mode::Passive));
    assert_eq!((group[1].attachments(), group[4].due_at()), (&[json!({"image": "a.png"})][..], Some(then + HOUR)));
    assert!(group[2].is_command() && !queue.edit(group[2].uuid(), Edit::new().text("clear"))?.is_command());
    assert_eq!(queue.enqueue(say("group/1", "next beat").coalescing_key("heartbeat").build()?)?.depth(), 5);
    assert_eq!(queue.enqueue(say("group/new", "a").build()?)?.wait_reason(), Some(WaitReason::Paused));
    assert_eq!(queue.enqueue(say("group/open", "a").priority(Priority::Later).build()?)?.wait_reason(), None);

    let record = |context, key| queue.status_by_key(&id(context), key).map(Option::unwrap);
    assert_eq!(record("editing", "held")?.held_until, Some(then + HOUR));
    assert_eq!((record("plain", "acked")?.state, record("plain", "failed")?.failures), (State::Acked, 1));
    assert_eq!(record("plain", "abandoned")?.reason.as_deref(), Some("it cannot be parsed"));
    assert!(queue.enqueue(say("early", "deleted").build()?)?.is_duplicate());
    queue.enqueue(say("early", "edited").priority(Priority::Later).build()?)?;
    assert_eq!(record("early", "edited")?.input.text(), "the new text");

    let (failing, second) = (queue.context_stats(&id("failing"))?, then + Duration::from_secs(1));
    assert_eq!(failing.wait_reason, Some(WaitReason::BackingOff { until: second }));
    assert_eq!((failing.last_error.as_deref(), failing.owed_since), (Some("503"), Some(then)));
    assert_eq!(queue.context_stats(&id("resting"))?.wait_reason, Some(WaitReason::Suspended { until: then + HOUR }));

    // The turn of the process that died is free at once, and the rest come when their time does.
    assert_eq!(next_turn(&queue)?.as_deref(), Some("running: resumed seed"));
    assert_eq!(next_turn(&queue)?, None);
    let later = open(connect(), HOUR)?;
    let mut turns = std::iter::from_fn(|| next_turn(&later).transpose()).collect::<Result<Vec<_>>>()?;
    turns.sort();
    assert_eq!(turns, ["editing: held", "failing: resumed seed", "plain: failed", "resting: resumed seed"]);
    Ok(())
}

/// Runs a turn, and describes it.
fn next_turn(queue: &MessageQueueManager) -> Result<Option<String>> {
    let Some(turn) = queue.next_turn(Contexts::All, Duration::ZERO)? else { return Ok(None) };
    let (seed, resumed) = (turn.take_seed(), if turn.is_resumed() { "resumed " } else { "" });
    let description = format!("{}: {resumed}{}", turn.context(), texts(seed.inputs()).concat());
    turn.transaction().ack(seed).finish().commit().map(|_| Some(description))
}

#[test]
fn it_opens_with_everything_in_it() -> Result<()> {
    let (fixture, fresh) = (Place::new(), Place::new());
    std::fs::write(&fixture.file, include_bytes!("../fixtures/format-2.db")).unwrap();
    write(SqliteRepository::open(&fresh.file)?)?;
    for place in [&fixture, &fresh] {
        holds_what_was_written(|| SqliteRepository::open(&place.file).unwrap())?;
    }
    let schema = "SELECT sql FROM sqlite_schema WHERE sql NOTNULL ORDER BY name";
    assert_eq!(fixture.column(schema), fresh.column(schema), "a released migration has been edited");
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_opens_with_everything_in_it_on_postgresql() -> Result<()> {
    let (fixture, fresh) = (Server::start(), Server::start());
    fixture.client().batch_execute(include_str!("../fixtures/format-2.sql")).unwrap();
    write(fresh.repository())?;
    // The server may take a moment to see that the writer has gone.
    let others = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    eventually(|| fresh.column(others).is_empty().then_some(()));
    for server in [&fixture, &fresh] {
        holds_what_was_written(|| server.repository())?;
    }
    let schema = "SELECT concat(table_name, column_name, data_type) FROM information_schema.columns \
                  WHERE table_schema = 'public' UNION SELECT indexname FROM pg_indexes WHERE schemaname = 'public' \
                  UNION SELECT prosrc FROM pg_proc WHERE proname LIKE 'midturn%' ORDER BY 1";
    assert_eq!(fixture.column(schema), fresh.column(schema), "a released migration has been edited");
    Ok(())
}
