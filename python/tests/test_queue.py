"""Each call reaches the crate with its arguments, and gives back what the crate said."""

import pickle
import uuid
from datetime import datetime, timedelta, timezone

import pytest
from queue_support import texts

import midturn
from midturn import Input


def test_an_input_comes_back_with_all_that_it_was_given(queue):
    said = datetime(2024, 5, 6, 7, 8, 9, 123000, tzinfo=timezone(timedelta(hours=9)))
    text, attachments = "안녕 \0 🙂\r\n", [{"image": "a.png", "scale": 0.1}, None]
    receipt = queue.enqueue(
        "chat/1",
        text,
        priority="now",
        author="Mina",
        mode="follow-up",
        metadata={"room": "ü"},
        attachments=attachments,
        ttl=timedelta(minutes=5),
        coalescing_key="typing",
        enqueued_at=said,
    )
    assert (receipt.state, receipt.depth, receipt.is_duplicate, receipt.wait_reason) == ("pending", 1, False, None)
    (claimed,) = queue.claim("chat/1")
    item = pickle.loads(pickle.dumps(claimed))
    assert item == claimed
    assert (item.uuid, item.sequence, item.context, item.text) == (receipt.uuid, receipt.sequence, "chat/1", text)
    assert (item.priority, item.author, item.source, item.mode) == ("now", "Mina", None, "follow-up")
    assert (item.metadata, item.attachments, item.coalescing_key) == ({"room": "ü"}, attachments, "typing")
    assert (item.ttl, item.enqueued_at, item.deliveries, item.is_repeat) == (timedelta(minutes=5), said, 1, False)


def test_a_key_or_a_uuid_is_stored_once(queue):
    first, again = queue.enqueue("a", "one", key="m1"), queue.enqueue("a", "two", key="m1")
    assert (again.is_duplicate, again.uuid) == (True, first.uuid)
    assert queue.enqueue("a", "three", uuid=str(first.uuid)).is_duplicate
    with pytest.raises(midturn.UuidInUseError) as refusal:
        queue.enqueue("b", "four", uuid=first.uuid)
    assert refusal.value.context == "a"
    assert texts(queue.snapshot()) == ["one"]


def test_a_claim_takes_what_it_names_in_order(queue):
    inputs = [
        Input("chat/1", "next"),
        Input("chat/1", "later", priority="later"),
        Input("chat/2", "now", priority="now"),
    ]
    assert [receipt.depth for receipt in queue.enqueue_all([*inputs, Input("other", "else")])] == [1, 2, 1, 1]

    def claimed(*context, **options):
        batch = queue.claim(*context, **options)
        batch.release()
        return texts(batch)

    assert claimed("chat/1") == ["next"]
    assert claimed("chat/1", max_priority="later") == ["next", "later"]
    assert claimed(prefix="chat/") == ["now", "next"]
    assert claimed(midturn.ALL, limit=1) == ["now"]
    assert claimed(midturn.ALL, where=lambda item: "x" in item.text) == ["next"]
    assert claimed("nobody", timeout=0.01) == []
    assert (queue.size(), queue.depth("chat/1"), queue.peek(prefix="chat/").text) == (4, 2, "now")
    assert texts(queue.snapshot("chat/1", max_priority="next")) == ["next"]


@pytest.mark.parametrize(
    ("error", "state", "failures"),
    [(None, "acked", 0), (ValueError("bad \ud800"), "pending", 1), (KeyboardInterrupt(), "pending", 0)],
)
def test_a_block_settles_its_claim_by_how_it_ends(queue, error, state, failures):
    receipt = queue.enqueue("a", "hello")
    raised = None
    try:
        with queue.claim("a") as batch:
            if error:
                raise error
    except (ValueError, KeyboardInterrupt) as caught:
        raised = caught
    record = queue.status(receipt.uuid)
    assert (raised, record.state, record.failures, texts(batch)) == (error, state, failures, ["hello"])
    assert record.reason == ("ValueError: bad \\ud800" if failures else None)


def test_a_claim_is_settled_once(queue):
    receipt = queue.enqueue("a", "hello")
    with queue.claim("a") as batch:
        batch.abandon("never")
        with pytest.raises(midturn.ClaimLostError):
            batch.ack()
    (dead,) = queue.records(state="dead")
    assert (dead.input.uuid, dead.reason, batch.is_settled) == (receipt.uuid, "never", True)
    queue.requeue(receipt.uuid)
    queue.claim("a").report_crash("killed")
    assert (queue.status(receipt.uuid).failures, texts(queue.claim("a"))) == (1, ["hello"])


