"""Runs turns in an agent of the OpenAI Agents SDK."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from agents import (
    Agent,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    ModelRefusalError,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    Session,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
    UserError,
)
from agents.run_config import CallModelData, ModelInputData

from .. import AsyncTurn
from ._adapter import Adapter, resolved
from ._inbox import Inbox
from ._output import as_reply
from ._transcript import STOPPED, UNFINISHED, WITHHELD, Approval, Decision, Message, Status, UnanswerableError

__all__ = ["OpenAIAgentsAdapter", "PlainSession"]

_MARK = "midturn"
"""The key under which a user message has its uuids, and the type of the items that only the adapter reads."""

_SOURCES = {
    "input_text": ("text",),
    "input_image": ("image_url", "file_id"),
    "input_file": ("file_data", "file_url", "file_id"),
}
"""The keys of which each type of content part must have one."""

_EVERYTHING = 2**31 - 1
"""A limit that overrides the session's own."""


_PERMANENT_ERRORS = (
    MaxTurnsExceeded,
    ModelRefusalError,
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)


@dataclass
class OpenAIAgentsAdapter(Adapter):
    """Runs each turn in the session that `session` makes for its context.

    `session` is called on a thread for each turn, and what it gives is closed when the turn ends.
    `run_options` are keywords of `Runner.run`.
    """

    agent: Agent[Any]
    session: Callable[[str], Session]

    @asynccontextmanager
    async def _open(self, turn: AsyncTurn, inbox: Inbox, options: dict[str, Any]) -> AsyncIterator["_Chat"]:
        # `SQLiteSession` locks and writes as it is made. A cancellation cannot stop that thread, so it is waited for.
        making = asyncio.create_task(asyncio.to_thread(self.session, turn.context))
        try:
            yield _Chat(self, await asyncio.shield(making), turn, inbox, options)
        finally:
            await _close(await making)

    def _is_permanent(self, error: Exception) -> bool:
        return isinstance(error, _PERMANENT_ERRORS)

    def _content_part(self, value: Any) -> Any:
        sources = _SOURCES.get(str(value.get("type")), ()) if isinstance(value, dict) else ()
        if not any(value.get(key) for key in sources):
            raise ValueError('it is not an "input_text", "input_image" or "input_file" part with its content')
        return value


class PlainSession:
    """A session without the adapter's marks, which a provider would refuse. Use it to read or run one yourself."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.session_id = session.session_id
        self.session_settings = session.session_settings

    async def get_items(self, limit: int | None = None) -> list[Any]:
        """The latest items. The adapter's own count for the limit, and a refused message reads "[withheld]"."""
        items: list[Any] = await self._session.get_items(limit)
        withheld = [item["withheld"] for item in items if item.get("type") == _MARK and "withheld" in item]
        items = [{**item, "content": WITHHELD} if item.get(_MARK) in withheld else item for item in items]
        return [{key: item[key] for key in item if key != _MARK} for item in items if item.get("type") != _MARK]

    async def add_items(self, items: list[Any]) -> None:
        """Appends items."""
        await self._session.add_items(items)

    async def pop_item(self) -> Any:
        """Removes the last item, with any of the adapter's after it, and gives it."""
        item: Any = await self._session.pop_item()
        if item is None:
            return None
        return await self.pop_item() if item.get("type") == _MARK else {key: item[key] for key in item if key != _MARK}

    async def clear_session(self) -> None:
        """Removes every item."""
        await self._session.clear_session()


