import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from pydantic_ai import Agent, DeferredToolRequests, Tool, UsageLimits
from pydantic_ai.messages import (
    ImageUrl,
    ModelMessage,
    ModelResponse,
    RetryPromptPart,
    TextContent,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel
from pydantic_ai_harness.conversation_store import SqliteConversationStore

from midturn.adapters.pydantic_ai import PydanticAIAdapter

from .rig import CHAT, PHOTO, Rig
from .script import Entry


def entries(messages: Sequence[ModelMessage]) -> list[Entry]:
    found = []
    for message in messages:
        if isinstance(message, ModelResponse):
            calls = {call.tool_call_id: call.args_as_dict()["name"] for call in message.tool_calls}
            found.append(Entry("assistant", message.text or "", calls))
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                content = [TextContent(part.content)] if isinstance(part.content, str) else part.content
                text = "".join(each.content for each in content if isinstance(each, TextContent))
                found.append(Entry("user", text, images=[each.url for each in content if isinstance(each, ImageUrl)]))
            elif isinstance(part, ToolReturnPart | RetryPromptPart):
                found.append(Entry("tool", str(part.content), {part.tool_call_id: ""}))
    return found


class PydanticAIRig(Rig):
    photo: ClassVar = {"kind": "image-url", "url": PHOTO}
    small_limit: ClassVar = {"usage_limits": UsageLimits(request_limit=2)}

    async def respond(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        response = await self.model(entries(messages))
        calls = [
            ToolCallPart("risky" if name.startswith("risky") else "work", {"name": name}, call)
            for call, name in response.calls.items()
        ]
        return ModelResponse(calls) if calls else ModelResponse([TextPart(response.text)])

    async def stream(self, messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        response = await self.respond(messages, info)
        yield response.text or {
            index: DeltaToolCall(call.tool_name, json.dumps(call.args), tool_call_id=call.tool_call_id)
            for index, call in enumerate(response.tool_calls)
        }

    def agent(self, **options: Any) -> Agent[Any, Any]:
        tools = [Tool(self.tool, name="work"), Tool(self.tool, name="risky", requires_approval=True)]
        options = {"output_type": [str, DeferredToolRequests], "tools": tools, **options}
        return Agent(FunctionModel(self.respond, stream_function=self.stream), **options)

    @asynccontextmanager
    async def open(self, **options: Any) -> AsyncIterator[PydanticAIAdapter]:
        store = SqliteConversationStore(database=self.folder / "agent.db")
        vars(store).update(write_record=self.stepped("save", store.write_record))
        yield PydanticAIAdapter(self.agent(), store, **options)

    async def messages(self) -> list[ModelMessage]:
        conversation = await SqliteConversationStore(database=self.folder / "agent.db").load(CHAT)
        return conversation.messages if conversation else []

    async def transcript(self) -> list[Entry]:
        return entries(await self.messages())
