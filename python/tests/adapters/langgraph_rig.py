from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

from midturn.adapters.langchain import SteeringMiddleware
from midturn.adapters.langgraph import LangGraphAdapter, steer

from .rig import CHAT, PHOTO, Rig
from .script import Entry


def entries(messages: Sequence[BaseMessage]) -> list[Entry]:
    found = []
    for message in messages:
        if isinstance(message, HumanMessage):
            images = [part["url"] for part in message.content if isinstance(part, dict) and part["type"] == "image"]
            found.append(Entry("user", message.text, images=images))
        elif isinstance(message, ToolMessage):
            found.append(Entry("tool", message.text, {message.tool_call_id: ""}))
        elif isinstance(message, AIMessage):
            calls = {str(call["id"]): call["args"]["name"] for call in message.tool_calls}
            found.append(Entry("assistant", message.text, calls))
    return found


class ScriptedModel(BaseChatModel):
    script: Callable[[list[Entry]], Awaitable[Entry]]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, *args: Any, **options: Any) -> ChatResult:
        raise NotImplementedError

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        response = await self.script(entries(messages))
        calls = [
            {"id": call, "name": "risky" if name.startswith("risky") else "work", "args": {"name": name}}
            for call, name in response.calls.items()
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(response.text, tool_calls=calls))])


class StateGraphRig(Rig):
    photo: ClassVar = {"type": "image", "url": PHOTO}
    small_limit: ClassVar = {"config": {"recursion_limit": 6}}
    state: ClassVar[Any] = MessagesState

    def tools(self, *, interrupts: bool) -> list[BaseTool]:
        @tool
        async def work(name: str) -> str:
            """Works."""
            return await self.tool(name)

        @tool
        async def risky(name: str) -> str:
            """Needs approval."""
            return "denied" if interrupts and not interrupt(name) else await self.tool(name)

        return [work, risky]

    def builder(self) -> StateGraph[Any]:
        async def model(state: Any) -> dict[str, Any]:
            return {"messages": [await ScriptedModel(script=self.model).ainvoke(state["messages"])]}

        graph = StateGraph(self.state)
        graph.add_node(model).add_node(steer).add_node(ToolNode(self.tools(interrupts=True)))
        graph.add_edge(START, "steer").add_edge("steer", "model").add_edge("tools", "steer")
        return graph.add_conditional_edges("model", tools_condition)

    def graph(self, saver: AsyncSqliteSaver) -> Any:
        return self.builder().compile(saver)

    @asynccontextmanager
    async def open(self, **options: Any) -> AsyncIterator[LangGraphAdapter]:
        async with AsyncSqliteSaver.from_conn_string(str(self.folder / "agent.db")) as saver:
            vars(saver).update(
                aput=self.stepped("save", saver.aput), aput_writes=self.stepped("writes", saver.aput_writes)
            )
            yield LangGraphAdapter(self.graph(saver), **options)

    async def transcript(self) -> list[Entry]:
        async with AsyncSqliteSaver.from_conn_string(str(self.folder / "agent.db")) as saver:
            saved = await saver.aget({"configurable": {"thread_id": CHAT}})
        return entries(saved["channel_values"].get("messages", []) if saved else [])


class CreateAgentRig(StateGraphRig):
    def middleware(self) -> list[Any]:
        return [SteeringMiddleware(), HumanInTheLoopMiddleware({"risky": True})]

    def graph(self, saver: AsyncSqliteSaver) -> Any:
        model, tools = ScriptedModel(script=self.model), self.tools(interrupts=False)
        return create_agent(model, tools, middleware=self.middleware(), checkpointer=saver)
