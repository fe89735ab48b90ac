"""What every adapter does while a tool call waits for approval."""

import asyncio
from datetime import datetime, timedelta, timezone
from typing import Any
from unittest.mock import patch

import pytest

import midturn
from midturn.adapters import STOPPED

from .langgraph_rig import StateGraphRig
from .rig import CHAT, Rig
from .test_turns import refuse

pytestmark = pytest.mark.anyio


def answer_with(rig: Rig, *answers: list[str]) -> None:
    """At each request for approval, sends the next list of texts in one commit."""
    remaining = list(answers)

    async def send() -> None:
        await rig.queue.enqueue_all(midturn.Input(CHAT, text, command="detect") for text in remaining.pop(0))

    rig.hooks["approval"] = send


async def double_click(rig: Rig) -> None:
    await rig.queue.enqueue_all(midturn.Input(CHAT, "/approve", command="detect") for _ in range(2))


async def test_approve_runs_the_tool_and_messages_of_the_wait_follow_its_result(rig: Rig) -> None:
    answer_with(rig, ["#2", "/approve"])
    await rig.say("#1 {risky}")
    await rig.serve()
    assert await rig.summary() == ["user #1", "risky done", "user #2", "answer #1 #2"]
    assert [("risky" in line) for line in rig.notes("approvals")] == [True]


async def test_deny_tells_the_model_why_and_other_calls_still_run(rig: Rig) -> None:
    answer_with(rig, ["/Deny@my_bot too costly"])
    await rig.say("#1 {a risky}")
    await rig.serve()
    _, *results, answer = await rig.summary()
    assert (len(results), answer, set(rig.notes("tools"))) == (2, "answer #1", {"a"})
    # A bare `interrupt` returns only False.
    assert ("denied" if type(rig) is StateGraphRig else "too costly") in str(results)


async def test_a_double_click_does_not_approve_the_next_request(rig: Rig) -> None:
    answer_with(rig, ["/approve", "/approve"], ["/deny"])
    await rig.say("#1 {risky1} {risky2}")
    await rig.serve()
    assert (await rig.summary())[-1] == "answer #1"
    assert rig.notes("tools") == ["risky1"]


async def test_a_request_that_nobody_answers_is_denied(rig: Rig) -> None:
    rig.options["approval_timeout"] = 0
    await rig.say("#1 {risky}")
    await rig.serve()
    assert (await rig.summary())[-1] == "answer #1"
    assert rig.notes("tools") == []


async def test_stop_ends_the_wait_and_answers_the_call(rig: Rig) -> None:
    rig.hooks["approval"] = lambda: rig.queue.interrupt(CHAT)
    await rig.say("#1 {a risky}")
    await rig.serve()
    assert (await rig.summary())[-1] == STOPPED
    await rig.say("/approve")
    await rig.say("#2")
    await rig.serve()
    assert (await rig.summary())[-2:] == ["user #2", "answer #2"]
    assert "risky" not in rig.notes("tools")


async def test_clear_ends_the_wait(rig: Rig) -> None:
    answer_with(rig, ["/clear", "#2"])
    await rig.say("#1 {risky}")
    await rig.serve()
    assert await rig.summary() == ["user #2", "answer #2"]


async def test_a_spare_click_does_not_cost_a_failing_turn_its_retry(rig: Rig) -> None:
    rig.hooks.update({"approval": lambda: double_click(rig), "answering": refuse})
    await rig.say("#1 {risky}")
    with pytest.raises(ConnectionError):
        await rig.run_turn()
    rig.hooks.clear()
    await rig.queue.resume(CHAT)
    await rig.serve()
    assert await rig.summary() == ["user #1", "risky done", "answer #1"]


async def test_an_approved_call_that_failed_never_runs_after_a_denial(rig: Rig) -> None:
    answer_with(rig, ["/approve"], ["/deny"])
    rig.hooks["tool risky"] = refuse
    await rig.say("#1 {risky}")
    with pytest.raises(Exception, match="the model is down"):
        await rig.run_turn()
    del rig.hooks["tool risky"]
    await rig.queue.resume(CHAT)
    await rig.serve()
    assert (await rig.summary())[-1] == "answer #1"
    assert (len(rig.notes("approvals")), rig.notes("tools")) in [(1, ["risky"]), (2, [])]


@pytest.mark.parametrize("was_shown", [True, False])
async def test_a_turn_waits_on_and_asks_again_when_on_approval_raises(
    rig: Rig, was_shown: bool, caplog: pytest.LogCaptureFixture
) -> None:
    async def ask() -> None:
        if was_shown or len(rig.notes("approvals")) > 1:
            await rig.command("/approve")
        raise ConnectionError("the chat is down")

    rig.hooks["approval"] = ask
    await rig.say("#1 {risky}")
    await rig.serve()
    assert await rig.summary() == ["user #1", "risky done", "answer #1"]
    assert "the chat is down" in caplog.text


async def test_a_request_that_can_never_be_shown_is_denied_in_the_end(rig: Rig) -> None:
    rig.options["approval_timeout"] = 0.01
    rig.hooks["approval"] = refuse
    await rig.say("#1 {risky}")
    await rig.serve()
    assert ((await rig.summary())[-1], rig.notes("tools")) == ("answer #1", [])


async def test_a_decision_that_waits_at_a_restart_is_ignored_if_the_request_was_never_shown(rig: Rig) -> None:
    async def shut_down(turn: object, requests: object) -> None:
        server.stop()
        await asyncio.Event().wait()

    rig.options["on_approval"] = shut_down
    await rig.say("#1 {risky}")
    async with rig.handler() as handle:
        server = rig.queue.serve(handle, CHAT, grace=0)
        await server.run()
    await rig.say("/approve", enqueued_at=datetime.now(timezone.utc) + timedelta(seconds=1))
    rig.options = {"approval_timeout": 0}
    await rig.serve()
    assert (rig.notes("tools"), len(rig.notes("approvals"))) == ([], 1)


@pytest.mark.parametrize("is_about_the_request", [True, False])
async def test_a_decision_that_waits_at_a_restart_counts_if_it_followed_the_request(
    rig: Rig, is_about_the_request: bool
) -> None:
    async def shut_down_in_the_wait(turn: midturn.AsyncTurn, names: Any, timeout: Any) -> Any:
        if timeout:
            server.stop()
        return await wait_for_command(turn, names, timeout)

    start, wait_for_command = datetime.now(timezone.utc), midturn.AsyncTurn.wait_for_command
    await rig.say("#1 {risky}")
    async with rig.handler() as handle:
        server = rig.queue.serve(handle, CHAT, grace=0)
        with patch.object(midturn.AsyncTurn, "wait_for_command", shut_down_in_the_wait):
            await server.run()
    await rig.say("#2")
    await rig.say(
        "/approve", enqueued_at=datetime.now(timezone.utc) + timedelta(seconds=1) if is_about_the_request else start
    )
    rig.options["approval_timeout"] = 0
    await rig.serve()
    assert (await rig.summary())[-2:] == ["user #2", "answer #1 #2"]
    assert (rig.notes("tools"), len(rig.notes("approvals"))) == ((["risky"], 1) if is_about_the_request else ([], 2))
    assert len(rig.requests) == 2
