"""`serve`, on threads and on tasks."""

import asyncio
import contextvars
import threading

import pytest
from queue_support import PATIENCE, eventually, eventually_async, texts

import midturn
from midturn import Input


def endings(location):
    """How each turn has ended so far."""
    with midturn.Queue(location) as queue:
        return [event.name for event in queue.follow(after="start", timeout=0) if event.turn and event.name != "begun"]


def test_threads_run_turns_side_by_side(location):
    together, answered, tenant = threading.Barrier(4, timeout=PATIENCE), [], contextvars.ContextVar("tenant")

    def answer(turn):
        with turn.take_seed() as seed:
            together.wait()
            answered.append((turn.context, texts(seed), tenant.get()))

    tenant.set("t")
    with midturn.Queue(location) as queue:
        queue.enqueue_all(Input(context, "hi") for context in ["other", *(f"chat/{n}" for n in range(4))])
        queue.serve(answer, prefix="chat/", concurrency=4, until_idle=True).run()
        assert sorted(answered) == [(f"chat/{n}", ["hi"], "t") for n in range(4)]
        assert list(queue.stats().contexts) == ["other"]


async def test_tasks_run_turns_up_to_the_concurrency(location):
    running, most, full = set(), [], asyncio.Event()

    async def answer(turn):
        running.add(turn.context)
        most.append(len(running))
        if len(running) == 3:
            full.set()
        await full.wait()
        await turn.take_seed().ack()
        running.remove(turn.context)

    async with midturn.AsyncQueue(location) as queue:
        await queue.enqueue_all(Input(f"chat/{n}", "hi") for n in range(20))
        await queue.serve(answer, prefix="chat/", concurrency=3, until_idle=True).run()
    assert (len(most), max(most), endings(location)) == (20, 3, ["finished"] * 20)


@pytest.mark.parametrize("error", [ValueError("no model"), SystemExit("no model")])
def test_an_exception_fails_its_turn_and_is_logged(file, clock, caplog, error):
    def answer(turn):
        raise error

    with midturn.Queue(file, clock=clock) as queue:
        queue.enqueue("a", "hi")
        queue.serve(answer, "a", until_idle=True).run()
        line = queue.stats().contexts["a"]
    assert (line.pending, line.wait_reason, line.last_error) == (1, "backing-off", f"{type(error).__name__}: no model")
    assert [record.exc_info and record.exc_info[1] for record in caplog.records] == [error]


@pytest.mark.parametrize("error", [ValueError("no model"), asyncio.CancelledError(), BaseException("a panic")])
async def test_an_async_handler_that_raises_fails_its_turn(file, clock, error):
    async def answer(turn):
        raise error

    async with midturn.AsyncQueue(file, clock=clock) as queue:
        await queue.enqueue("a", "hi")
        await queue.serve(answer, "a", until_idle=True).run()
    assert endings(file) == ["failed"]


def test_a_thread_that_outlasts_the_grace_is_suspended(file):
    turns, release = [], threading.Event()
    with midturn.Queue(file) as queue:
        with queue.serve(lambda turn: (turns.append(turn), release.wait()), "a", grace=0):
            queue.enqueue("a", "hi")
            eventually(lambda: turns)
        with pytest.raises(midturn.TurnLostError):
            turns[0].steer()
        release.set()
    assert endings(file) == ["suspended"]


async def test_a_task_may_finish_within_the_grace(file):
    began, release = asyncio.Event(), asyncio.Event()

    async def answer(turn):
        began.set()
        await release.wait()
        await turn.take_seed().ack()

    async with midturn.AsyncQueue(file) as queue, queue.serve(answer, "a", grace=PATIENCE):
        await queue.enqueue("a", "hi")
        await began.wait()
        asyncio.get_running_loop().call_later(0.05, release.set)
    assert endings(file) == ["finished"]


async def test_a_task_that_outlasts_the_grace_ends_before_its_turn_is_free(location):
    began, held_during_clean_up = asyncio.Event(), []

    async def answer(turn):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            held_during_clean_up.append((await queue.context_stats("a")).wait_reason)

    async with midturn.AsyncQueue(location) as queue, queue.serve(answer, "a", grace=0):
        await queue.enqueue("a", "hi")
        await began.wait()
    assert (held_during_clean_up, endings(location)) == (["running"], ["suspended"])


@pytest.mark.parametrize(("grace", "cancellations"), [(0, 1), (1e9, 2)])
async def test_cancelling_a_server_suspends_its_turns(location, grace, cancellations):
    began, cleaned_up = asyncio.Event(), []

    async def answer(turn):
        try:
            async with turn.take_seed():
                began.set()
                await asyncio.Event().wait()
        finally:
            cleaned_up.append(turn.context)

    async with midturn.AsyncQueue(location) as queue:
        receipt = await queue.enqueue("a", "hi")
        serving = asyncio.create_task(queue.serve(answer, "a", grace=grace).run())
        await began.wait()
        for _ in range(cancellations):
            serving.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([serving])
        record = await queue.status(receipt.uuid)
    assert (serving.cancelled(), cleaned_up, record.state, record.failures) == (True, ["a"], "pending", 0)
    assert endings(location) == ["suspended"]
    assert not [task for task in asyncio.all_tasks() if task.get_name().startswith("midturn")]


async def test_closing_the_queue_ends_its_server(file):
    queue = midturn.AsyncQueue(file)
    async with queue.serve(asyncio.sleep, "a") as server:
        await queue.close()
        await server.wait()
    with pytest.raises(midturn.ClosedError):
        await queue.serve(asyncio.sleep, "a").run()


async def test_an_error_that_ends_serving_is_logged_and_raised(file, caplog):
    async with midturn.AsyncQueue(file) as queue:
        with pytest.raises(midturn.FileMovedError):
            async with queue.serve(asyncio.sleep, "a"):
                file.unlink()
                await eventually_async(lambda: "serving has ended" in caplog.text)


def test_a_server_refuses_what_could_never_work(file):
    with midturn.Queue(file) as queue:
        with pytest.raises(TypeError, match="async"):
            queue.serve(asyncio.sleep, "a")
        with pytest.raises(midturn.InvalidError, match="concurrency"):
            queue.serve(print, "a", concurrency=0).run()
