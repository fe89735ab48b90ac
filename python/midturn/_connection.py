"""The life of a queue: opening, listeners, forks, closing and the interpreter's exit."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, TypeAlias

from . import _arguments as arguments
from . import _native, _values
from ._arguments import Duration
from ._claim import Scope
from ._clock import ManualClock
from ._errors import ClosedError, InvalidError
from ._metrics import LoggingListener
from ._turn import TurnOptions, native_options
from ._twins import call
from ._values import Event, Fields

log = logging.getLogger("midturn")

StrPath: TypeAlias = str | os.PathLike[str]
Listener: TypeAlias = Callable[[Event], object] | LoggingListener


def path(name: str, value: StrPath) -> str:
    """An absolute path, which still names the same file after the process has changed its directory."""
    if not isinstance(value, str | os.PathLike):
        raise arguments.wrong_type(name, "a str or a path", value)
    if not os.fspath(value):
        raise InvalidError(f"{name} is empty")
    return str(Path(value).absolute())


class Connection(Scope):
    def __init__(
        self,
        location: StrPath,
        *,
        turns: TurnOptions | None = None,
        listeners: Iterable[Listener] = (),
        create: bool = True,
        durability: Literal["power-safe", "relaxed"] | None = None,
        busy_timeout: Duration | None = None,
        reap_every: Duration | None = 1,
        clock: ManualClock | None = None,
    ) -> None:
        """Opens a queue.

        Args:
            location: A SQLite file, a postgresql:// URL, or ":memory:" for a queue that keeps nothing.
            turns: How turns take their input.
            listeners: These also hear what expired while no process was running; see `add_listener`.
            create: Whether a missing file, or missing tables, are created.
            durability: For SQLite. With "relaxed" a power cut can undo the latest writes, but a kill cannot.
            busy_timeout: For SQLite. How long a write waits for another's lock, 10 s by default.
            reap_every: The pause between passes of the background reaper. None turns it off.
            clock: A `ManualClock` for tests. Time-outs still run on real time.
        """
        if clock is not None and not isinstance(clock, ManualClock):
            raise arguments.wrong_type("clock", "a midturn.ManualClock", clock)
        is_file = not (isinstance(location, str) and (location == ":memory:" or "://" in location))
        self._location = path("location", location) if is_file else str(location)
        self._settings = _native.Settings(
            self._location,
            is_file,
            native_options("turns", turns),
            arguments.flag("create", create),
            durability,
            arguments.optional_seconds("busy_timeout", busy_timeout),
            arguments.optional_seconds("reap_every", reap_every),
            None if clock is None else clock._native,
        )
        self._listeners: list[tuple[Listener, _native.Listener]] = []
        self._native = _native.Queue(self._settings)
        self._is_open = False
        self._is_closed = False
        for listener in listeners:
            self.add_listener(listener)
        _connections.add(self)
        self._on_created()

    def _on_created(self) -> None:
        pass

    def __repr__(self) -> str:
        # A URL may hold a password.
        scheme, is_url, _ = self._location.partition("://")
        return f"<{type(self).__name__} {scheme + '://…' if is_url else self._location}>"

    async def _open(self) -> _native.Queue:
        """The native queue, which is opened at its first use in each process."""
        if not self._is_open:
            if self._is_closed:
                raise ClosedError("the queue is closed")
            await self._run(self._native.open())
            self._is_open = True
        return self._native

    def _forget_parent(self) -> None:
        self._native, self._is_open = _native.Queue(self._settings), False
        self._native.set_listeners([native for _, native in self._listeners])

    def _closing(self) -> _native.Call[None]:
        self._is_closed, self._is_open = True, False
        return self._native.close()

    @call
    async def close(self) -> None:
        """Closes the queue. Its waits raise `ClosedError`, and its servers shut down.

        Claims and turns that are still held can be settled, and keep the database open until they are freed.
        """
        await self._run(self._closing())

    def _let_go(self) -> None:
        self._closing().cancel()

    async def _leave(self, error: BaseException | None) -> None:
        await self._run(self._closing())

    def add_listener(self, listener: Listener) -> None:
        """Has a function called with each `Event` that this object or its reaper causes, after the commit.

        It may call the queue. An exception from it is logged, and goes no further. `follow` hears every process.
        """
        if isinstance(listener, LoggingListener):
            native = _native.Listener(listener._native)
        else:
            native = _native.Listener(self._caller(listener))
        self._set_listeners([*self._listeners, (listener, native)])

    def remove_listener(self, listener: Listener) -> bool:
        """Removes a listener. False if it was already gone."""
        before = len(self._listeners)
        self._set_listeners([pair for pair in self._listeners if pair[0] != listener])
        return len(self._listeners) < before

    def _set_listeners(self, listeners: list[tuple[Listener, _native.Listener]]) -> None:
        self._listeners = listeners
        self._native.set_listeners([native for _, native in listeners])

    def _caller(self, listener: Callable[[Event], object]) -> Callable[[Fields], None]:
        """The function through which the native module calls a listener."""
        arguments.plain_function("listener", listener)
        return lambda fields: notify(listener, fields)


def notify(listener: Callable[[Event], object], fields: Fields) -> None:
    try:
        listener(_values.event(fields))
    except Exception:
        log.exception("a listener failed")


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _after_fork() -> None:
    for connection in list(_connections):
        connection._forget_parent()


@atexit.register
def _before_exit() -> None:
    """Lets servers suspend their turns, and keeps the queue's threads out of the interpreter from then on."""
    with contextlib.suppress(KeyboardInterrupt):
        _native.wind_down().block()
    _native.leave_interpreter()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
_native.forward_logs(lambda level, message: log.log(level, "%s", message))
