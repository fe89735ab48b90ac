"""The GIL, the event loop and cancellation."""

import asyncio
import gc
import os
import random
import threading
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor

import pytest
from queue_support import PATIENCE, eventually, eventually_async, texts, write_lock

import midturn


def test_other_threads_run_while_one_waits_or_writes(file):
    with midturn.Queue(file, busy_timeout=PATIENCE) as queue, ThreadPoolExecutor() as pool:
        waiting = pool.submit(queue.claim, "a", timeout=PATIENCE)
        with write_lock(file):
            writing = pool.submit(queue.enqueue, "a", "hello")
            # A call that kept the GIL would keep this thread from releasing the lock, and so would time out.
            with pytest.raises(futures.TimeoutError):
                writing.result(0.2)
        assert [item.uuid for item in waiting.result()] == [writing.result().uuid]


def test_threads_with_predicates_and_listeners_share_a_queue(location):
    heard = []

    def work(name):
        got = []
        for number in range(30):
            queue.enqueue("shared", f"{name} {number}")
            queue.claim("shared", where=lambda item: False)
            with queue.claim("shared", where=lambda item: item.text.startswith(name)) as batch:
                got += texts(batch)
        return got == [f"{name} {number}" for number in range(30)]

    with midturn.Queue(location, listeners=[heard.append]) as queue, ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, "abcdef"))
    assert len(heard) == 6 * 30 * 2


def test_closing_ends_the_waits_of_other_threads(file):
    queue = midturn.Queue(file)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(queue.claim, "a", timeout=None), pool.submit(queue.next_turn, "a")]
        waits.append(pool.submit(list, queue.follow()))
        with pytest.raises(futures.TimeoutError):
            waits[0].result(0.1)
        queue.close()
        assert [type(wait.exception()) for wait in waits] == [midturn.ClosedError] * 3


def test_freeing_a_queue_does_not_wait_for_its_listener(file, clock):
    inside, leave = threading.Event(), threading.Event()
    queue = midturn.Queue(file, reap_every=0.001, clock=clock)
    queue.add_listener(lambda event: event.name == "expired" and (inside.set(), leave.wait()))
    queue.enqueue("a", "stale", ttl=1)
    # It expires only now, so that the reaper's thread announces that, and not this one.
    clock.advance(2)
    assert inside.wait(PATIENCE)
    del queue
    leave.set()
    eventually(lambda: not file.with_name("queue.db-wal").exists())


async def test_the_loop_runs_while_a_queue_opens_and_writes(file):
    with write_lock(file):
        queue = midturn.AsyncQueue(file, busy_timeout=PATIENCE)
        opening = asyncio.gather(*(queue.enqueue("a", "first") for _ in range(10)))
        assert (await asyncio.wait([opening], timeout=0.1))[1]
    await opening
    batch, turn = await queue.claim("a", limit=1), await queue.begin_turn("b")
    with write_lock(file):
        writing = asyncio.gather(batch.ack(), queue.enqueue("a", "second"), queue.claim("a"), queue.reap())
        del turn
        assert (await asyncio.wait([writing], timeout=0.1))[1]
    await writing
    await queue.close()


async def test_a_cancelled_block_releases_its_claim(location):
    inside = asyncio.Event()

    async def consume():
        async with queue.claim("a", timeout=None):
            inside.set()
            await asyncio.Event().wait()

    async with midturn.AsyncQueue(location) as queue:
        task = asyncio.create_task(consume())
        receipt = await queue.enqueue("a", "hello")
        await inside.wait()
        task.cancel()
        await asyncio.wait([task])
        record = await queue.status(receipt.uuid)
    assert (record.state, record.failures) == ("pending", 0)


async def test_a_generator_that_is_closed_gives_back_what_it_held(file):
    async def stream(turn):
        async with turn, turn.take_seed() as seed:
            yield seed

    async with midturn.AsyncQueue(file) as queue:
        generator = stream(turn := await queue.submit("a", "hello"))
        seed = await anext(generator)
        await generator.aclose()
        resumed = await queue.next_turn("a", timeout=0)
        assert (seed.is_settled, resumed.id, texts(resumed.take_seed())) == (True, turn.id, ["hello"])
        assert (await queue.stats()).contexts["a"].last_error is None


@pytest.mark.parametrize("call", ["claim", "next_turn"])
async def test_what_was_taken_for_a_task_that_is_cancelled_goes_back(file, call):
    with midturn.Queue(file) as observer:
        async with midturn.AsyncQueue(file) as queue:
            uuid = observer.enqueue("a", "hello").uuid
            # The call is stepped by hand, up to where the input is claimed and its task has not heard of that.
            taking = getattr(queue, call)("a")
            while observer.status(uuid).state == "pending":
                with write_lock(file):
                    woken = taking.send(None)
                await asyncio.wait([woken])
            # The traceback keeps the call's frames alive, as that of a cancelled task does.
            with pytest.raises(asyncio.CancelledError) as cancellation:
                taking.throw(asyncio.CancelledError())
            await eventually_async(lambda: observer.status(uuid).state == "pending")
            assert (observer.status(uuid).failures, observer.stats().contexts["a"].last_error) == (0, None)
            del cancellation


async def test_a_storm_of_cancellations_loses_and_strands_nothing(location):
    chance, saved, tasks = random.Random(1), set(), []

    async def consume():
        async with queue.claim(prefix="chat/", limit=2, timeout=None) as batch:
            await asyncio.sleep(0)
            saved.update(item.uuid for item in batch)

    async with midturn.AsyncQueue(location) as queue:
        receipts = await queue.enqueue_all(midturn.Input(f"chat/{n % 7}", str(n)) for n in range(200))
        for _ in range(400):
            tasks.append(asyncio.create_task(consume()))
            await asyncio.sleep(chance.choice([0, 0, 0.001]))
            chance.choice(tasks[-3:]).cancel()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() or task.exception() is None for task in tasks)

        while (await queue.stats()).states["acked"] < 200:
            async with queue.claim(prefix="chat/", timeout=0.01) as batch:
                saved.update(item.uuid for item in batch)
        assert saved == {receipt.uuid for receipt in receipts}
        assert {record.failures for record in await queue.history(limit=200)} == {0}


def test_one_queue_serves_many_loops_and_leaks_nothing(file):
    queue = midturn.AsyncQueue(file, reap_every=None)

    def descriptors():
        gc.collect()
        return len(os.listdir("/dev/fd"))

    asyncio.run(queue.enqueue("a", "first"))
    before = descriptors()
    for _ in range(100):
        asyncio.run(queue.enqueue("a", "hello"))
    assert descriptors() < before + 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: asyncio.run(queue.size()), range(8))) == [101] * 8


def test_a_loop_that_cannot_watch_a_socket_is_woken_too(file):
    class Loop(asyncio.SelectorEventLoop):
        def add_reader(self, *arguments):
            raise NotImplementedError

    async def work():
        async with midturn.AsyncQueue(file) as queue:
            await queue.enqueue("a", "hello")
            return await queue.size()

    loop = Loop()
    assert loop.run_until_complete(work()) == 1
    for task in asyncio.all_tasks(loop):
        task.cancel()
        loop.run_until_complete(asyncio.wait([task]))
    loop.close()
