import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, ClassVar

from agents import Agent, SQLiteSession, function_tool
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call

from midturn.adapters.openai_agents import OpenAIAgentsAdapter, PlainSession

from .rig import CHAT, PHOTO, Rig
from .script import Entry, InvalidTranscript


def entries(items: list[Any]) -> list[Entry]:
    found: list[Entry] = []
    for item in items:
        if "midturn" in item or item.get("type") == "midturn":
            raise InvalidTranscript(f"unknown field or type: {item}")
        if item.get("type") == "function_call":
            if not found[-1].calls or found[-1].role != "assistant":
                found.append(Entry("assistant"))
            found[-1].calls[item["call_id"]] = json.loads(item["arguments"]).get("name", "")
        elif item.get("type") == "function_call_output":
            found.append(Entry("tool", item["output"], {item["call_id"]: ""}))
        else:
            parts = [{"text": item["content"]}] if isinstance(item["content"], str) else item["content"]
            images = [part["image_url"] for part in parts if "image_url" in part]
            found.append(Entry(item["role"], "".join(part.get("text", "") for part in parts), images=images))
    return found


class OpenAIAgentsRig(Rig):
    photo: ClassVar = {"type": "input_image", "image_url": PHOTO, "detail": "auto"}
    small_limit: ClassVar = {"max_turns": 2}

    async def respond(self, call: ModelCall) -> Any:
        response = await self.model(entries(call.input))
        calls = [
            function_call("risky" if name.startswith("risky") else "work", {"name": name}, call_id=call_id)
            for call_id, name in response.calls.items()
        ]
        return calls or [assistant_message(response.text, item_id=f"message-{len(call.input)}")]

    def agent(self, **options: Any) -> Agent[Any]:
        async def run(name: str) -> str:
            return await self.tool(name)

        tools: Any = [
            function_tool(run, name_override=name, needs_approval=name == "risky", failure_error_function=None)
            for name in ("work", "risky")
        ]
        return Agent("agent", model=ScriptedModel([ModelStep.respond(self.respond)] * 30), tools=tools, **options)

    def session(self) -> SQLiteSession:
        return SQLiteSession(CHAT, self.folder / "agent.db")

    @asynccontextmanager
    async def open(self, **options: Any) -> AsyncIterator[OpenAIAgentsAdapter]:
        def stepped_session(context: str) -> SQLiteSession:
            session = self.session()
            vars(session).update(add_items=self.stepped("save", session.add_items))
            return session

        yield OpenAIAgentsAdapter(self.agent(), stepped_session, **options)

    async def transcript(self) -> list[Entry]:
        with closing(self.session()) as session:
            return entries(await PlainSession(session).get_items(1000))
