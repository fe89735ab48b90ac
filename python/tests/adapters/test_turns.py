"""What every adapter does with a turn."""

import asyncio
from datetime import datetime, timedelta, timezone
from typing import Any

import pytest

import midturn
from midturn.adapters import STOPPED
from midturn.adapters._transcript import UNFINISHED

from .openai_agents_rig import OpenAIAgentsRig
from .rig import CHAT, PHOTO, Rig

pytestmark = pytest.mark.anyio


async def refuse() -> None:
    raise ConnectionError("the model is down")


async def state(rig: Rig, receipt: midturn.Receipt) -> str:
    record = await rig.queue.status(receipt.uuid)
    assert record
    return record.state


async def test_a_seed_is_one_message_with_its_markers_and_attachments(rig: Rig) -> None:
    now = datetime.now(timezone.utc)
    rig.options["language"] = "korean"
    await rig.say("#1 a < b", enqueued_at=now - timedelta(seconds=7))
    await rig.say("#2", enqueued_at=now, attachments=[rig.photo])
    await rig.serve()
    assert await rig.summary() == [f"user #1 #2 {PHOTO}", "answer #1 #2"]
    assert rig.requests[0][0].text == "#1 a < b\n\n[7초 뒤 추가 발화]\n#2"
    assert rig.notes("replies") == ["answer #1 #2"]


async def test_input_steers_at_the_next_boundary_or_else_seeds_the_next_turn(rig: Rig) -> None:
    rig.hooks["tool a"] = lambda: rig.say("#2")
    rig.hooks["tool b"] = lambda: rig.say("", attachments=[rig.photo], key="photo")
    rig.hooks["answering"] = lambda: rig.say("#3")
    await rig.say("#1 {a} {b}")
    await rig.serve()
    first = ["user #1", "a done", "user #2", "b done", f"user {PHOTO}", "answer #1 #2"]
    assert await rig.summary() == [*first, "user #3", "answer #3"]
    assert "<system-reminder" in rig.requests[1][-1].text
    assert rig.requests[2][-1].images == [PHOTO]


async def test_input_is_acked_before_the_model_gets_it(rig: Rig) -> None:
    claimed = []

    async def look() -> None:
        claimed.append([record async for record in rig.queue.records(CHAT, state="claimed")])

    rig.hooks.update({"tool a": lambda: rig.say("#2"), "calling": look, "answering": look})
    await rig.say("#1 {a}")
    await rig.serve()
    assert claimed == [[], []]


async def test_steering_may_be_large(rig: Rig) -> None:
    rig.hooks["tool a"] = lambda: rig.say("#2 " + "x" * 200_000, key="large")
    await rig.say("#1 {a}")
    await rig.serve()
    assert await rig.summary() == ["user #1", "a done", "user #2", "answer #1 #2"]


async def test_an_attachment_that_the_framework_cannot_take_is_kept_with_its_input(rig: Rig) -> None:
    rig.hooks["tool a"] = lambda: rig.say("#4", attachments=["a secret"])
    await rig.say("#1 {a}")
    await rig.say("#2", attachments=[{"file": "a secret"}])
    await rig.say("#3")
    await rig.serve()
    assert await rig.summary() == ["user #1 #3", "a done", "answer #1 #3"]
    dead = [record async for record in rig.queue.records(CHAT, state="dead")]
    assert [record.input.attachments for record in dead if record.input] == [[{"file": "a secret"}], ["a secret"]]
    assert all("attachment" in str(record.reason) and "secret" not in str(record.reason) for record in dead)


async def test_a_content_part_of_an_unknown_type_or_without_a_source_is_not_saved(rig: Rig) -> None:
    await rig.say("#1", attachments=[{"type": "photo", "file_id": "7"}])
    await rig.say("#2", attachments=[{key: value for key, value in rig.photo.items() if value != PHOTO}])
    await rig.say("#3")
    await rig.serve()
    assert await rig.summary() == ["user #3", "answer #3"]


