"""Two points of observation: every event, and every turn. Both write to the logger `midturn`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _native
from ._twins import Blocking, complete

if TYPE_CHECKING:
    from ._queue import AsyncQueue, Queue


class LoggingListener:
    """A listener for `add_listener` that counts the events of inputs, and logs each at DEBUG without its text."""

    def __init__(self) -> None:
        self._native = _native.LoggingListener()

    @property
    def counts(self) -> dict[str, int]:
        """How many inputs were "enqueued", "drained" (or acked), "updated" and "removed"."""
        return dict(self._native.counts())


class Metrics:
    """Measures a queue around each turn of an agent, and logs one line for each at INFO.

    Share one between turns. Once it has been used, it keeps the database open until it is freed.
    """

    def __init__(self, queue: Queue | AsyncQueue) -> None:
        self._queue = queue
        self._native: tuple[_native.Queue, _native.Metrics] | None = None

    @property
    def counts(self) -> dict[str, int]:
        """How many "executions" have ended, and how many inputs were "enqueued" and "drained" during them."""
        counts = (0, 0, 0) if self._native is None else self._native[1].counts()
        return dict(zip(("executions", "enqueued", "drained"), counts, strict=True))

    def measure(self, context: str) -> Measurement:
        """Measures what happens in `context` during a `with` block, or an `async with` block for an `AsyncQueue`."""
        return Measurement(self, context)

    async def _begin(self, context: str) -> _native.Measurement:
        opened = await self._queue._open()
        # After a fork the native queue is another one.
        if self._native is None or self._native[0] is not opened:
            self._native = (opened, _native.Metrics(opened))
        return await self._queue._run(self._native[1].begin(context))


class Measurement:
    """One turn under measurement; see `Metrics.measure`."""

    def __init__(self, metrics: Metrics, context: str) -> None:
        self._metrics, self._context = metrics, context

    async def __aenter__(self) -> None:
        self._native = await self._metrics._begin(self._context)

    async def __aexit__(self, *outcome: object) -> None:
        await self._metrics._queue._run(self._native.end())

    def __enter__(self) -> None:
        if not isinstance(self._metrics._queue, Blocking):
            raise TypeError("measure an AsyncQueue with `async with`")
        complete(self.__aenter__())

    def __exit__(self, *outcome: object) -> None:
        complete(self.__aexit__())
