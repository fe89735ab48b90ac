"""A FastAPI and LangGraph chat service. What people send during an answer is queued, merged and answered next.

    python examples/chat_service.py                 # with a scripted model
    python examples/chat_service.py --base-url http://localhost:11434/v1 --model qwen3

    curl -N localhost:8000/chats/1/events
    curl localhost:8000/chats/1/messages --json '{"text": "plan a weekend in Busan"}'
    curl localhost:8000/chats/1/stop -X POST

It has no authentication, so it listens on loopback only.
"""

import argparse
import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import SystemMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, SecretStr

import midturn
from midturn.adapters.langgraph import LangGraphAdapter
from midturn.prompt import Language

PERSONA = "You are a concise travel planner."


class Said(BaseModel):
    text: str
    key: str | None = None
    """The client's own id for the message, which makes a retried request safe."""


class Audience:
    """The open event streams of this process."""

    def __init__(self) -> None:
        self._streams: dict[asyncio.Queue[ServerSentEvent], str] = {}

    def tell(self, context: str | None, event: str, **data: Any) -> None:
        for stream, followed in self._streams.items():
            if followed == context:
                stream.put_nowait(ServerSentEvent(event=event, data=data))

    async def listen(self, context: str) -> AsyncIterator[ServerSentEvent]:
        stream: asyncio.Queue[ServerSentEvent] = asyncio.Queue()
        self._streams[stream] = context
        try:
            yield ServerSentEvent(event="ready", data={})
            while True:
                yield await stream.get()
        finally:
            del self._streams[stream]


def create_app(folder: Path, language: Language, model_for: Callable[[str], BaseChatModel]) -> FastAPI:
    queue, audience = midturn.AsyncQueue(folder / "queue.db"), Audience()
    persona = SystemMessage(f"{PERSONA}\n\n{midturn.prompt.guidance(language)}")

    async def answer(state: MessagesState) -> dict[str, Any]:
        model = model_for(state["messages"][-1].text)
        return {"messages": [await model.ainvoke([persona, *state["messages"]])]}

    async def on_stream(turn: midturn.AsyncTurn, event: Any) -> None:
        chunk, _ = event
        if chunk.text:
            audience.tell(turn.context, "token", turn=turn.id, text=chunk.text)

    async def on_reply(turn: midturn.AsyncTurn, text: str) -> None:
        audience.tell(turn.context, "answer", turn=turn.id, text=text)

    def on_event(event: midturn.Event) -> None:
        if event.turn:
            audience.tell(event.context, event.name, turn=event.turn)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with queue, AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
            app.state.graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(saver)
            adapter = LangGraphAdapter(app.state.graph, language=language, on_stream=on_stream, on_reply=on_reply)
            queue.add_listener(on_event)
            async with queue.serve(adapter, prefix="chat/"):
                yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/chats/{chat}/messages", status_code=202)
    async def send(chat: str, said: Said) -> dict[str, Any]:
        try:
            receipt = await queue.enqueue(f"chat/{chat}", said.text, key=said.key, command="detect")
        except (midturn.InvalidError, midturn.TooLargeError) as error:
            raise HTTPException(422, str(error)) from error
        is_queued = receipt.state == "pending" and receipt.is_turn_running
        if is_queued and not receipt.is_duplicate:
            audience.tell(f"chat/{chat}", "queued", uuid=str(receipt.uuid), depth=receipt.depth)
        return {"uuid": receipt.uuid, "queued": is_queued}

    @app.get("/chats/{chat}/messages")
    async def transcript(chat: str) -> list[dict[str, str]]:
        state = await app.state.graph.aget_state({"configurable": {"thread_id": f"chat/{chat}"}})
        return [{"role": message.type, "text": message.text} for message in state.values.get("messages", [])]

    @app.get("/chats/{chat}/events", response_class=EventSourceResponse)
    async def events(chat: str) -> AsyncIterator[ServerSentEvent]:
        async for event in audience.listen(f"chat/{chat}"):
            yield event

    @app.post("/chats/{chat}/stop")
    async def stop(chat: str, turn: str | None = None) -> dict[str, bool]:
        """With the id from a `begun` event, a click that comes late or twice spares the next turn."""
        try:
            return {"stopped": await queue.interrupt(f"chat/{chat}", turn=turn)}
        except midturn.InvalidError as error:
            raise HTTPException(422, str(error)) from error

    return app


def choose_model(options: argparse.Namespace) -> Callable[[str], BaseChatModel]:
    if options.base_url is None:
        return lambda text: FakeListChatModel(responses=[f"You said: {text}"], sleep=options.delay)
    from langchain_openai import ChatOpenAI

    key = SecretStr(os.environ.get("OPENAI_API_KEY", "none"))
    model = ChatOpenAI(base_url=options.base_url, model=options.model, api_key=key)
    return lambda text: model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--data", type=Path, default=Path("chat-data"), help="the folder of the two databases")
    parser.add_argument("--language", choices=["english", "korean"], default="english")
    parser.add_argument("--delay", type=float, default=0.1, help="the scripted model's seconds for each character")
    parser.add_argument("--base-url", help="an OpenAI-compatible server, which gets OPENAI_API_KEY as its key")
    parser.add_argument("--model", help="the model's name on that server")
    options = parser.parse_args()
    if (options.base_url is None) != (options.model is None):
        parser.error("--base-url and --model go together")
    os.environ["LANGSMITH_TRACING_V2"] = "false"
    options.data.mkdir(parents=True, exist_ok=True)
    app = create_app(options.data, options.language, choose_model(options))
    uvicorn.run(app, port=options.port, timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main()
