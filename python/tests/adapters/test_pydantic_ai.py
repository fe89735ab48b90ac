"""What is particular to Pydantic AI."""

import asyncio
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, CallDeferred, ModelRetry, ToolOutput
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelMessage, ModelResponse, SystemPromptPart, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo
from pydantic_ai_harness import GuardrailResult, InputGuardrail, OutputGuardrail

from midturn.adapters import STOPPED
from midturn.adapters._transcript import UNFINISHED

from .pydantic_ai_rig import PydanticAIRig
from .rig import CHAT
from .test_turns import refuse

pytestmark = pytest.mark.anyio


async def test_the_system_prompt_is_saved_once_and_usage_adds_up(tmp_path: Path) -> None:
    class PersonaRig(PydanticAIRig):
        def agent(self, **options: Any) -> Agent[Any, Any]:
            return super().agent(system_prompt="Be brief.")

    rig = PersonaRig(tmp_path)
    async with rig.queue, rig.open() as adapter:
        for text in ("#1 {a}", "#2"):
            await rig.say(text)
            await rig.serve()
        conversation = await adapter.store.load(CHAT)
    assert conversation and conversation.usage.requests == 3
    parts = [part for message in conversation.messages for part in message.parts]
    assert [part.content for part in parts if isinstance(part, SystemPromptPart)] == ["Be brief."]


async def test_trimming_changes_what_the_model_sees_and_not_what_is_stored(tmp_path: Path) -> None:
    class TrimmingRig(PydanticAIRig):
        def agent(self, **options: Any) -> Agent[Any, Any]:
            return super().agent(capabilities=[ProcessHistory(lambda history: history[2:] or history)])

    rig = TrimmingRig(tmp_path)
    async with rig.queue:
        await rig.say("#1")
        await rig.serve()
        await rig.say("#2")
        await rig.serve()
        assert await rig.summary() == ["user #1", "answer #1", "user #2", "answer #2"]
    assert [entry.text for entry in rig.requests[1]] == ["#2"]


async def test_a_structured_answer_is_not_asked_for_twice(tmp_path: Path) -> None:
    class Plan(BaseModel):
        name: str

    class PlanningRig(PydanticAIRig):
        async def respond(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
            self.note("calls", "call")
            return ModelResponse([ToolCallPart("plan", {"name": "Busan"})])

        def agent(self, **options: Any) -> Agent[Any, Any]:
            return super().agent(output_type=ToolOutput(Plan, name="plan"))

    rig = PlanningRig(tmp_path)
    rig.hooks["reply"] = refuse
    async with rig.queue:
        await rig.say("#1")
        with pytest.raises(ConnectionError):
            await rig.run_turn()
        rig.hooks.clear()
        await rig.say("#2")
        await rig.serve()
    assert (rig.notes("replies"), len(rig.notes("calls"))) == (['{"name":"Busan"}'] * 2, 2)
    assert STOPPED not in [entry.text for entry in await rig.transcript()]


async def test_an_answer_that_a_validator_refuses_is_never_the_reply(tmp_path: Path) -> None:
    class ValidatingRig(PydanticAIRig):
        async def respond(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
            return ModelResponse([TextPart("draft" if len(messages) == 1 else "final")])

        def agent(self, **options: Any) -> Agent[Any, Any]:
            async def validate(text: str) -> str:
                await self.step("validating")
                if text == "draft":
                    raise ModelRetry("again")
                return text.upper()

            agent = super().agent(output_type=str)
            agent.output_validator(validate)
            return agent

    rig = ValidatingRig(tmp_path)
    rig.hooks["validating"] = refuse
    async with rig.queue:
        await rig.say("#1")
        with pytest.raises(ConnectionError):
            await rig.run_turn()
        rig.hooks.clear()
        await rig.queue.resume(CHAT)
        await rig.serve()
    assert rig.notes("replies") == ["FINAL"]


async def test_stop_keeps_the_result_of_a_parallel_tool_that_had_finished(tmp_path: Path) -> None:
    async def on_stream(turn: object, event: Any) -> None:
        if event.event_kind == "function_tool_result":
            await rig.queue.interrupt(CHAT)

    rig = PydanticAIRig(tmp_path)
    rig.options["on_stream"] = on_stream
    rig.hooks["tool b"] = asyncio.Event().wait
    async with rig.queue:
        await rig.say("#1 {a b}")
        await rig.serve()
        assert await rig.summary() == ["user #1", "a done", UNFINISHED, STOPPED]


async def test_an_external_tool_gives_the_turn_up(tmp_path: Path) -> None:
    async def defer() -> None:
        raise CallDeferred

    rig = PydanticAIRig(tmp_path)
    rig.hooks["tool a"] = defer
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
        assert await rig.summary() == ["user #1", UNFINISHED, STOPPED]


def rig_with(folder: Path, **options: Any) -> PydanticAIRig:
    class CustomRig(PydanticAIRig):
        def agent(self, **more: Any) -> Agent[Any, Any]:
            return super().agent(**options)

    return CustomRig(folder)


def blocks(tag: str) -> Any:
    return lambda text: GuardrailResult.block("no") if tag in str(text) else GuardrailResult.allow()


async def try_again() -> None:
    raise ModelRetry("again")


@pytest.mark.parametrize(
    "options", [{"capabilities": [OutputGuardrail(guard=blocks("#1"))], "retries": 5}, {"retries": 1}]
)
async def test_a_guardrail_or_a_limit_on_retries_gives_the_turn_up(tmp_path: Path, options: dict[str, Any]) -> None:
    rig = rig_with(tmp_path, **options)
    rig.hooks["tool a"] = try_again
    async with rig.queue:
        for text in ("#1 {a} {a} {a}", "#2"):
            await rig.say(text)
            await rig.serve()
    assert rig.notes("replies") == ["answer #2"]


async def test_steering_does_not_get_past_an_input_guardrail(tmp_path: Path) -> None:
    rig = rig_with(tmp_path, capabilities=[InputGuardrail(guard=blocks("#2"))])
    rig.hooks["tool a"] = lambda: rig.say("#2")
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
    assert (rig.notes("replies"), "#2" in str(rig.requests)) == (["answer #1", "no"], False)


async def test_an_output_of_none_is_no_reply(tmp_path: Path) -> None:
    class SilentRig(PydanticAIRig):
        async def respond(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
            return ModelResponse([])

        def agent(self, **options: Any) -> Agent[Any, Any]:
            return super().agent(output_type=str | None)

    rig = SilentRig(tmp_path)
    async with rig.queue:
        await rig.say("#1")
        await rig.serve()
    assert rig.notes("replies") == []
