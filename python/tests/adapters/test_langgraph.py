"""What is particular to LangGraph."""

import asyncio
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    ToolCallLimitMiddleware,
    before_model,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.types import interrupt
from typing_extensions import TypedDict

import midturn
from midturn.adapters import STOPPED
from midturn.adapters._transcript import UNFINISHED
from midturn.adapters.langchain import SteeringMiddleware
from midturn.adapters.langgraph import LangGraphAdapter

from .langgraph_rig import CreateAgentRig, ScriptedModel, StateGraphRig
from .rig import CHAT, Rig
from .test_approvals import answer_with, double_click
from .test_kills import kills, steer_once

pytestmark = pytest.mark.anyio


class SummarisingRig(CreateAgentRig):
    def middleware(self) -> list[Any]:
        @before_model
        async def summarise(state: Any, runtime: Any) -> dict[str, Any] | None:
            """Replaces the history, steering and uuids included, with one message."""
            if len(state["messages"]) == 1:
                return None
            said = " ".join(message.text for message in state["messages"] if isinstance(message, HumanMessage))
            return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage(said.replace("{b}", ""))]}

        return [SteeringMiddleware(), summarise]


async def test_trimming_that_drops_the_uuids_repeats_no_input_after_a_kill(tmp_path: Path) -> None:
    async for rig in kills(SummarisingRig, tmp_path, steer_once, "#1 {b}"):
        steer_once(rig)
        await rig.serve()
        assert await rig.summary() == ["user #1 #2", "answer #1 #2"]


async def test_stop_keeps_the_result_of_a_parallel_tool_that_had_finished(tmp_path: Path) -> None:
    async def note_write() -> None:
        if "tool a done" in rig.steps:
            is_saved.set()

    async def stop_once_a_is_saved() -> None:
        await is_saved.wait()
        await rig.stop()

    async def start_a() -> None:
        rig.hooks["after writes"] = note_write

    rig, is_saved = CreateAgentRig(tmp_path), asyncio.Event()
    rig.hooks.update({"tool a": start_a, "tool b": stop_once_a_is_saved})
    async with rig.queue:
        await rig.say("#1 {a b}")
        await rig.serve()
        assert await rig.summary() == ["user #1", "a done", UNFINISHED, STOPPED]


async def test_approvals_for_each_call(tmp_path: Path) -> None:
    class PerCallRig(CreateAgentRig):
        def middleware(self) -> list[Any]:
            return [HumanInTheLoopMiddleware({"risky": True}, interrupt_mode="per_call")]

    rig = PerCallRig(tmp_path)
    answer_with(rig, ["/approve"], ["/deny"])
    async with rig.queue:
        await rig.say("#1 {risky1 risky2} {risky3}")
        await rig.serve()
        assert (await rig.summary())[-1] == "answer #1"
        assert sorted(rig.notes("tools")) == ["risky1", "risky2"]


async def test_a_sub_agent_does_not_take_the_persons_input(tmp_path: Path) -> None:
    async def delegate() -> None:
        await rig.say("#2")
        model, tools = ScriptedModel(script=rig.model), rig.tools(interrupts=False)
        await create_agent(model, tools, middleware=[SteeringMiddleware()]).ainvoke({"messages": [HumanMessage("{b}")]})

    rig = CreateAgentRig(tmp_path)
    rig.hooks["tool a"] = delegate
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
        assert await rig.summary() == ["user #1", "a done", "user #2", "answer #1 #2"]


@pytest.mark.parametrize(
    "guard",
    [
        ModelCallLimitMiddleware(run_limit=2, exit_behavior="error"),
        ToolCallLimitMiddleware(run_limit=1, exit_behavior="error"),
        PIIMiddleware("email", strategy="block"),
    ],
)
async def test_a_middlewares_limit_or_refusal_gives_the_turn_up(tmp_path: Path, guard: Any) -> None:
    class GuardedRig(CreateAgentRig):
        def middleware(self) -> list[Any]:
            return [guard]

    rig = GuardedRig(tmp_path)
    async with rig.queue:
        for text in ("#1 {a} {b} {c} for kim@example.com", "#2"):
            await rig.say(text)
            await rig.serve()
        assert (await rig.summary())[-3:] == [STOPPED, "user #2", "answer #2"]


async def test_a_block_withholds_only_the_message_that_it_is_about(tmp_path: Path) -> None:
    class GuardedRig(CreateAgentRig):
        def middleware(self) -> list[Any]:
            return [PIIMiddleware("email", strategy="block")]

    rig = GuardedRig(tmp_path)
    rig.options["attachment"] = lambda text: {"type": "text-plain", "text": text}
    rig.tool = lambda name: asyncio.sleep(0, "kim@example.com")
    async with rig.queue:
        for text, attachments in [("#1 {a}", []), ("#2", ["kim@example.com"]), ("#3", [])]:
            await rig.say(text, attachments=attachments)
            await rig.serve()
        assert await rig.summary() == [
            "user #1",
            "kim@example.com",
            "answer #1",
            "user",
            STOPPED,
            "user #3",
            "answer #3",
        ]


