"""Runs turns in a Pydantic AI agent."""

import asyncio
import sys
from collections.abc import AsyncIterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import CallToolsNode, DeferredToolRequests, ModelRequestNode, RunContext, ToolDenied
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationStore
from pydantic_ai.exceptions import (
    ContentFilterError,
    OutputTokenLimitExceeded,
    UnexpectedModelBehavior,
    UsageLimitExceeded,
)
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    MultiModalContent,
    RetryPromptPart,
    TextContent,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.usage import RunUsage
from pydantic_core import to_json

from .. import AsyncTurn
from ._adapter import Adapter, resolved
from ._inbox import Inbox
from ._output import as_reply
from ._transcript import STOPPED, UNFINISHED, Approval, Decision, Message, Status, UnanswerableError

__all__ = ["PydanticAIAdapter"]

_INPUT, _OUTPUT, _ASKED = "midturn", "midturn_output", "midturn_asked"
_CONTENT: TypeAdapter[Any] = TypeAdapter(MultiModalContent)


def _is_from_harness(value: object, name: str) -> bool:
    """Whether a value is of a class of the guardrails in `pydantic-ai-harness`, which need not be installed."""
    guardrails = sys.modules.get("pydantic_ai_harness.guardrails")
    return guardrails is not None and isinstance(value, getattr(guardrails, name))


@dataclass
class PydanticAIAdapter(Adapter):
    """Runs each turn in the store's conversation of the same name as its context, and saves after every step.

    `run_options` are keywords of `Agent.run`.
    """

    agent: AbstractAgent[Any, Any]
    store: ConversationStore

    def _open(self, turn: AsyncTurn, inbox: Inbox, options: dict[str, Any]) -> "nullcontext[_Log]":
        return nullcontext(_Log(self, turn, inbox, options))

    def _is_permanent(self, error: Exception) -> bool:
        # Running out of retries has no class of its own, and shares this one with faults that pass.
        is_out_of_retries = isinstance(error, UnexpectedModelBehavior) and "exceeded max" in error.message.lower()
        is_limit = isinstance(error, UsageLimitExceeded | OutputTokenLimitExceeded | ContentFilterError)
        return is_out_of_retries or is_limit or _is_from_harness(error, "GuardrailError")

    def _content_part(self, value: Any) -> Any:
        try:
            return (
                _CONTENT.validate_json(to_json(value)) if isinstance(value, dict) else _CONTENT.validate_python(value)
            )
        except ValidationError:
            # Pydantic's own message quotes the value, which must stay out of logs.
            raise ValueError('it is not Pydantic AI content, such as {"kind": "image-url", "url": ...}') from None


