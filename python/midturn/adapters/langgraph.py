"""Runs turns in a LangGraph graph, such as one from LangChain's `create_agent`."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from typing import Any, cast
from uuid import NAMESPACE_OID, uuid5

from langchain.agents.middleware import PIIDetectionError
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    is_data_content_block,
)
from langchain_core.runnables.config import RunnableConfig, merge_configs
from langgraph.channels import AnyValue, EphemeralValue, LastValue, UntrackedValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command, StateSnapshot

from .. import AsyncTurn, InvalidError
from ._adapter import Adapter, resolved
from ._inbox import Inbox
from ._output import as_reply
from ._transcript import STOPPED, UNFINISHED, WITHHELD, Approval, Decision, Message, Status, UnanswerableError

__all__ = ["LangGraphAdapter", "resume_value", "steer"]

_UUIDS, _TURN, _ASKED = "midturn_uuids", "midturn_turn", "midturn_asked"
_running: ContextVar["_Thread | None"] = ContextVar("midturn_thread", default=None)


async def steer(state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
    """A node that adds the input which has arrived during the turn. Put it between the tools and the model.

    It does nothing outside an adapter's run, and nothing in a subgraph, whose messages a Stop would discard.
    """
    thread, task = _running.get(), runtime.execution_info
    if thread is None or task is None or not thread.is_top_level(task.thread_id, task.checkpoint_ns):
        return {}
    messages = convert_to_messages(state["messages"] if isinstance(state, dict) else state.messages)
    if _open_calls(messages) or (messages and isinstance(messages[-1], HumanMessage)):
        return {}
    steering = await thread.inbox.steer()
    return {"messages": [_human(steering)]} if steering else {}


def resume_value(request: Any, decision: Decision) -> Any:
    """What an `interrupt` returns: a decision for `HumanInTheLoopMiddleware`, and otherwise True or False."""
    verdict = {"type": "approve"} if decision.is_approved else {"type": "reject", "message": decision.refusal}
    match request:
        case {"action_requests": actions, "review_configs": reviews}:
            if any(verdict["type"] not in review["allowed_decisions"] for review in reviews):
                raise UnanswerableError(f"the middleware does not allow the decision {verdict['type']!r}")
            return {"decisions": [verdict] * len(actions)}
        case {"type": "tool_approval"}:
            return verdict
    return decision.is_approved


_PERMANENT_ERRORS = (
    GraphRecursionError,
    ModelCallLimitExceededError,
    ToolCallLimitExceededError,
    PIIDetectionError,
    ModelRefusalError,
)


@dataclass
class LangGraphAdapter(Adapter):
    """Runs each turn in the graph's thread of the same name as its context.

    The graph needs an async checkpointer and `messages`, with a reducer, in its state and its input.
    `run_options` are keywords of `astream`.
    """

    graph: Pregel[Any, Any, Any, Any]
    resume: Callable[[Any, Decision], Any] = field(default=resume_value, kw_only=True)
    """Makes what an `interrupt` returns, from its value and the person's decision."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(saver := self.graph.checkpointer, BaseCheckpointSaver):
            raise InvalidError("the graph has no checkpointer, so it could save no input")
        if type(saver).aput in (BaseCheckpointSaver.aput, SqliteSaver.aput):
            raise InvalidError("the graph's checkpointer is not async; use one such as `AsyncSqliteSaver`")
        if "messages" not in self.graph.channels:
            raise InvalidError("the graph's state has no `messages`, so it could take no input")
        if isinstance(self.graph.channels["messages"], AnyValue | EphemeralValue | LastValue | UntrackedValue):
            raise InvalidError("`messages` has no reducer, so each input would replace the history; use `add_messages`")
        builder = self.graph.builder if isinstance(self.graph, CompiledStateGraph) else None
        if builder and "messages" not in builder.schemas[builder.input_schema]:
            raise InvalidError("the graph's input schema has no `messages`, so it would drop every input")
        if self.graph.interrupt_before_nodes or self.graph.interrupt_after_nodes:
            raise InvalidError("a static breakpoint looks like a crash, and would be passed; use `interrupt()`")

    def _open(self, turn: AsyncTurn, inbox: Inbox, options: dict[str, Any]) -> "nullcontext[_Thread]":
        return nullcontext(_Thread(self, turn, inbox, options))

    def _is_permanent(self, error: Exception) -> bool:
        return isinstance(error, _PERMANENT_ERRORS)

    def _content_part(self, value: Any) -> Any:
        # LangChain passes the blocks of OpenAI, Anthropic and Google on as they are.
        match value:
            case {"type": "text" | "image_url" | "input_audio" | "file" as kind} if kind in value:
                return value
            case {"type": "image" | "document", "source": _} | {"type": "media" | "non_standard"}:
                return value
            case {"type": str()} if is_data_content_block(cast(Any, value)):
                return value
        raise ValueError('it is not a LangChain content block, such as {"type": "image", "url": ...}')