async def test_a_first_node_that_keeps_its_own_state_answers_every_turn(tmp_path: Path) -> None:
    class NestedRig(StateGraphRig):
        def graph(self, saver: Any) -> Any:
            inner = self.builder().compile(checkpointer=True)
            return StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile(saver)

    rig = NestedRig(tmp_path)
    async with rig.queue:
        for text in ("#1", "#2"):
            await rig.say(text)
            await rig.serve()
    assert rig.notes("replies") == ["answer #1", "answer #2"]


@pytest.mark.parametrize("step", ["tool a", "approval"])
async def test_stop_closes_the_calls_of_a_subgraph_that_keeps_its_own_state(tmp_path: Path, step: str) -> None:
    class NestedRig(CreateAgentRig):
        def graph(self, saver: Any) -> Any:
            inner = super().graph(True)
            return StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile(saver)

    rig = NestedRig(tmp_path)
    rig.hooks[step] = rig.stop if step == "tool a" else lambda: rig.queue.interrupt(CHAT)
    async with rig.queue:
        for text in ("#1 {a} {risky}", "#2"):
            await rig.say(text)
            await rig.serve()
    assert rig.notes("replies") == ["answer #2"]


async def test_a_denial_that_the_middleware_does_not_allow_gives_the_turn_up(tmp_path: Path) -> None:
    class InsistentRig(CreateAgentRig):
        def middleware(self) -> list[Any]:
            return [HumanInTheLoopMiddleware({"risky": {"allowed_decisions": ["approve", "edit"]}})]

    rig = InsistentRig(tmp_path)
    answer_with(rig, ["/deny", "#2"])
    async with rig.queue:
        await rig.say("#1 {risky}")
        await rig.serve()
        assert await rig.summary() == ["user #1", UNFINISHED, STOPPED, "user #2", "answer #2"]


async def test_a_structured_response_is_the_reply_as_json(tmp_path: Path) -> None:
    @dataclass
    class work:  # The scripted model calls a tool of this name.
        name: str

    class StructuredRig(CreateAgentRig):
        def graph(self, saver: Any) -> Any:
            model = ScriptedModel(script=self.model)
            return create_agent(model, response_format=ToolStrategy(work), checkpointer=saver)

    rig = StructuredRig(tmp_path)
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
    assert rig.notes("replies") == ['{"name":"a"}']


async def test_the_graph_still_runs_without_the_adapter(tmp_path: Path) -> None:
    state = await StateGraphRig(tmp_path).builder().compile().ainvoke({"messages": [HumanMessage("#1 {a}")]})
    assert state["messages"][-1].text == "answer #1"


def test_a_graph_that_could_lose_input_or_skip_an_approval_is_refused() -> None:
    class Counter(TypedDict):
        count: int

    class Plain(TypedDict):
        messages: list[Any]

    def build(state: Any, **options: Any) -> StateGraph[Any]:
        return StateGraph(state, **options).add_node("idle", lambda state: None).add_edge(START, "idle")

    for cause, graph in {
        "checkpointer": build(MessagesState).compile(),
        "async": build(MessagesState).compile(SqliteSaver(sqlite3.connect(":memory:"))),
        "messages": build(Counter).compile(InMemorySaver()),
        "input schema": build(MessagesState, input_schema=Counter).compile(InMemorySaver()),
        "reducer": build(Plain).compile(InMemorySaver()),
        "breakpoint": build(MessagesState).compile(InMemorySaver(), interrupt_before=["idle"]),
    }.items():
        with pytest.raises(midturn.InvalidError, match=cause):
            LangGraphAdapter(graph)


@pytest.mark.parametrize("dropped", ["#1 {a}", "#2"])
async def test_input_that_a_reducer_drops_is_dead_and_keeps_its_text(tmp_path: Path, dropped: str) -> None:
    def reduce(old: Any, new: Any) -> Any:
        return add_messages(old, [message for message in new if dropped not in message.text or message.type != "human"])

    class State(TypedDict):
        messages: Annotated[list[Any], reduce]

    class DroppingRig(StateGraphRig):
        state = State

    rig = DroppingRig(tmp_path)
    rig.hooks["tool a"] = lambda: rig.say("#2")
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.serve()
        [dead] = [record async for record in rig.queue.records(CHAT, state="dead")]
    assert dead.input and dead.input.text == dropped and "did not keep" in str(dead.reason)


class TwoQuestionsRig(StateGraphRig):
    async def step(self, name: str) -> None:
        # An interrupt is saved by a write alone, so the moment after each write is a step here.
        await super().step("written" if name == "after writes" else name)

    async def tool(self, name: str) -> str:
        return await super().tool(name) if interrupt("second") else "denied"


def approve_only_the_first(rig: Rig) -> None:
    async def answer() -> None:
        await (rig.command("/deny") if "second" in rig.notes("approvals")[-1] else double_click(rig))

    rig.hooks["approval"] = answer


async def test_a_spare_click_does_not_answer_a_nodes_second_interrupt_after_a_kill(tmp_path: Path) -> None:
    async for rig in kills(TwoQuestionsRig, tmp_path, approve_only_the_first, "#1 {risky}"):
        approve_only_the_first(rig)
        await rig.serve()
        assert await rig.summary() == ["user #1", "denied", "answer #1"]