class _RunSession(PlainSession):
    """Holds back calls that wait for approval, so that they are saved in one commit with their paused run."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._held: list[Any] = []
        self.is_between_steps = True
        """Whether the model has yet to be called since the last save."""

    async def get_items(self, limit: int | None = None) -> list[Any]:
        items = [*await super().get_items(limit), *self._held]
        return items if limit is None else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[Any]) -> None:
        self._held += items
        if not _missing_results(self._held):
            await self.flush()

    async def pop_item(self) -> Any:
        return self._held.pop() if self._held else await super().pop_item()

    async def flush(self, *more: Any) -> None:
        items, self._held = [*self._held, *more], []
        if items:
            await super().add_items(items)
            self.is_between_steps = True


class _Steered(Exception):
    """Ends a run at a boundary, so that the next run reads the steering from the session."""


class _Chat:
    def __init__(
        self, adapter: OpenAIAgentsAdapter, session: Session, turn: AsyncTurn, inbox: Inbox, options: dict[str, Any]
    ) -> None:
        self._adapter, self._session, self._turn, self._inbox = adapter, session, turn, inbox
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        self._filter = config.call_model_input_filter
        config = replace(config, call_model_input_filter=self._before_model)
        self._run_session = _RunSession(self._session)
        self._options = {**options, "session": self._run_session, "run_config": config}
        self._paused: RunState[Any, Any] | None = None
        self._has_guardrails = bool(adapter.agent.input_guardrails or config.input_guardrails)
        self._is_refused = False

    async def _items(self, limit: int = _EVERYTHING) -> list[Any]:
        return await self._session.get_items(limit)

    async def _save(self, *items: Any) -> None:
        await self._run_session.flush(*items)

    async def load(self) -> Status:
        items = await self._items()
        marks, reply = [item[_MARK] for item in items if _MARK in item], _reply(items)
        approval = asked_at = None
        while items and "asked_at" in items[-1]:
            asked_at = datetime.fromisoformat(items.pop()["asked_at"])
        if marks and marks[-1]["turn"] == self._turn.id and items[-1].get("type") == _MARK and "state" in items[-1]:
            # The application's context is not stored. Each turn gets it from `run_options`.
            context = RunContextWrapper(self._options.get("context"))
            try:
                self._paused = await RunState.from_json(
                    self._adapter.agent, items[-1]["state"], context_override=context
                )
            except UserError as error:
                raise UnanswerableError(f"its paused run does not fit the agent: {error}") from error
            approval = Approval(self._paused.get_interruptions(), asked_at)
        return Status.of_marks(marks, approval, reply)

    async def add(self, seed: Message) -> None:
        text = [{"type": "input_text", "text": seed.text}] if seed.text else []
        content = [*text, *seed.attachments] if seed.attachments else seed.text
        await self._save({"role": "user", "content": content, _MARK: {"turn": self._turn.id, "uuids": seed.uuids}})

    async def run(self, decision: Decision | None) -> None:
        start: Any = []
        if decision and (start := self._paused):
            for request in start.get_interruptions():
                if decision.is_approved:
                    start.approve(request)
                else:
                    start.reject(request, rejection_message=decision.refusal)
        elif results := _missing_results(await self._items()):
            # A run that was resumed saved only some of its results, and died before it could be saved again.
            await self._save(*results)
        while True:
            try:
                result = await self._run_once(start)
                break
            except _Steered:
                start = []
            except InputGuardrailTripwireTriggered:
                self._is_refused = True
                raise
        if result.interruptions:
            state = result.to_state().to_json(context_serializer=lambda context: {})
            return await self._save({"type": _MARK, "state": state})
        await self._save()
        if _reply(await self._items(1)) is None:
            # Without the output, a run that ends in the result of a tool would look cut.
            await self._save({"type": _MARK, "output": as_reply(result.final_output)})

    async def mark_asked(self, at: datetime) -> None:
        await self._save({"type": _MARK, "asked_at": at.isoformat()})

    async def _run_once(self, start: Any) -> Any:
        options = dict(self._options)
        if isinstance(start, RunState):
            # The state has the context already, beside the decisions.
            options.pop("context", None)
        if self._adapter.on_stream is None:
            return await Runner.run(self._adapter.agent, start, **options)
        result = Runner.run_streamed(self._adapter.agent, start, **options)
        try:
            async for event in result.stream_events():
                await resolved(self._adapter.on_stream(self._turn, event))
        except BaseException:
            # The run has a task of its own, which must not write to the session after this has ended.
            result.cancel()
            async for _ in result.stream_events():
                pass
            raise
        return result

    async def _before_model(self, call: CallModelData[Any]) -> ModelInputData:
        # An agent that runs as a tool inherits this filter, and calls it in the middle of its parent's step.
        is_boundary, self._run_session.is_between_steps = self._run_session.is_between_steps, False
        last = await self._items(1) if is_boundary else []
        follows_tools = any(str(item.get("type")).endswith("_output") for item in last)
        # The SDK's own input queue takes no attachments and at most 64 KiB, and a filter's changes are not saved.
        if follows_tools and (steering := await self._inbox.steer()):
            await self.add(steering)
            await self._inbox.ack(self)
            raise _Steered
        return await resolved(self._filter(call)) if self._filter else call.model_data

    async def close(self) -> None:
        await self._save()
        items = await self._items()
        if _reply(items) is not None:
            return
        closing = _missing_results(items)
        # A message that nothing follows may have been cut off, by Stop or an error, before the guardrails' verdict.
        if self._is_refused or (self._has_guardrails and _MARK in items[-1]):
            closing += [{"type": _MARK, "withheld": item[_MARK]} for item in items if _MARK in item][-1:]
        await self._save(*closing, {"role": "assistant", "content": STOPPED})

    async def clear(self) -> None:
        await self._session.clear_session()


async def _close(session: Session) -> None:
    """Calls a session's `close`, which may be blocking, async or absent."""
    close = getattr(session, "close", None)
    if inspect.iscoroutinefunction(close):
        await close()
    elif close:
        await asyncio.to_thread(close)


def _reply(items: list[Any]) -> str | None:
    """The answer that a session ends in, or None if it is cut."""
    match items[-1:]:
        case []:
            return ""
        case [{"role": "assistant", "content": str(text)}] | [{"type": "midturn", "output": str(text)}]:
            return text
        case [{"role": "assistant", "content": list(parts)}]:
            return "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    return None


def _missing_results(items: list[Any]) -> list[dict[str, Any]]:
    """A result for each function call that has none."""
    calls: dict[str, dict[str, Any]] = {}
    for item in items:
        if item.get("type") == "function_call":
            calls[item["call_id"]] = {"type": "function_call_output", "call_id": item["call_id"], "output": UNFINISHED}
        elif item.get("type") == "function_call_output":
            calls.pop(item["call_id"], None)
    return list(calls.values())
