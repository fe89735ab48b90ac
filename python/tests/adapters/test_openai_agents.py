"""What is particular to the OpenAI Agents SDK."""

from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from agents import Agent, GuardrailFunctionOutput, RunConfig, SessionSettings, SQLiteSession, input_guardrail

from midturn.adapters import STOPPED
from midturn.adapters.openai_agents import PlainSession

from .openai_agents_rig import OpenAIAgentsRig
from .rig import CHAT
from .test_approvals import answer_with
from .test_turns import refuse

pytestmark = pytest.mark.anyio


async def test_guardrails_see_steering_and_give_the_turn_up(tmp_path: Path) -> None:
    @input_guardrail(run_in_parallel=False)
    def guard(context: object, agent: object, said: object) -> GuardrailFunctionOutput:
        return GuardrailFunctionOutput(None, tripwire_triggered="#2" in str(said))

    rig = OpenAIAgentsRig(tmp_path)
    rig.options["run_options"] = lambda turn: {"run_config": RunConfig(input_guardrails=[guard])}
    rig.hooks["tool a"] = lambda: rig.say("#2")
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
        assert await rig.summary() == ["user #1", "a done", "user #2", STOPPED]
    assert len(rig.requests) == 1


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