class _Thread:
    def __init__(self, adapter: LangGraphAdapter, turn: AsyncTurn, inbox: Inbox, options: dict[str, Any]) -> None:
        self.inbox = inbox
        self._adapter, self._graph, self._turn = adapter, adapter.graph, turn
        self._saver = cast(BaseCheckpointSaver[Any], adapter.graph.checkpointer)
        self._config = merge_configs(options.pop("config", None), {"configurable": {"thread_id": turn.context}})
        # LangGraph copies this metadata into each checkpoint, where trimming the messages cannot remove it.
        self._marked = merge_configs(self._config, {"metadata": {_TURN: turn.id}})
        self._options = {"stream_mode": "messages" if adapter.on_stream else "updates", **options, "durability": "sync"}
        self._has_run = self._is_new_seed = False
        self._refused: list[str] = []

    def is_top_level(self, thread_id: str | None, namespace: str) -> bool:
        return thread_id == self._turn.context and "|" not in namespace

    async def load(self) -> Status:
        # The state includes the pending writes of finished tasks. They count as saved: `run` and `close` keep them.
        state = await self._graph.aget_state(self._config)
        messages = _messages(state)
        approval = None
        # An interrupt stays on record after its answer, until its task has finished. Only a run shows that it is open.
        if state.interrupts and self._has_run:
            approval = Approval([each.value for each in state.interrupts], await self._asked_at(state))
        return Status(
            uuids=frozenset(uuid for message in messages for uuid in message.response_metadata.get(_UUIDS, ())),
            turn=cast(str | None, (state.metadata or {}).get(_TURN)),
            is_cut=bool(state.tasks or _open_calls(messages)),
            approval=approval,
            reply=_reply(state, messages),
        )

    async def add(self, seed: Message) -> None:
        await self._graph.aupdate_state(self._marked, {"messages": [_human(seed)]}, as_node=START)
        self._is_new_seed = True

    async def run(self, decision: Decision | None) -> None:
        command: Command[Any] | None = None
        if decision:
            interrupts = (await self._graph.aget_state(self._config)).interrupts
            command = Command(resume={each.id: self._adapter.resume(each.value, decision) for each in interrupts})
        _running.set(self)
        config: RunnableConfig = merge_configs(self._marked, {"callbacks": [_AckAtNextStep(self)]})
        if self._is_new_seed:
            # A run without input counts as resumed, in which a subgraph that keeps its own state would ignore the seed.
            config, self._is_new_seed = merge_configs(config, {"configurable": {"__pregel_resuming": False}}), False
        try:
            async with aclosing(cast(Any, self._graph).astream(command, config, **self._options)) as stream:
                async for event in stream:
                    if self._adapter.on_stream:
                        await resolved(self._adapter.on_stream(self._turn, event))
        except PIIDetectionError as error:
            self._refused = [match["value"] for match in error.matches]
            raise
        self._has_run = True

    async def mark_asked(self, at: datetime) -> None:
        # An update of the state would discard the interrupts. The graph ignores the write of an unknown task.
        state = await self._graph.aget_state(self._config)
        await self._saver.aput_writes(state.config, [(_ASKED, at.isoformat())], _asking_task(state))

    async def _asked_at(self, state: StateSnapshot) -> datetime | None:
        saved, asking = await self._saver.aget_tuple(state.config), _asking_task(state)
        writes = (saved.pending_writes if saved else None) or ()
        return next((datetime.fromisoformat(value) for task, _, value in writes if task == asking), None)

    async def _close_subgraphs(self, state: StateSnapshot) -> None:
        """Answers the open calls of the subgraphs that keep their own state, whose namespaces have no task id."""
        for task in state.tasks:
            if isinstance(inner := task.state, StateSnapshot):
                await self._close_subgraphs(inner)
                if ":" not in inner.config["configurable"]["checkpoint_ns"] and (results := _unfinished(inner)):
                    await self._graph.aupdate_state(inner.config, {"messages": results}, as_node=START)

    async def close(self) -> None:
        # Reading every subgraph's state would also ask the servers of remote ones.
        if any(getattr(inner, "checkpointer", None) is True for _, inner in self._graph.get_subgraphs(recurse=True)):
            await self._close_subgraphs(await self._graph.aget_state(self._config, subgraphs=True))
        state = await self._graph.aget_state(self._config)
        if len(state.next) < len(state.tasks):
            # Only an update as END keeps what the finished tasks of a cut step wrote.
            await self._graph.aupdate_state(self._config, None, as_node=END)
        messages, results = _messages(state), _unfinished(state)
        closing = [*results, AIMessage(STOPPED)]
        is_open = results or (state.tasks and messages and not isinstance(messages[-1], AIMessage))
        # A message with a known id takes the place of the old one.
        withheld = [message.model_copy(update={"content": WITHHELD}) for message in _blocked(messages, self._refused)]
        if update := [*withheld, *(closing if is_open else ())]:
            await self._graph.aupdate_state(self._config, {"messages": update}, as_node=START)
        await self._graph.aupdate_state(self._config, None, as_node=END)

    async def clear(self) -> None:
        await self._saver.adelete_thread(self._turn.context)


