"""Inputs in a consumer's hands."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterable, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, overload
from uuid import UUID

from . import _arguments as arguments
from . import _native
from ._errors import Error
from ._input import Input, wrap
from ._twins import Awaiting, Blocking, Twin, call, complete

if TYPE_CHECKING:
    from typing_extensions import Self


def describe(error: BaseException) -> str:
    """An exception as the reason of a failure."""
    return "".join(traceback.format_exception_only(error)).strip().encode(errors="backslashreplace").decode()


class Scope(Twin):
    """Something that a `with` block ends, in one way or another."""

    async def _leave(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _let_go(self) -> None:
        """Gives back what it holds, in the background. A native call that is dropped unmade does that."""


class BlockingScope(Scope, Blocking):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        complete(self._leave(error))


class AwaitingScope(Scope, Awaiting):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        # A coroutine that is being closed may not await.
        if isinstance(error, GeneratorExit):
            self._let_go()
        else:
            await self._leave(error)


class BaseClaim(Scope, Sequence[Input]):
    def __init__(self, native: _native.Claim) -> None:
        self._native = native
        self._inputs = [*map(wrap, native.inputs())]

    def __len__(self) -> int:
        return len(self._inputs)

    def __iter__(self) -> Iterator[Input]:
        return iter(self._inputs)

    @overload
    def __getitem__(self, index: int) -> Input: ...
    @overload
    def __getitem__(self, index: slice) -> list[Input]: ...
    def __getitem__(self, index: int | slice) -> Input | list[Input]:
        return self._inputs[index]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inputs!r})"

    @property
    def is_settled(self) -> bool:
        """Whether it has been acked, released, failed or abandoned. Its inputs can still be read then."""
        return self._native.is_settled

    def split_off(self, at: int) -> Self:
        """Moves the inputs from index `at` on into a claim of their own."""
        rest = type(self)(self._native.split_off(arguments.count("at", at)))
        self._inputs = [*map(wrap, self._native.inputs())]
        return rest

    @call
    async def skip_saved(self, saved: Iterable[UUID | str]) -> None:
        """Acks the inputs that a transcript already has, by their uuids, and keeps the rest.

        Call it before you merge: a batch can grow between deliveries, so a repeat is known only by its own uuid.
        """
        acking = self._native.skip_saved([arguments.uuid("each saved uuid", uuid) for uuid in saved])
        self._inputs = [*map(wrap, self._native.inputs())]
        await self._run(acking)

    @call
    async def ack(self) -> None:
        """Confirms the inputs, durably, and erases their content."""
        await self._run(self._native.ack())

    @call
    async def release(self) -> None:
        """Puts the inputs back in their old place, without a failure."""
        await self._run(self._native.release())

    @call
    async def fail(self, reason: str) -> None:
        """Puts the inputs back, to be tried again after a back-off of a second, which doubles up to a minute."""
        await self._run(self._native.fail(reason))

    @call
    async def report_crash(self, reason: str) -> None:
        """Puts the inputs back as if this process had died, for a consumer whose work runs in another."""
        await self._run(self._native.report_crash(reason))

    @call
    async def abandon(self, reason: str) -> None:
        """Makes the inputs dead at once, because they will never work."""
        await self._run(self._native.abandon(reason))

    def _let_go(self) -> None:
        if not self._native.is_settled:
            self._native.release().cancel()

    async def _leave(self, error: BaseException | None) -> None:
        if self._native.is_settled:
            return
        if error is None:
            return await self._run(self._native.ack())
        # The inputs go back even if this write fails, and the block's own exception is the one that matters.
        with contextlib.suppress(Error):
            is_failure = isinstance(error, Exception)
            await self._run(self._native.fail(describe(error)) if is_failure else self._native.release())


class Claim(BaseClaim, BlockingScope):
    """A sequence of inputs that are yours until you settle them, however long that takes.

    A `with` block acks it on a clean exit, fails it on an exception, and releases it on Ctrl-C or `sys.exit`, unless
    the block has settled it. A claim that is freed unsettled is released.
    """


class AsyncClaim(BaseClaim, AwaitingScope):
    """The async form of `Claim`. An `async with` block that is cancelled releases it."""
