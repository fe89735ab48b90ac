"""Awaits native calls on an asyncio loop.

A call is a Rust future that its own task polls, so cancelling the task drops the future, which gives back whatever it
had taken. The queue's threads wake a loop by writing to a socket, and so need neither the GIL nor the interpreter.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import socket
import weakref
from typing import TypeVar

from . import _native

T = TypeVar("T")


class _Wakeups:
    """The calls that wait on one loop. It refers to the loop only through them, so a loop that has ended is freed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.waiting: dict[int, asyncio.Future[None]] = {}
        self._socket, other_end = socket.socketpair()
        self._socket.setblocking(False)
        other_end.setblocking(False)
        self.native = _native.Wakeups(other_end.detach())
        weakref.finalize(self, self._socket.close).atexit = False
        try:
            loop.add_reader(self._socket, self._on_readable)
        except NotImplementedError:
            # The default loop of Windows cannot watch a socket, but it can read from one.
            self._reader = loop.create_task(self._read(loop))

    def _on_readable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._socket.recv(4096)
        self._wake()

    async def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        while await loop.sock_recv(self._socket, 4096):
            self._wake()

    def _wake(self) -> None:
        for token in self.native.take():
            future = self.waiting.get(token)
            if future is not None and not future.done():
                future.set_result(None)


# Each loop keeps its own entry alive, through the callback that it was given.
_loops: weakref.WeakValueDictionary[int, _Wakeups] = weakref.WeakValueDictionary()
_tokens = itertools.count()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loops.clear)


async def run(call: _native.Call[T]) -> T:
    loop = asyncio.get_running_loop()
    wakeups = _loops.get(id(loop))
    if wakeups is None:
        wakeups = _loops[id(loop)] = _Wakeups(loop)
    token = next(_tokens)
    try:
        while (result := call.poll(wakeups.native, token)) is None:
            wakeups.waiting[token] = woken = loop.create_future()
            await woken
        return result[0]
    finally:
        wakeups.waiting.pop(token, None)
        call.cancel()