@pytest.mark.parametrize("convert", [lambda value: value.url, open])
async def test_an_attachment_that_a_function_cannot_convert_takes_no_other_input_with_it(
    rig: Rig, convert: Any
) -> None:
    rig.options["attachment"] = convert
    bad = await rig.say("#1", attachments=["no such file"])
    await rig.say("#2")
    await rig.serve()
    assert (await rig.summary(), await state(rig, bad)) == (["user #2", "answer #2"], "dead")


async def test_the_callbacks_may_be_plain_functions(rig: Rig) -> None:
    heard: dict[str, list[Any]] = {"on_reply": [], "on_stream": [], "on_approval": []}
    rig.options = {name: lambda turn, value, values=values: values.append(value) for name, values in heard.items()}
    rig.options["approval_timeout"] = 0
    await rig.say("#1 {risky}")
    await rig.serve()
    assert (heard["on_reply"], len(heard["on_approval"])) == (["answer #1"], 1) and heard["on_stream"]


async def test_a_function_converts_attachments(rig: Rig) -> None:
    rig.options["attachment"] = {"photo-7": rig.photo}.__getitem__
    await rig.say("#1", attachments=["photo-7"])
    await rig.serve()
    assert await rig.summary() == [f"user #1 {PHOTO}", "answer #1"]


async def test_a_model_error_fails_the_turn_and_its_retry_goes_on_from_there(rig: Rig) -> None:
    rig.hooks.update({"tool a": lambda: rig.say("#2"), "answering": refuse})
    await rig.say("#1 {a}")
    with pytest.raises(ConnectionError):
        await rig.run_turn()
    rig.hooks.clear()
    await rig.say("#3")
    await rig.serve()
    assert await rig.summary() == ["user #1", "a done", "user #2", "answer #1 #2", "user #3", "answer #3"]
    assert rig.notes("tools") == ["a"]


@pytest.mark.parametrize("step", ["before save", "after save"])
async def test_steering_survives_an_error_of_the_store(rig: Rig, step: str) -> None:
    async def steer_and_break() -> None:
        await rig.say("#2")
        rig.hooks[step] = refuse

    rig.hooks["tool a"] = steer_and_break
    await rig.say("#1 {a}")
    with pytest.raises(ConnectionError):
        await rig.run_turn()
    rig.hooks.clear()
    await rig.queue.resume(CHAT)
    await rig.serve()
    assert await rig.summary() == ["user #1", "a done", "user #2", "answer #1 #2"]


async def test_a_reply_that_was_not_delivered_is_delivered_again_without_the_model(rig: Rig) -> None:
    rig.hooks["reply"] = refuse
    await rig.say("#1")
    with pytest.raises(ConnectionError):
        await rig.run_turn()
    rig.hooks.clear()
    await rig.queue.resume(CHAT)
    await rig.serve()
    assert (rig.notes("replies"), len(rig.requests)) == (["answer #1"], 1)


async def test_a_limit_gives_the_turn_up_and_is_not_retried(rig: Rig) -> None:
    rig.options["run_options"] = lambda turn: rig.small_limit
    events: list[str] = []
    rig.queue.add_listener(lambda event: events.append(event.name))
    await rig.say("#1 {a} {b} {c} {d} {e}")
    await rig.serve()
    await rig.say("#2")
    await rig.serve()
    assert (await rig.summary())[-3:] == [STOPPED, "user #2", "answer #2"]
    assert "given-up" in events
    assert "e" not in rig.notes("tools")


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_stop_in_a_tool_answers_every_call_and_keeps_waiting_input(rig: Rig, is_streamed: bool) -> None:
    async def stop_once_a_is_done() -> None:
        await a_is_done.wait()
        await rig.say("#2")
        await rig.stop()

    async def note_a() -> None:
        a_is_done.set()

    a_is_done = asyncio.Event()
    rig.hooks.update({"tool a done": note_a, "tool b": stop_once_a_is_done})
    if is_streamed:
        rig.options["on_stream"] = lambda turn, event: asyncio.sleep(0)
    await rig.say("#1 {a b} {c}")
    await rig.serve()
    summary = await rig.summary()
    assert summary[-3:] == [STOPPED, "user #2", "answer #2"]
    # The OpenAI Agents SDK saves calls only together with their results.
    assert (UNFINISHED in summary) != isinstance(rig, OpenAIAgentsRig)
    assert (rig.notes("tools"), rig.notes("replies")) == (["a"], ["answer #2"])


