"""Two points of observation: every event, and every turn. Both write to the logger `midturn`."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from . import _event_loop, _native
from ._twins import block, complete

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
    """Measures the queue around each turn of an agent, and logs one line for each at INFO."""

    def __init__(self) -> None:
        self._native = _native.Metrics()

    @property
    def counts(self) -> dict[str, int]:
        """How many "executions" have ended, and how many inputs were "enqueued" and "drained" during them."""
        return dict(self._native.counts())

    @contextlib.contextmanager
    def measure(self, queue: Queue, context: str) -> Iterator[None]:
        """Measures what `queue` does in `context` during a `with` block."""
        measurement = block(self._native.begin(complete(queue._open()), context))
        try:
            yield
        finally:
            block(measurement.end())

    @contextlib.asynccontextmanager
    async def measure_async(self, queue: AsyncQueue, context: str) -> AsyncIterator[None]:
        """As `measure`, for an `async with` block."""
        measurement = await _event_loop.run(self._native.begin(await queue._open(), context))
        try:
            yield
        finally:
            await _event_loop.run(measurement.end())
