"""The right to answer in one context."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Generic, Literal, TypeAlias, TypeVar

from . import _arguments as arguments
from . import _native
from ._arguments import Duration
from ._claim import AsyncClaim, AwaitingScope, BaseClaim, BlockingScope, Claim, Scope, describe
from ._errors import Error, StoppedError
from ._input import Predicate, Priority, date, predicate
from ._transaction import AsyncTransaction, BaseTransaction, Transaction
from ._twins import call, entered

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
ClaimT = TypeVar("ClaimT", bound=BaseClaim)
TransactionT = TypeVar("TransactionT", bound=BaseTransaction)
Interrupt: TypeAlias = Literal["urgent", "stopped"]


@dataclass(frozen=True, kw_only=True)
class TurnOptions:
    """How turns take their input."""

    leftovers: Literal["batch", "sequential"] = "batch"
    """Whether the inputs that wait become one turn, or one turn each."""
    debounce: tuple[Duration, Duration] | None = None
    """Holds a seed back until nothing has arrived for the first span, but for no longer than the second."""
    max_batch_bytes: int | None = None
    """Lowers the most that a seed or a steering batch holds from 16 MiB. It always holds at least one input."""
    seed_up_to: Priority = "next"
    """The least urgent priority that starts a turn."""
    steer_up_to: Priority = "next"
    """The least urgent priority that steers a turn."""


def native_options(name: str, options: TurnOptions | None) -> _native.TurnOptions | None:
    if options is None:
        return None
    if not isinstance(options, TurnOptions):
        raise arguments.wrong_type(name, "a midturn.TurnOptions", options)
    debounce = None
    if options.debounce is not None:
        if not isinstance(options.debounce, tuple | list) or len(options.debounce) != 2:
            raise arguments.wrong_type("debounce", "a pair (quiet, at_most)", options.debounce)
        quiet, at_most = options.debounce
        debounce = (arguments.seconds("debounce", quiet), arguments.seconds("debounce", at_most))
    max_batch_bytes = arguments.optional_count("max_batch_bytes", options.max_batch_bytes)
    return _native.TurnOptions(options.leftovers, debounce, max_batch_bytes, options.seed_up_to, options.steer_up_to)


class BaseTurn(Scope, Generic[ClaimT, TransactionT]):
    _claim: type[ClaimT]
    _transaction: type[TransactionT]

    def __init__(self, native: _native.Turn) -> None:
        self._native = native

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} of {self.context!r}>"

    @property
    def context(self) -> str:
        """The context that it runs in."""
        return self._native.context

    @property
    def id(self) -> str:
        """Its id, which it keeps when it is resumed. `interrupt` can name it."""
        return self._native.id

    @property
    def owed_since(self) -> datetime:
        """When it first began, which is earlier than now if it is resumed."""
        return date(self._native.owed_since)

    @property
    def is_resumed(self) -> bool:
        """Whether it takes up a turn that crashed, failed or was suspended. Its seed is then often empty."""
        return self._native.is_resumed

    @property
    def is_command(self) -> bool:
        """Whether its seed is one command. Ack that before you run it, and it never runs twice."""
        return self._native.is_command

    def take_seed(self) -> ClaimT:
        """Takes the inputs that started the turn. Later calls give an empty claim."""
        return self._claim(self._native.take_seed())

    def transaction(self) -> TransactionT:
        """Starts a commit that is refused once this turn is lost, and that can end it."""
        return self._transaction(self._native)

    @entered
    async def steer(self, where: Predicate | None = None) -> ClaimT:
        """Claims what arrived since the last iteration boundary, or only what `where` accepts of that.

        It never takes a command, and after Stop it takes nothing.
        """
        return self._claim(await self._run(self._native.steer(predicate(where))))

    @entered
    async def wait_for_command(self, names: Iterable[str], timeout: Duration | None = None) -> ClaimT:
        """Waits for one of some commands, such as "/approve", and claims it. It is empty on time-out or Stop."""
        names = [names] if isinstance(names, str) else list(names)
        return self._claim(await self._run(self._native.wait_for_command(names, arguments.timeout(timeout))))

    @call
    async def check_signal(self) -> Interrupt | None:
        """Gives "stopped" from Stop on, "urgent" while a "now" input waits, and otherwise None."""
        return await self._run(self._native.check_signal())

    @call
    async def wait_for_signal(self, timeout: Duration | None = None) -> Interrupt | None:
        """Waits for Stop, or for a "now" input that no earlier wait has reported. None on time-out."""
        return await self._run(self._native.wait_for_signal(arguments.timeout(timeout)))

    @call
    async def wait_for_stop(self, timeout: Duration | None = None) -> bool:
        """Waits for Stop, whatever input arrives. False on time-out."""
        return await self._run(self._native.wait_for_stop(arguments.timeout(timeout)))

    @call
    async def _finish(self) -> _native.Turn | None:
        return await self._run(self._native.finish())

    @call
    async def suspend(self, delay: Duration | None = None) -> None:
        """Puts the turn aside without a failure. It is offered again, as resumed, after `delay`."""
        await self._run(self._native.suspend(arguments.optional_seconds("delay", delay)))

    @call
    async def fail(self, reason: str) -> None:
        """Ends the turn with an error. It is offered again after a back-off, or as soon as new input arrives."""
        await self._run(self._native.fail(reason))

    @call
    async def abandon(self, reason: str) -> None:
        """Gives the turn up at once, because it will never work. What it has not acked is dead."""
        await self._run(self._native.abandon(reason))

    def _followed_by(self, native: _native.Turn | None) -> Self | None:
        return None if native is None else type(self)(native)

    def _let_go(self) -> None:
        self._native.suspend(None).cancel()

    async def _leave(self, error: BaseException | None) -> None:
        if self._native.is_ended:
            return
        if error is None:
            try:
                # Unlike `finish`, this begins no next turn, which nobody would run.
                await self._run(self._native.commit([], [], (False, None)))
            except Error:
                await self._run(self._native.finish())
            except BaseException:
                # The turn is finished in the background, so a cancellation cannot turn it into a failure.
                self._native.finish().cancel()
                raise
            return
        # The turn ends even if this write fails, and the block's own exception is the one that matters.
        with contextlib.suppress(Error):
            is_failure = isinstance(error, Exception)
            await self._run(self._native.fail(describe(error)) if is_failure else self._native.suspend(None))


class Turn(BaseTurn[Claim, Transaction], BlockingScope):
    """One turn of one context. No other runs there, in any process, until it ends. Threads may share it.

    `serve` ends its turns for you. For another, a `with` block finishes it on a clean exit, fails it on an exception,
    and suspends it on Ctrl-C or `sys.exit`, unless the block has ended it. A turn that is freed unended fails.
    """

    _claim = Claim
    _transaction = Transaction

    def finish(self) -> Turn | None:
        """Ends the turn and, in the same step, begins the next one if input is waiting.

        Claims that are still unsettled are released first. If none of the seed was acked, the turn fails instead.
        """
        return self._followed_by(self._finish())


class AsyncTurn(BaseTurn[AsyncClaim, AsyncTransaction], AwaitingScope):
    """The async form of `Turn`. An `async with` block that is cancelled suspends it."""

    _claim = AsyncClaim
    _transaction = AsyncTransaction

    async def finish(self) -> AsyncTurn | None:
        """See `Turn.finish`."""
        return self._followed_by(await self._finish())

    async def unless_stopped(self, work: Awaitable[T]) -> T:
        """Awaits `work`, such as a call of a model or a `gather`. At Stop it cancels that, and raises `StoppedError`.

        If Stop has been pressed already, a coroutine is not started. Either way `work` has ended when this returns.
        """
        with contextlib.closing(work) if inspect.iscoroutine(work) else contextlib.nullcontext():
            if inspect.iscoroutine(work) and await self.wait_for_stop(0):
                raise StoppedError(self.id)
            working, stop = asyncio.ensure_future(work), asyncio.create_task(self.wait_for_stop())
            try:
                done, _ = await asyncio.wait([working, stop], return_when=asyncio.FIRST_COMPLETED)
            finally:
                working.cancel()
                stop.cancel()
                await asyncio.gather(working, stop, return_exceptions=True)
        if working in done:
            return working.result()
        stop.result()
        raise StoppedError(self.id)
