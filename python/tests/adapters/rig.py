"""An agent under test, with a hook at every step of its turns."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

import midturn
from midturn.adapters import Adapter

from .script import Entry, respond, tags, validate

CHAT = "chat/1"
PHOTO = "https://example.invalid/photo.png"

SAME_AS_A_NEIGHBOUR = {"before ack", "after writes"}
"""Steps that are not counted, since what is on disk there is the same as at the step before or after."""


class Rig:
    """A queue and a framework's store in one folder. What must outlive a kill is in files there."""

    photo: ClassVar[Any]
    """An attachment in the framework's form, with the URL `PHOTO`."""
    small_limit: ClassVar[dict[str, Any]]
    """Options under which a run may call the model only a few times."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.hooks: dict[str, Callable[[], Awaitable[object]]] = {}
        self.options: dict[str, Any] = {}
        self.steps: list[str] = []
        self.at_step: dict[int, Callable[[], Awaitable[object]]] = {}
        self.requests: list[list[Entry]] = []
        self.errors: list[Exception] = []
        self.queue = midturn.AsyncQueue(folder / "queue.db")

    def open(self, **options: Any) -> AbstractAsyncContextManager[Adapter]:
        raise NotImplementedError

    async def transcript(self) -> list[Entry]:
        raise NotImplementedError

    async def step(self, name: str) -> None:
        if name not in SAME_AS_A_NEIGHBOUR:
            self.steps.append(name)
            if hook := self.at_step.get(len(self.steps)):
                await hook()
        if hook := self.hooks.get(name):
            await hook()

    def stepped(self, name: str, call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        """The same call, with a step on each side."""

        async def between_steps(*args: Any, **kwargs: Any) -> Any:
            await self.step(f"before {name}")
            result = await call(*args, **kwargs)
            await self.step(f"after {name}")
            return result

        return between_steps

    async def model(self, entries: list[Entry]) -> Entry:
        self.requests.append(entries)
        response = respond(entries)
        await self.step("answering" if response.is_answer else "calling")
        return response

    async def tool(self, name: str) -> str:
        await self.step(f"tool {name}")
        self.note("tools", name)
        await self.step(f"tool {name} done")
        return f"{name} done"

    def note(self, log: str, line: str) -> None:
        with (self.folder / log).open("a") as file:
            file.write(line + "\n")

    def notes(self, log: str) -> list[str]:
        return (self.folder / log).read_text().splitlines() if (self.folder / log).exists() else []

    async def say(self, text: str, **options: Any) -> midturn.Receipt:
        """Enqueues a text, once however often a retried step says it."""
        return await self.queue.enqueue(CHAT, text, **{"key": text, "command": "detect", **options})

    async def command(self, text: str) -> midturn.Receipt:
        return await self.say(text, key=None)

    async def stop(self) -> None:
        """Presses Stop from within a step, which never ends by itself."""
        await self.queue.interrupt(CHAT)
        await asyncio.Event().wait()

    @asynccontextmanager
    async def handler(self) -> AsyncIterator[Callable[[midturn.AsyncTurn], Awaitable[None]]]:
        async def on_reply(turn: midturn.AsyncTurn, text: str) -> None:
            await self.step("reply")
            self.note("replies", text)

        async def on_approval(turn: midturn.AsyncTurn, requests: list[Any]) -> None:
            self.note("approvals", str(requests))
            await self.step("approval")

        async def handle(turn: midturn.AsyncTurn) -> None:
            try:
                await adapter(turn)
            except Exception as error:
                self.errors.append(error)
                raise
            await self.step("finishing")

        ack: Any = midturn.AsyncClaim.ack
        async with self.open(**{"on_reply": on_reply, "on_approval": on_approval, **self.options}) as adapter:
            with patch.object(midturn.AsyncClaim, "ack", self.stepped("ack", ack)):
                yield handle

    async def serve(self, *, errors: int = 0) -> None:
        """Runs turns until none can begin."""
        self.errors = []
        async with self.handler() as handle:
            await self.queue.serve(handle, CHAT, until_idle=True).run()
        if len(self.errors) > errors:
            raise self.errors[errors]
        assert len(self.errors) == errors

    async def run_turn(self) -> None:
        """Runs the next turn, and raises its error."""
        turn = await self.queue.next_turn(CHAT, timeout=60)
        assert turn
        async with self.handler() as handle, turn:
            await handle(turn)

    async def summary(self) -> list[str]:
        """The transcript in short, once it is known to be valid, with nothing left in the queue."""
        entries = await self.transcript()
        validate(entries)
        for state in ("pending", "claimed"):
            assert [record async for record in self.queue.records(CHAT, state=state)] == []
        return [
            " ".join(["user", *tags(entry.text), *entry.images]) if entry.role == "user" else entry.text
            for entry in entries
            if entry.role != "assistant" or entry.is_answer
        ]


async def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
    await asyncio.Event().wait()
