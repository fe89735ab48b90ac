"""What is particular to the OpenAI Agents SDK."""

import asyncio
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from agents import Agent, GuardrailFunctionOutput, RunConfig, SessionSettings, SQLiteSession, input_guardrail
from agents.extensions.memory import AsyncSQLiteSession
from agents.testing import ModelCall, function_call

from midturn.adapters import STOPPED
from midturn.adapters.openai_agents import OpenAIAgentsAdapter, PlainSession

from .openai_agents_rig import OpenAIAgentsRig
from .rig import CHAT
from .test_approvals import answer_with
from .test_turns import refuse

pytestmark = pytest.mark.anyio


def guard_against(rig: OpenAIAgentsRig, tag: str, *, reads: slice, is_parallel: bool = False) -> None:
    @input_guardrail(run_in_parallel=is_parallel)
    async def guard(context: object, agent: object, said: Any) -> GuardrailFunctionOutput:
        await rig.step("guard")
        return GuardrailFunctionOutput(None, tripwire_triggered=tag in str(said[reads]))

    rig.options["run_options"] = lambda turn: {"run_config": RunConfig(input_guardrails=[guard])}


ALL_OR_LAST = pytest.mark.parametrize("reads", [slice(None), slice(-1, None)], ids=["all", "last"])


@ALL_OR_LAST
@pytest.mark.parametrize("is_parallel", [False, True])
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("refused", ["#1", "#2"], ids=["seed", "steering"])
async def test_what_a_guardrail_refuses_is_hidden_from_the_next_turn(
    tmp_path: Path, reads: slice, is_parallel: bool, is_streamed: bool, refused: str
) -> None:
    rig = OpenAIAgentsRig(tmp_path)
    guard_against(rig, refused, reads=reads, is_parallel=is_parallel)
    if is_streamed:
        rig.options["on_stream"] = lambda turn, event: asyncio.sleep(0)
    rig.hooks["tool a"] = lambda: rig.say("#2", attachments=[rig.photo])
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
        await rig.say("#3")
        await rig.serve()
        before = [] if refused == "#1" else ["user #1", "a done"]
        assert await rig.summary() == [*before, "user", STOPPED, "user #3", "answer #3"]
    assert refused not in str(rig.requests[-1]) and rig.notes("replies") == ["answer #3"]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("text", ["#1", "#1 {a}"])
async def test_a_refusal_that_comes_after_the_models_response_hides_the_message_too(
    tmp_path: Path, is_streamed: bool, text: str
) -> None:
    async def respond() -> None:
        has_responded.set()

    async def wait_for_the_model() -> None:
        await has_responded.wait()
        # A read of the store gives the run the chance to save its response.
        await rig.transcript()

    rig, has_responded = OpenAIAgentsRig(tmp_path), asyncio.Event()
    guard_against(rig, "#1", reads=slice(None), is_parallel=True)
    if is_streamed:
        rig.options["on_stream"] = lambda turn, event: asyncio.sleep(0)
    rig.hooks.update({"guard": wait_for_the_model, "answering": respond, "calling": respond})
    async with rig.queue:
        for said in (text, "#2"):
            await rig.say(said)
            await rig.serve()
        assert await rig.summary() == ["user", STOPPED, "user #2", "answer #2"]


@ALL_OR_LAST
async def test_stop_does_not_get_a_message_past_the_guardrails(tmp_path: Path, reads: slice) -> None:
    rig = OpenAIAgentsRig(tmp_path)
    guard_against(rig, "#1", reads=reads)
    rig.hooks["guard"] = rig.stop
    async with rig.queue:
        await rig.say("#1")
        await rig.serve()
        rig.hooks.clear()
        await rig.say("#2")
        await rig.serve()
    assert "#1" not in str(rig.requests) and rig.notes("replies") == ["answer #2"]


@pytest.mark.parametrize("session_class", [SQLiteSession, AsyncSQLiteSession])
async def test_a_session_is_made_off_the_event_loop_and_closed_however_the_turn_ends(
    tmp_path: Path, session_class: Any
) -> None:
    def make(context: str) -> Any:
        threads.append(threading.current_thread())
        sessions.append(session_class(context, tmp_path / "agent.db"))
        return sessions[-1]

    rig = OpenAIAgentsRig(tmp_path)
    threads: list[threading.Thread] = []
    sessions: list[Any] = []
    rig.hooks["tool a"] = refuse
    async with rig.queue:
        for text in ("#1", "/clear", "#2 {a}"):
            await rig.say(text)
        await rig.queue.serve(OpenAIAgentsAdapter(rig.agent(), make), CHAT, until_idle=True).run()
    assert len(sessions) >= 3 and threading.current_thread() not in threads
    for session in sessions:
        with pytest.raises(RuntimeError, match="closed"):
            await session.get_items()