class _Log:
    """Appends each step to the stored conversation, so a history processor trims only what the model sees."""

    def __init__(self, adapter: PydanticAIAdapter, turn: AsyncTurn, inbox: Inbox, options: dict[str, Any]) -> None:
        self._adapter, self._store, self._turn, self._inbox = adapter, adapter.store, turn, inbox
        self._options = options
        self._conversation = Conversation(conversation_id=turn.context)
        self._usage = RunUsage()
        self._history: Sequence[ModelMessage] = ()

    async def load(self) -> Status:
        stored = await self._store.load(self._turn.context)
        self._conversation = stored or Conversation(conversation_id=self._turn.context)
        messages, deferred = self._conversation.messages, self._conversation.deferred_tool_requests
        marks, reply = list(_marks(messages)), _reply(messages)
        approval = None
        if deferred:
            asked = deferred.metadata.get(_ASKED)
            approval = Approval(list(deferred.approvals), datetime.fromisoformat(asked["at"]) if asked else None)
        return Status.of_marks(marks, approval, reply)

    async def add(self, seed: Message) -> None:
        prompt = self._prompt(seed)
        system = []
        if not self._conversation.messages:
            known = {name: self._options[name] for name in ("deps", "model", "model_settings") if name in self._options}
            system = await self._adapter.agent.system_prompt_parts(prompt=prompt.content, **known)
        await self._save(ModelRequest([*system, prompt], timestamp=prompt.timestamp))

    async def run(self, decision: Decision | None) -> None:
        options = {"conversation_id": self._turn.context, **self._options}
        options["capabilities"] = [*options.get("capabilities", ()), _Steps(self)]
        if self._adapter.on_stream:
            options["event_stream_handler"] = self._stream
        if decision and (deferred := self._conversation.deferred_tool_requests):
            verdict = decision.is_approved or ToolDenied(decision.refusal)
            approvals = {call.tool_call_id: verdict for call in deferred.approvals}
            options["deferred_tool_results"] = deferred.build_results(approvals=approvals)
        self._usage = self._conversation.usage
        result = await self._adapter.agent.run(None, message_history=list(self._conversation.messages), **options)
        self._append_results(result.all_messages())
        if isinstance(result.output, DeferredToolRequests):
            if result.output.calls:
                raise UnanswerableError(f"the tool {result.output.calls[0].tool_name!r} is external")
            return await self._save(deferred=result.output)
        if _reply(self._conversation.messages) != (output := as_reply(result.output)):
            # Without the output, a run that ends in the result of an output tool would look cut.
            last = self._conversation.messages[-1]
            self._conversation.messages[-1] = replace(last, metadata={**(last.metadata or {}), _OUTPUT: output})
        await self._save()

    async def mark_asked(self, at: datetime) -> None:
        if deferred := self._conversation.deferred_tool_requests:
            await self._save(deferred=replace(deferred, metadata={**deferred.metadata, _ASKED: {"at": at.isoformat()}}))

    async def before_node(self, context: RunContext[Any], node: Any) -> None:
        self._history = context.messages
        self._conversation.usage = self._usage + context.usage
        if isinstance(node, ModelRequestNode):
            # An input guardrail checks only the message that a run begins with, so the rest waits for a turn.
            is_guarded = any(_is_from_harness(each, "InputGuardrail") for each in context.capabilities.values())
            await self._before_request(node.request, is_saved=node.is_resuming_without_prompt, steers=not is_guarded)
        elif isinstance(node, CallToolsNode):
            await self._after_response(node.model_response)

    async def _before_request(self, request: ModelRequest, *, is_saved: bool, steers: bool) -> None:
        follows_user = bool(request.parts) and isinstance(request.parts[-1], UserPromptPart) and is_saved
        steering = await self._inbox.steer() if steers and not follows_user else None
        prompts = [self._prompt(steering)] if steering else []
        request.parts = [*request.parts, *prompts]
        if not is_saved:
            await self._save(replace(request, timestamp=datetime.now(timezone.utc)))
        elif prompts:
            await self._save(ModelRequest(prompts, timestamp=prompts[0].timestamp))
        await self._inbox.ack(self)

    async def _after_response(self, response: ModelResponse) -> None:
        messages = self._conversation.messages
        if _open_calls(messages):
            # The run has resumed at this response, which is saved already.
            return
        messages.append(response)
        # Text is saved with what follows it, since a validator may yet refuse it as the answer.
        if response.tool_calls:
            await self._save()

    async def close(self) -> None:
        # A cancelled run leaves the results of its finished tools in its history.
        await self.load()
        self._append_results(self._history)
        messages = self._conversation.messages
        if _reply(messages) is None:
            results = [
                ToolReturnPart(call.tool_name, UNFINISHED, call.tool_call_id, outcome="interrupted")
                for call in _open_calls(messages)
            ]
            await self._save(*([ModelRequest(results)] if results else []), ModelResponse([TextPart(STOPPED)]))

    async def clear(self) -> None:
        await self._store.delete(self._turn.context)

    async def _save(self, *messages: ModelMessage, deferred: DeferredToolRequests | None = None) -> None:
        self._conversation.messages += messages
        self._conversation.deferred_tool_requests = deferred
        saving = asyncio.create_task(self._store.save(self._conversation))
        try:
            await asyncio.shield(saving)
        finally:
            # A store may write on a thread, which a cancellation would leave to commit after the turn has moved on.
            await asyncio.wait([saving])

    def _append_results(self, history: Sequence[ModelMessage]) -> None:
        """Appends the requests at the end of a run's history that answer calls which are still open."""
        for request in _split(history)[1]:
            open_ids = {call.tool_call_id for call in _open_calls(self._conversation.messages)}
            if (answered := _answered([request])) and answered <= open_ids:
                self._conversation.messages.append(replace(request, state="complete"))

    def _prompt(self, message: Message) -> UserPromptPart:
        # The mark is on the content, because the metadata of a request is dropped when two are merged.
        # So a message of attachments alone needs a text too, and providers refuse an empty one.
        text = TextContent(
            message.text or "[attached]", metadata={_INPUT: {"turn": self._turn.id, "uuids": message.uuids}}
        )
        return UserPromptPart([text, *message.attachments])

    async def _stream(self, context: RunContext[Any], events: AsyncIterable[Any]) -> None:
        async for event in events:
            if self._adapter.on_stream:
                await resolved(self._adapter.on_stream(self._turn, event))


@dataclass
class _Steps(AbstractCapability[Any]):
    log: _Log

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        await self.log.before_node(ctx, node)
        return node


def _marks(messages: Sequence[ModelMessage]) -> Iterator[dict[str, Any]]:
    for part in (part for message in messages for part in message.parts):
        match part:
            case UserPromptPart(content=[TextContent(metadata=dict(metadata)), *_]) if _INPUT in metadata:
                yield metadata[_INPUT]


def _reply(messages: Sequence[ModelMessage]) -> str | None:
    """The answer that a history ends in, or None if it is cut."""
    if not messages:
        return ""
    last = messages[-1]
    if last.metadata and _OUTPUT in last.metadata:
        return str(last.metadata[_OUTPUT])
    return (last.text or "") if isinstance(last, ModelResponse) and not last.tool_calls else None


def _split(messages: Sequence[ModelMessage]) -> tuple[ModelResponse | None, list[ModelRequest]]:
    """The last response, and the requests after it."""
    requests: list[ModelRequest] = []
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return message, requests
        requests.insert(0, message)
    return None, requests


def _answered(requests: Sequence[ModelRequest]) -> set[str]:
    parts = (part for request in requests for part in request.parts)
    return {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart)}


def _open_calls(messages: Sequence[ModelMessage]) -> list[ToolCallPart]:
    response, requests = _split(messages)
    answered = _answered(requests)
    return [call for call in response.tool_calls if call.tool_call_id not in answered] if response else []