def test_a_claim_that_is_freed_goes_back(queue):
    queue.enqueue("a", "hello")
    queue.claim("a")
    assert [item.deliveries for item in queue.claim("a")] == [2]


def test_a_claim_splits_and_skips_what_is_saved(queue):
    first, *_ = queue.enqueue_all(Input("a", text) for text in "abc")
    batch = queue.claim("a")
    batch.skip_saved([str(first.uuid), uuid.uuid4()])
    rest = batch.split_off(1)
    assert (texts(batch), texts(rest), queue.status(first.uuid).state) == (["b"], ["c"], "acked")
    assert queue.release("a") == midturn.Released(inputs=2, turn=False)
    with pytest.raises(midturn.ClaimLostError):
        rest.ack()


def test_a_predicate_that_raises_changes_nothing(queue):
    queue.enqueue_all([Input("a", "1"), Input("a", "0")])
    for call in (queue.claim, queue.recall, queue.snapshot, lambda *a, **k: list(queue.records(*a, **k))):
        with pytest.raises(ZeroDivisionError):
            call("a", where=lambda item: 1 / int(item.text))
    assert [(record.input.deliveries, record.failures) for record in queue.records()] == [(0, 0), (0, 0)]


def test_a_predicate_may_not_call_the_queue(file):
    with midturn.Queue(file) as queue:
        queue.enqueue("a", "hello")
        with pytest.raises(midturn.ReentrantError):
            queue.claim("a", where=lambda item: queue.enqueue("a", "more"))


def test_waiting_input_is_edited_moved_and_cancelled(queue):
    a, b, c = (receipt.uuid for receipt in queue.enqueue_all(Input("x", text, key=text) for text in "abc"))
    assert queue.edit(a, text="A", mode="passive").mode == "passive"
    orders = []
    for place in ({"move_to": "front"}, {"after": a}, {"move_to": "back"}, {"before": b}):
        queue.edit(context="x", key="c", **place)
        orders.append("".join(texts(queue.snapshot())))
    assert orders == ["cAb", "Acb", "Abc", "Acb"]
    assert queue.edit(b, priority="now").priority == "now"
    assert (queue.cancel(a), queue.cancel(a), queue.cancel(context="x", key="b")) == (True, False, True)
    assert queue.status(context="x", key="b").state == "cancelled"
    with queue.claim("x"), pytest.raises(midturn.WrongStateError) as refusal:
        queue.edit(c, text="late")
    assert refusal.value.state == "claimed"
    with pytest.raises(midturn.NotFoundError):
        queue.edit(uuid.uuid4(), text="nobody")


def test_a_call_by_key_may_come_before_its_input(queue):
    assert queue.edit(context="x", key="1", text="right") is None
    assert queue.cancel(context="x", key="2")
    queue.enqueue_all([Input("x", "wrong", key="1"), Input("x", "unsaid", key="2")])
    assert texts(queue.snapshot()) == ["right"]


def test_an_input_waits_until_it_is_due(queue, clock):
    start = clock.now()
    queue.enqueue("a", "delayed", due=timedelta(hours=1))
    queue.enqueue("a", "dated", due=start + timedelta(hours=2))
    queue.edit(queue.enqueue("a", "edited").uuid, due=start + timedelta(hours=3))
    queue.edit(queue.enqueue("a", "put off").uuid, due=timedelta(hours=4))
    assert not queue.claim("a")
    for hours, text in enumerate(["delayed", "dated", "edited", "put off"], 1):
        clock.advance(3600)
        with queue.claim("a") as batch:
            assert [(item.text, item.due_at) for item in batch] == [(text, start + timedelta(hours=hours))]


def test_a_held_input_waits_in_its_place(queue, clock):
    first, _ = queue.enqueue_all([Input("a", "held"), Input("a", "behind")])
    queue.edit(first.uuid, hold_for=30)
    assert not queue.claim("a")
    until = clock.now() + timedelta(seconds=30)
    assert (queue.status(first.uuid).held_until, queue.context_stats("a").waits_until) == (until, until)
    queue.edit(first.uuid, hold_for=0)
    assert texts(queue.claim("a")) == ["held", "behind"]