async def test_a_session_is_closed_if_the_turn_is_cancelled_while_it_is_made(tmp_path: Path) -> None:
    def make(context: str) -> SQLiteSession:
        loop.call_soon_threadsafe(lambda: (task.cancel(), is_cancelled.set()))
        is_cancelled.wait(10)
        return session

    rig, loop, is_cancelled = OpenAIAgentsRig(tmp_path), asyncio.get_running_loop(), threading.Event()
    session = rig.session()
    async with rig.queue:
        await rig.say("#1")
        turn = await rig.queue.next_turn(CHAT)
        assert turn
        task = asyncio.create_task(OpenAIAgentsAdapter(rig.agent(), make)(turn))
        await asyncio.wait([task])
        await turn.suspend()
    with pytest.raises(RuntimeError, match="closed"):
        await session.get_items()


async def test_input_that_a_session_does_not_keep_is_dead_and_keeps_its_text(tmp_path: Path) -> None:
    class Lossy(SQLiteSession):
        async def add_items(self, items: Any) -> None:
            await super().add_items([item for item in items if "midturn" not in item])

    class LossyRig(OpenAIAgentsRig):
        def session(self) -> SQLiteSession:
            return Lossy(CHAT, self.folder / "agent.db")

    rig = LossyRig(tmp_path)
    async with rig.queue:
        await rig.say("#1")
        await rig.serve()
        [dead] = [record async for record in rig.queue.records(CHAT, state="dead")]
    assert dead.input and dead.input.text == "#1" and "did not keep" in str(dead.reason)


async def test_the_callers_filter_and_context_last_through_an_approval(tmp_path: Path) -> None:
    def note(call: Any) -> Any:
        seen.append(call.context)
        return call.model_data

    rig, context = OpenAIAgentsRig(tmp_path), object()
    seen: list[object] = []
    rig.options["run_options"] = lambda turn: {"context": context, "run_config": {"call_model_input_filter": note}}
    answer_with(rig, ["/approve"], ["/approve"])
    async with rig.queue:
        await rig.say("#1 {risky1} {risky2}")
        await rig.serve()
        assert await rig.summary() == ["user #1", "risky1 done", "risky2 done", "answer #1"]
    assert seen == [context] * 3


async def test_a_run_that_ends_in_a_tool_is_not_run_twice(tmp_path: Path) -> None:
    class DirectRig(OpenAIAgentsRig):
        def agent(self, **options: Any) -> Agent[Any]:
            return super().agent(tool_use_behavior="stop_on_first_tool")

    rig = DirectRig(tmp_path)
    rig.hooks["reply"] = refuse
    async with rig.queue:
        await rig.say("#1 {a}")
        with pytest.raises(ConnectionError):
            await rig.run_turn()
        rig.hooks.clear()
        await rig.queue.resume(CHAT)
        await rig.serve()
    assert (rig.notes("replies"), len(rig.requests)) == (["a done"], 1)
    with closing(rig.session()) as session:
        popped = [await PlainSession(session).pop_item() for _ in range(4)]
    assert popped[0]["output"] == "a done" and popped[2:] == [{"role": "user", "content": "#1 {a}"}, None]


async def test_a_limit_on_the_session_does_not_hide_whose_turn_was_cut(tmp_path: Path) -> None:
    class ForgetfulRig(OpenAIAgentsRig):
        def session(self) -> SQLiteSession:
            return SQLiteSession(CHAT, self.folder / "agent.db", session_settings=SessionSettings(limit=1))

    rig = ForgetfulRig(tmp_path)
    rig.hooks["reply"] = refuse
    async with rig.queue:
        await rig.say("#1")
        with pytest.raises(ConnectionError):
            await rig.run_turn()
        rig.hooks.clear()
        await rig.queue.resume(CHAT)
        await rig.serve()
    assert rig.notes("replies") == ["answer #1"]


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_a_sub_agent_does_not_take_the_persons_input(tmp_path: Path, is_streamed: bool) -> None:
    class DelegatingRig(OpenAIAgentsRig):
        def agent(self, **options: Any) -> Agent[Any]:
            helper = super().agent().as_tool("helper", "Helps.")
            agent = super().agent()
            agent.tools.append(helper)
            return agent

        async def respond(self, call: ModelCall) -> Any:
            if len(self.requests) != 1:
                return await super().respond(call)
            self.requests.append([])
            await self.say("#2")
            return [function_call("helper", {"input": "{b}"}, call_id="delegation")]

    rig = DelegatingRig(tmp_path)
    if is_streamed:
        rig.options["on_stream"] = lambda turn, event: None
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
        assert await rig.summary() == ["user #1", "a done", "answer", "user #2", "answer #1 #2"]


async def test_a_paused_run_that_no_longer_fits_the_agent_is_closed(tmp_path: Path) -> None:
    class RenamedRig(OpenAIAgentsRig):
        name = "agent"

        def agent(self, **options: Any) -> Agent[Any]:
            return super().agent().clone(name=self.name)

    async def deploy() -> None:
        server.stop()
        await asyncio.Event().wait()

    rig = RenamedRig(tmp_path)
    rig.hooks["approval"] = deploy
    async with rig.queue:
        await rig.say("#1 {risky}")
        async with rig.handler() as handle:
            server = rig.queue.serve(handle, CHAT, grace=0)
            await server.run()
        rig.name = "assistant"
        await rig.say("#2")
        await rig.serve()
        assert (await rig.summary())[-3:] == [STOPPED, "user #2", "answer #2"]