async def test_stop_while_the_model_answers_is_not_taken_up_by_the_next_turn(rig: Rig) -> None:
    rig.hooks["answering"] = rig.stop
    await rig.say("#1")
    await rig.serve()
    assert await rig.summary() == ["user #1", STOPPED]


async def test_the_next_turn_closes_one_that_was_given_up_even_if_it_must_try_twice(rig: Rig) -> None:
    rig.hooks["tool a"] = refuse
    await rig.say("#1 {a}")
    with pytest.raises(Exception, match="the model is down"):
        await rig.run_turn()
    await rig.queue.interrupt(CHAT)
    rig.hooks = {"before save": refuse}
    await rig.say("#2")
    with pytest.raises(ConnectionError):
        await rig.run_turn()
    rig.hooks.clear()
    await rig.queue.resume(CHAT)
    await rig.serve()
    assert (await rig.summary())[-3:] == [STOPPED, "user #2", "answer #2"]
    assert rig.notes("tools") == []


async def test_a_shutdown_suspends_the_turn_and_the_next_start_resumes_it(rig: Rig) -> None:
    async def shut_down() -> None:
        server.stop()
        await asyncio.Event().wait()

    rig.hooks["tool b"] = shut_down
    await rig.say("#1 {a} {b}")
    async with rig.handler() as handle:
        server = rig.queue.serve(handle, CHAT, grace=0)
        await server.run()
    rig.hooks.clear()
    await rig.serve()
    assert await rig.summary() == ["user #1", "a done", "b done", "answer #1"]
    assert rig.notes("tools") == ["a", "b"]


async def test_clear_keeps_its_place_and_forgets_what_came_before(rig: Rig) -> None:
    for text in ("#1", "/Clear@my_bot", "#2"):
        await rig.say(text)
    await rig.serve()
    assert await rig.summary() == ["user #2", "answer #2"]
    assert rig.notes("replies") == ["answer #1", "answer #2"]


async def test_clear_gets_through_to_a_chat_that_the_model_refuses(rig: Rig) -> None:
    rig.hooks["answering"] = refuse
    await rig.say("#1")
    with pytest.raises(ConnectionError):
        await rig.run_turn()
    await rig.say("/clear")
    await rig.run_turn()
    assert await rig.summary() == []


async def test_an_unknown_command_is_kept_and_a_stray_approval_does_nothing(rig: Rig) -> None:
    unknown, stray = await rig.say("/dance"), await rig.say("/approve")
    await rig.say("#1")
    await rig.serve()
    assert await rig.summary() == ["user #1", "answer #1"]
    assert (await state(rig, unknown), await state(rig, stray)) == ("dead", "acked")


async def test_a_stream_has_the_answer_and_is_steered_too(rig: Rig) -> None:
    events = []

    async def on_stream(turn: midturn.AsyncTurn, event: Any) -> None:
        events.append(repr(event))

    rig.options["on_stream"] = on_stream
    rig.hooks["tool a"] = lambda: rig.say("#2")
    await rig.say("#1 {a}")
    await rig.serve()
    assert await rig.summary() == ["user #1", "a done", "user #2", "answer #1 #2"]
    assert any("answer #1 #2" in event for event in events)