def test_recall_clear_and_history(queue):
    queue.enqueue_all(Input("a", text) for text in "abc")
    assert texts(queue.recall("a", limit=1)) == ["a"]
    assert queue.clear("a") == 2
    first = queue.history("a", limit=2)
    assert [record.state for record in first + queue.history("a", after=first[-1].sequence)] == ["cancelled"] * 3
    assert (queue.purge("cancelled"), queue.history()) == (3, [])


def test_a_pause_shows_in_receipts_and_stats(queue, clock):
    queue.pause(prefix="chat/")
    assert queue.enqueue("chat/1", "hello").wait_reason == "paused"
    assert not queue.claim("chat/1")
    stats = queue.stats()
    line = stats.contexts["chat/1"]
    assert (stats.states["pending"], line.pending, line.claimed, line.wait_reason) == (1, 1, 0, "paused")
    assert (line.oldest_enqueued_at, line.turn_since) == (clock.now(), None)
    queue.resume(prefix="chat/")
    queue.claim("chat/1").fail("down")
    receipt = queue.enqueue("chat/1", "again")
    assert (receipt.wait_reason, receipt.waits_until) == ("backing-off", clock.now() + timedelta(seconds=1))


def test_the_policy_changes_only_where_it_is_named(queue, clock):
    queue.update_policy(cap=1, ttl=60, retention=timedelta(days=1), retry_for=30)
    policy = queue.update_policy(max_failures=2, total_cap=9)
    minute = timedelta(minutes=1)
    assert policy == queue.policy() == midturn.Policy(minute, 1, 9, "reject", 2, timedelta(days=1), minute / 2)
    queue.enqueue("a", "one")
    with pytest.raises(midturn.QueueFullError) as refusal:
        queue.enqueue("a", "two")
    assert (refusal.value.context, refusal.value.cap) == ("a", 1)
    clock.advance(61)
    assert queue.reap() == midturn.Reaped(expired=1, evicted=0, recovered=0, pruned=0)
    policy = queue.update_policy(cap=None, ttl=None, overflow="drop-oldest")
    assert (policy.cap, policy.ttl, policy.overflow) == (None, None, "drop-oldest")


def test_an_import_streams_and_is_all_or_nothing(queue):
    def inputs(count, error=None):
        yield from (Input("a", str(number), key=str(number)) for number in range(count))
        if error:
            raise error

    with pytest.raises(OSError, match="cut"):
        queue.import_all(inputs(5, OSError("cut")))
    assert queue.import_all(inputs(1)) == midturn.Imported(stored=1, duplicates=0)
    assert queue.import_all(inputs(600)) == midturn.Imported(stored=599, duplicates=1)
    assert [record.input.text for record in queue.records("a")] == [str(number) for number in range(600)]
    queue.repair()
    assert queue.check() == []


def test_a_transaction_commits_all_or_nothing(queue):
    queue.enqueue("worker", "task")
    with pytest.raises(KeyboardInterrupt), queue.transaction() as commit:
        commit.ack(queue.claim("worker")).enqueue("main", "lost")
        raise KeyboardInterrupt
    with queue.transaction() as commit:
        commit.ack(queue.claim("worker")).enqueue("main", "report", source="worker")
    assert [(item.uuid, item.source) for item in queue.snapshot()] == [(commit.receipts[0].uuid, "worker")]
    with pytest.raises(midturn.InvalidError, match="over"):
        commit.enqueue("main", "late")


def test_a_drain_takes_in_one_step():
    with midturn.Queue(":memory:") as queue:
        queue.enqueue_all([Input("a", "1"), Input("a", "2"), Input("a", "3", priority="later")])
        assert texts(queue.drain_for_injection("a")) == ["1", "2"]
        assert (queue.dequeue("a").text, queue.dequeue("a")) == ("3", None)


def test_a_backup_is_restored(open_queue, file, tmp_path):
    queue = open_queue(file)
    queue.enqueue("a", "kept")
    queue.backup(tmp_path / "backup.db")
    queue.enqueue("a", "after the backup")
    queue.close()
    midturn.Queue.restore(tmp_path / "backup.db", file)
    assert texts(open_queue(file).snapshot()) == ["kept"]
