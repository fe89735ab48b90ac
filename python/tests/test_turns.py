"""Turns that a caller runs by hand."""

import asyncio
from datetime import timedelta

import pytest
from queue_support import PATIENCE, texts

import midturn
from midturn import Input, prompt


def test_a_turn_is_seeded_steered_and_followed(queue, clock):
    turn = queue.submit("a", "first")
    assert (turn.context, turn.is_resumed, turn.is_command, turn.owed_since) == ("a", False, False, clock.now())
    turn.take_seed().ack()
    receipt = queue.submit("a", "steer")
    assert (receipt.is_turn_running, receipt.turn, receipt.wait_reason) == (True, turn.id, "running")
    queue.enqueue_all([Input("a", "report", source="helper"), Input("a", "afterwards", mode="follow-up")])
    with turn.steer(lambda item: item.source) as reports, turn.steer() as rest:
        assert (texts(reports), texts(rest)) == (["report"], ["steer"])
    with pytest.raises(midturn.ContextBusyError):
        queue.submit("a", "refused", reject_if_busy=True)

    following = turn.finish()
    with following.take_seed() as seed:
        assert texts(seed) == ["afterwards"]
    assert following.finish() is None
    with pytest.raises(midturn.TurnLostError):
        turn.steer()


def test_the_signal_tells_of_urgent_input_and_of_stop(queue):
    turn = queue.begin_turn("a")
    assert queue.begin_turn("a") is None
    assert (turn.check_signal(), turn.wait_for_signal(0), turn.wait_for_stop(0.01)) == (None, None, False)
    queue.enqueue("a", "now!", priority="now")
    assert (turn.wait_for_signal(PATIENCE), turn.wait_for_signal(0), turn.check_signal()) == ("urgent", None, "urgent")
    assert not queue.interrupt("a", turn="0" * 16)
    assert queue.interrupt("a", turn=turn.id, waiting="discard")
    assert (turn.wait_for_stop(PATIENCE), turn.check_signal(), queue.size()) == (True, "stopped", 0)


async def test_stop_cuts_work_short_and_starts_no_more(file):
    steps = []

    async def work():
        try:
            steps.append("began")
            await queue.interrupt("a")
            await asyncio.Event().wait()
        finally:
            steps.append("ended")

    async with midturn.AsyncQueue(file) as queue, await queue.begin_turn("a") as turn:
        assert await turn.unless_stopped(asyncio.sleep(0, 7)) == 7
        assert await turn.unless_stopped(asyncio.sleep(0)) is None
        assert await turn.unless_stopped(asyncio.gather(asyncio.sleep(0, 1), asyncio.sleep(0, 2))) == [1, 2]
        for _ in range(2):
            with pytest.raises(midturn.StoppedError, match=turn.id):
                await turn.unless_stopped(work())
        with pytest.raises(midturn.StoppedError):
            await turn.unless_stopped(task := asyncio.create_task(asyncio.Event().wait()))
        assert task.cancelled()
        assert steps == ["began", "ended"]


async def test_serve_finishes_a_turn_whose_handler_lets_its_stop_out(file, caplog):
    async def handle(turn):
        await turn.take_seed().ack()
        await queue.interrupt("a")
        await turn.unless_stopped(asyncio.Event().wait())

    async with midturn.AsyncQueue(file) as queue:
        await queue.enqueue("a", "hello")
        await queue.serve(handle, "a", until_idle=True).run()
        names = [event.name async for event in queue.follow(after="start", timeout=0)]
    assert (names[-2:], caplog.records) == (["stopped", "finished"], [])


def test_a_turn_waits_for_a_command(queue):
    turn = queue.begin_turn("a")
    assert not turn.wait_for_command(["/approve", "/deny"], 0.01)
    queue.enqueue("a", "/deny too risky", command="detect")
    with turn.wait_for_command(["/approve", "/deny"]) as answer:
        assert [(item.is_command, item.command_name) for item in answer] == [(True, "deny")]


@pytest.mark.parametrize(
    ("error", "events"), [(None, "finished"), (ValueError("bad"), "failed"), (KeyboardInterrupt(), "suspended")]
)
def test_a_block_ends_its_turn_by_how_it_ends(queue, error, events):
    queue.enqueue("a", "hello")
    try:
        with queue.next_turn(prefix="a") as turn:
            turn.take_seed().ack()
            queue.enqueue("a", "for the next turn")
            if error:
                raise error
    except (ValueError, KeyboardInterrupt) as raised:
        assert raised is error
    assert [event.name for event in queue.follow(after="start", timeout=0) if event.turn] == ["begun", events]


def test_a_suspended_turn_is_resumed_after_its_delay(queue, clock):
    turn = queue.submit("a", "hello")
    turn.suspend(timedelta(minutes=1))
    assert queue.next_turn("a", timeout=0) is None
    clock.advance(60)
    resumed = queue.next_turn("a", timeout=0)
    assert (resumed.is_resumed, resumed.id) == (True, turn.id)
    resumed.abandon("hopeless")
    assert [record.input.text for record in queue.records(state="dead")] == ["hello"]


def test_one_commit_acks_reports_and_finishes(queue):
    with queue.submit("helper", "look it up") as turn, turn.transaction() as commit:
        commit.ack(turn.take_seed()).enqueue("main", "found", source="helper").finish()
    assert (texts(queue.snapshot()), list(queue.stats().contexts)) == (["found"], ["main"])
    with pytest.raises(midturn.TurnLostError):
        turn.transaction().enqueue("main", "twice").commit()
    with pytest.raises(midturn.InvalidError, match="turn"):
        queue.transaction().finish()


def test_options_shape_the_seed(open_queue, file, clock):
    options = midturn.TurnOptions(leftovers="sequential", seed_up_to="later", debounce=(2, timedelta(seconds=9)))
    queue = open_queue(file, turns=options, clock=clock)
    queue.enqueue_all(Input("a", text, priority="later") for text in "12")
    assert queue.next_turn("a", timeout=0) is None
    clock.advance(2)
    turn = queue.next_turn("a", timeout=0)
    assert texts(turn.take_seed()) == ["1"]


def test_inputs_become_messages(clock):
    first = Input("a", "Vec<u8> && more", enqueued_at=clock.now(), attachments=[{"image": 1}])
    second = Input("a", "second", enqueued_at=clock.now() + timedelta(seconds=7), attachments=["two"])
    uuids, attachments = [first.uuid, second.uuid], [{"image": 1}, "two"]
    merged = prompt.Merged("Vec<u8> && more\n\n[7 seconds later]\nsecond", uuids, attachments)
    assert prompt.merge([first, second]) == merged
    assert prompt.marker(7, "korean") == "[7초 뒤 추가 발화]"
    assert prompt.marker(7, "korean") in prompt.merge([first, second], language="korean").text
    assert prompt.marker(7, "korean") in prompt.guidance("korean")
    assert "\n+7\n" in prompt.merge([first, second], marker="+{}".format).text
    with pytest.raises(TypeError, match="marker"):
        prompt.merge([first, second], marker=lambda seconds: seconds)

    steering = prompt.reminders([first, second])
    assert (steering.uuids, steering.attachments) == (uuids, attachments)
    assert prompt.reminder(first) in steering.text
    assert prompt.reminder(first, key="mine") == '<system-reminder key="mine">\nVec<u8> && more\n</system-reminder>'
