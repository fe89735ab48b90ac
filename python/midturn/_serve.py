"""Runs a handler for each turn that the crate's `serve` begins.

The crate decides when turns begin and how they end. It hands each over as a job, so that handlers run on Python's own
threads and tasks, and no thread of Rust's is inside the interpreter when that exits.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from . import _event_loop, _native
from ._claim import describe
from ._errors import StoppedError, TurnLostError
from ._turn import AsyncTurn, Turn
from ._twins import Coro, complete

if TYPE_CHECKING:
    from typing_extensions import Self

log = logging.getLogger("midturn")

# How many seconds a cancelled handler has to clean up, before its turn is suspended all the same.
CLEAN_UP = 10.0


class BaseServer:
    def __init__(self, native: _native.Server, open_queue: Callable[[], Coro[_native.Queue]]) -> None:
        self._native = native
        self._open_queue = open_queue

    def stop(self) -> None:
        """Begins the shutdown, and returns at once. Any thread or signal handler may call it.

        No new turn is taken, running ones get the grace period, and the rest are suspended without a failure.
        """
        self._native.stop()

    async def _start(self, slack: float) -> None:
        self._native.start(await self._open_queue(), slack)
        self._process = os.getpid()

    def _report(self, job: _native.Job, error: BaseException) -> None:
        # Losing the turn is how a handler that outlasts the shutdown finds out.
        if not (isinstance(error, TurnLostError) and self._native.is_stopping):
            log.error("the handler failed in context %r", job.context, exc_info=error)
        job.fail(describe(error))


class Server(BaseServer):
    """Runs a handler for each turn, each on a thread of its own; see `Queue.serve`."""

    def __init__(
        self, native: _native.Server, open_queue: Callable[[], Coro[_native.Queue]], handler: Callable[[Turn], object]
    ) -> None:
        super().__init__(native, open_queue)
        self._handler = handler
        self._outcome: Future[None] = Future()

    def run(self) -> None:
        """Serves until `stop`, Ctrl-C or an error after which the queue must be opened again."""
        with self:
            self.wait()

    def wait(self) -> None:
        """Waits until serving has ended."""
        self._outcome.result()

    def __enter__(self) -> Self:
        complete(self._start(slack=0))
        self._variables = contextvars.copy_context()
        threading.Thread(target=self._dispatch, name="midturn-serve", daemon=True).start()
        return self

    def __exit__(self, *outcome: object) -> None:
        # A forked child that leaves the block has no server to wait for.
        if self._process == os.getpid():
            self.stop()
            self.wait()

    def _dispatch(self) -> None:
        try:
            while (job := self._native.next_job().block()) is not None:
                run = self._variables.copy().run
                try:
                    threading.Thread(target=run, args=(self._handle, job), name="midturn-turn", daemon=True).start()
                except RuntimeError as error:
                    self._report(job, error)
        except BaseException as error:
            log.error("serving has ended: %s", error)
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)

    def _handle(self, job: _native.Job) -> None:
        try:
            if inspect.iscoroutine(result := self._handler(Turn(job.take_turn()))):
                result.close()
                raise TypeError("the handler gave a coroutine; serve it with an AsyncQueue")
        except BaseException as error:
            self._report(job, error)
        else:
            job.finish()


class AsyncServer(BaseServer):
    """Runs a handler for each turn, each in a task of its own; see `AsyncQueue.serve`."""

    def __init__(
        self,
        native: _native.Server,
        open_queue: Callable[[], Coro[_native.Queue]],
        handler: Callable[[AsyncTurn], Awaitable[object]],
    ) -> None:
        super().__init__(native, open_queue)
        self._handler = handler
        self._handlers: dict[asyncio.Task[None], _native.Job] = {}
        self._cancelled: set[asyncio.Task[None]] = set()
        self._is_grace_over = False

    async def run(self) -> None:
        """Serves until `stop`, its cancellation or an error after which the queue must be opened again."""
        async with self:
            await self.wait()

    async def wait(self) -> None:
        """Waits until serving has ended."""
        await asyncio.shield(self._dispatcher)

    async def __aenter__(self) -> Self:
        await self._start(slack=CLEAN_UP)
        self._dispatcher = asyncio.create_task(self._dispatch(), name="midturn-serve")
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.stop()
        if not isinstance(error, GeneratorExit):
            # A cancellation now reaches the dispatcher, and so cuts the grace period short.
            await self._dispatcher

    async def _dispatch(self) -> None:
        timer = asyncio.create_task(self._cancel_after_grace(), name="midturn-grace")
        try:
            while (job := await _event_loop.run(self._native.next_job())) is not None:
                if self._is_grace_over:
                    job.suspend()
                    continue
                task = asyncio.create_task(self._handle(job), name="midturn-turn")
                self._handlers[task] = job
                task.add_done_callback(self._on_done)
        except asyncio.CancelledError:
            self.stop()
            await self._cancel_handlers()
            while (job := await _event_loop.run(self._native.next_job())) is not None:
                job.suspend()
            raise
        except Exception as error:
            log.error("serving has ended: %s", error)
            raise
        finally:
            timer.cancel()
            await self._cancel_handlers()
            await asyncio.wait([timer])

    async def _cancel_after_grace(self) -> None:
        """Ends handlers before their turns are suspended, so that no other process resumes a turn that still writes."""
        await _event_loop.run(self._native.end_of_grace())
        self._is_grace_over = True
        await self._cancel_handlers()

    async def _cancel_handlers(self) -> None:
        # A second cancellation would cut a handler's clean-up short.
        for task in self._handlers.keys() - self._cancelled:
            task.cancel()
        self._cancelled = set(self._handlers)
        if self._handlers:
            await asyncio.wait(self._handlers)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        """Ends the job of a handler that was cancelled, perhaps before it began. Any other has ended its own."""
        job = self._handlers.pop(task)
        if task.cancelled() and not self._native.is_stopping:
            self._report(job, asyncio.CancelledError("the handler was cancelled, but not by a shutdown"))
        job.suspend()

    async def _handle(self, job: _native.Job) -> None:
        try:
            turn = AsyncTurn(job.take_turn())
            try:
                await self._handler(turn)
            except StoppedError as stopped:
                if stopped.turn_id != turn.id:
                    raise
        except (asyncio.CancelledError, GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            self._report(job, error)
            if isinstance(error, SystemExit):
                raise
        else:
            job.finish()