class _AckAtNextStep(AsyncCallbackHandler):
    """Acks steering on entry to the next step, which "sync" durability starts only after the checkpoint.

    No node of that step has run yet, so none can have trimmed the message, and its uuids, before the ack.
    """

    raise_error = run_inline = True
    ignore_llm = ignore_chat_model = True

    def __init__(self, thread: _Thread) -> None:
        self._thread = thread
        self._step: int | None = None
        self._lock = asyncio.Lock()

    async def on_chain_start(self, *args: Any, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        match metadata:
            case {"langgraph_step": step, "langgraph_checkpoint_ns": namespace} if "|" not in namespace:
                async with self._lock:
                    if self._step is None or step > self._step:
                        await self._thread.inbox.ack(self._thread)
                        self._step = step


def _asking_task(state: StateSnapshot) -> str:
    """A task id for the interrupts that wait. Successive ones in a node share a checkpoint, but not their ids."""
    return str(uuid5(NAMESPACE_OID, " ".join(sorted(each.id for each in state.interrupts))))


def _human(message: Message) -> HumanMessage:
    text = [{"type": "text", "text": message.text}] if message.text else []
    content: Any = [*text, *message.attachments] if message.attachments else message.text
    return HumanMessage(content, response_metadata={_UUIDS: message.uuids})


def _messages(state: StateSnapshot) -> list[BaseMessage]:
    return convert_to_messages(state.values.get("messages", ()))


def _reply(state: StateSnapshot, messages: Sequence[BaseMessage]) -> str | None:
    if not messages or isinstance(messages[-1], HumanMessage):
        return None
    if isinstance(messages[-1], ToolMessage) and (structured := state.values.get("structured_response")) is not None:
        return as_reply(structured)
    return str(messages[-1].text)


def _blocked(messages: Sequence[BaseMessage], values: Sequence[str]) -> list[BaseMessage]:
    """What `PIIMiddleware` found values in: the last result or answer of this step, or else what people said."""

    def has_any(message: BaseMessage) -> bool:
        blocks = [message.content] if isinstance(message.content, str) else message.content
        texts = [block if isinstance(block, str) else str(block.get("text", "")) for block in blocks]
        return any(value in text for value in values for text in texts)

    since_input = takewhile(lambda message: not isinstance(message, HumanMessage), reversed(messages))
    last = next(filter(has_any, since_input), None)
    return [last] if last else [each for each in messages if isinstance(each, HumanMessage) and has_any(each)]


def _unfinished(state: StateSnapshot) -> list[ToolMessage]:
    return [ToolMessage(UNFINISHED, tool_call_id=call, status="error") for call in _open_calls(_messages(state))]


def _open_calls(messages: Sequence[BaseMessage]) -> list[str]:
    """The ids of the last tool calls, if they have no result."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            ids = [call["id"] for call in message.tool_calls] + [call["id"] for call in message.invalid_tool_calls]
            return [call for call in ids if call and call not in answered]
        else:
            break
    return []
