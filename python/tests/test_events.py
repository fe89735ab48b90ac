"""Listeners, following and logging."""

import asyncio
import logging
import threading
from datetime import timedelta

import pytest
from queue_support import PATIENCE, eventually, run, texts

import midturn


def test_a_listener_hears_inputs_turns_and_pauses(queue, clock):
    heard = []
    queue.add_listener(heard.append)
    turn = queue.submit("a", "hello")
    clock.advance(3)
    turn.take_seed().ack()
    turn.fail("down")
    queue.pause(prefix="chat/")
    assert (queue.remove_listener(heard.append), queue.remove_listener(heard.append)) == (True, False)
    queue.enqueue("a", "unheard")

    assert [event.name for event in heard] == ["enqueued", "begun", "drained", "failed", "paused"]
    _, _, drained, failed, paused = heard
    assert (drained.input.text, drained.uuid, drained.age) == ("hello", drained.input.uuid, timedelta(seconds=3))
    assert (failed.context, failed.turn, failed.reason) == ("a", turn.id, "down")
    assert (paused.context, paused.prefix) == (None, "chat/")


def test_a_listener_may_call_the_queue_and_may_fail(file, caplog):
    def echo(event):
        if event.context == "a":
            queue.enqueue("echo", event.input.text)
            raise RuntimeError("broken listener")

    with midturn.Queue(file, listeners=[echo]) as queue:
        queue.enqueue("a", "hello")
        assert texts(queue.snapshot("echo")) == ["hello"]
    assert "broken listener" in caplog.text


def test_ctrl_c_in_a_listener_reaches_the_caller(file):
    def interrupted(event):
        raise KeyboardInterrupt

    with midturn.Queue(file, listeners=[interrupted]) as queue, pytest.raises(KeyboardInterrupt):
        queue.enqueue("a", "hello")


def test_a_listener_hears_what_expired_while_nothing_ran(file, clock):
    with midturn.Queue(file, clock=clock) as queue:
        queue.enqueue("a", "stale", ttl=1)
    clock.advance(2)
    heard = []
    with midturn.Queue(file, clock=clock, listeners=[heard.append]):
        assert [event.name for event in eventually(lambda: heard)] == ["expired"]


async def test_an_async_queue_calls_its_listeners_on_the_loop(file):
    heard = asyncio.Queue()
    async with midturn.AsyncQueue(file) as queue:
        queue.add_listener(lambda event: heard.put_nowait(threading.current_thread()))
        await queue.enqueue("a", "hello")
        assert await heard.get() is threading.current_thread()


def test_another_process_is_followed(queue, location, clock):
    queue.enqueue("chat/1", "before")
    events = queue.follow(prefix="chat/", after=queue.event_cursor(), timeout=PATIENCE)
    source = """
        import sys, midturn
        queue = midturn.Queue(sys.argv[1])
        queue.enqueue("other", "unseen")
        print(uuid := queue.enqueue("chat/2", "secret").uuid)
        queue.cancel(uuid)
    """
    (uuid,) = run(source, location)
    first, second = next(events), next(events)
    assert (first.name, first.context, str(first.uuid), first.input) == ("enqueued", "chat/2", uuid, None)
    assert (second.name, first.at <= second.at) == ("cancelled", True)
    assert list(queue.follow(prefix="chat/", after=first.cursor, timeout=0)) == [second]
    assert list(queue.follow(timeout=0)) == []


def test_a_cursor_from_before_the_retention_period_is_refused(queue, clock):
    queue.enqueue("a", "one")
    cursor = queue.event_cursor()
    queue.enqueue("a", "two")
    clock.advance(timedelta(days=8))
    queue.enqueue("a", "three")
    queue.reap()
    with pytest.raises(midturn.CursorTooOldError):
        list(queue.follow(after=cursor, timeout=0))


async def test_following_outlives_a_cancelled_wait(file):
    async with midturn.AsyncQueue(file) as queue:
        events = queue.follow(after=await queue.event_cursor())
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(events), 0.01)
        await queue.enqueue("a", "hello")
        assert (await anext(events)).name == "enqueued"


def test_the_crates_logs_reach_logging(file, caplog):
    caplog.set_level(logging.DEBUG, "midturn")
    listener = midturn.LoggingListener()
    with midturn.Queue(file, listeners=[listener]) as queue, (metrics := midturn.Metrics(queue)).measure("100%s"):
        queue.submit("100%s", "secret").abandon("hopeless")

    def logged(level, *words):
        lines = [record.getMessage() for record in caplog.records if record.levelno == level]
        return any(all(word in line for word in words) for line in lines)

    eventually(lambda: logged(logging.INFO, "queue-metrics", "enqueuedInTurn=1"))
    assert logged(logging.DEBUG, "queue-event", "ENQUEUED")
    assert logged(logging.WARNING, "given up", "100%s")
    assert "secret" not in caplog.text
    assert listener.counts == {"enqueued": 1, "drained": 0, "updated": 0, "removed": 1}
    assert metrics.counts == {"executions": 1, "enqueued": 1, "drained": 0}


async def test_an_async_turn_is_measured(file):
    async with midturn.AsyncQueue(file) as queue, (metrics := midturn.Metrics(queue)).measure("a"):
        await queue.enqueue("a", "hello")
        await (await queue.claim("a")).ack()
    assert metrics.counts == {"executions": 1, "enqueued": 1, "drained": 1}
