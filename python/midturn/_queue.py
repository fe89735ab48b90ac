"""The calls of a queue."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar
from uuid import UUID

from . import _arguments as arguments
from . import _native, _values
from ._arguments import ALL, All, Duration, contexts
from ._claim import AsyncClaim, AwaitingScope, BlockingScope, Claim
from ._connection import Connection, StrPath, notify, path
from ._input import Input, InputOptions, Mode, Predicate, Priority, predicate, unwrap, unwrap_all, wrap
from ._serve import AsyncServer, Server
from ._transaction import AsyncTransaction, Transaction
from ._turn import AsyncTurn, BaseTurn, ClaimT, TransactionT, Turn, TurnOptions, native_options
from ._twins import NextPage, call, complete, entered, paged
from ._values import (
    ContextStats,
    Event,
    Fields,
    Imported,
    Overflow,
    Policy,
    Reaped,
    Receipt,
    Record,
    Released,
    State,
    Stats,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

TurnT = TypeVar("TurnT", bound=BaseTurn[Any, Any])


class PolicyChanges(TypedDict, total=False):
    ttl: Duration | None
    cap: int | None
    total_cap: int | None
    overflow: Overflow
    max_failures: int
    retention: Duration
    retry_for: Duration


_POLICY_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "ttl": arguments.optional_seconds,
    "cap": arguments.optional_count,
    "total_cap": arguments.optional_count,
    "overflow": lambda name, value: value,
    "max_failures": lambda name, value: arguments.count(name, value, bits=32),
    "retention": arguments.seconds,
    "retry_for": arguments.seconds,
}


def _filter(among: _native.Contexts, where: Predicate | None, limit: int | None) -> _native.Filter:
    return _native.Filter(among, predicate(where), arguments.optional_count("limit", limit))


def _target(uuid: UUID | str | None, context: str | None, key: str | None) -> _native.Target:
    if uuid is not None and context is None and key is None:
        return _native.Target(arguments.uuid("uuid", uuid), None, None)
    if uuid is None and context is not None and key is not None:
        return _native.Target(None, context, key)
    raise TypeError("give a uuid, or else context= and key=")


class BaseQueue(Connection, Generic[ClaimT, TurnT, TransactionT]):
    _claim: type[ClaimT]
    _turn: type[TurnT]
    _transaction: type[TransactionT]

    # Producing

    @call
    async def enqueue(self, context: str, text: str, **options: Unpack[InputOptions]) -> Receipt:
        """Stores an input, with the keywords of `Input`. Once this returns, it survives a kill and a power cut."""
        item = Input(context, text, **options)._native
        return _values.receipt(await self._run((await self._open()).enqueue(item)))

    @call
    async def enqueue_all(self, inputs: Iterable[Input]) -> list[Receipt]:
        """Stores inputs in order, in one commit: all of them or none."""
        items = unwrap_all(inputs)
        return [_values.receipt(fields) for fields in await self._run((await self._open()).enqueue_all(items))]

    @call
    async def import_all(self, inputs: Iterable[Input]) -> Imported:
        """As `enqueue_all`, for more than fit in memory. Writers wait for the iterator, which may not call a queue."""
        items = map(unwrap, inputs)
        return Imported(*await self._run((await self._open()).import_all(lambda: next(items, None))))

    def transaction(self) -> TransactionT:
        """Starts a commit that holds any acks and new inputs."""
        return self._transaction(self._open)

    # Consuming

    @entered
    async def claim(
        self,
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        max_priority: Priority = "next",
        where: Predicate | None = None,
        limit: int | None = None,
        timeout: Duration | None = 0,
    ) -> ClaimT:
        """Claims the waiting inputs of `max_priority` or more urgent. They come back unless they are acked.

        If there are none it waits for `timeout`, or for ever with None, and then gives an empty claim. `where` runs
        inside the transaction, perhaps on another thread, may see an input twice, and may not call a queue.
        """
        wanted, patience = _filter(contexts(context, prefix), where, limit), arguments.timeout(timeout)
        return self._claim(await self._run((await self._open()).claim(wanted, max_priority, patience)))

    # Turns

    @call
    async def submit(self, context: str, text: str, **options: Unpack[InputOptions]) -> TurnT | Receipt:
        """Stores an input and, in the same step, begins a turn if its context is idle. If not, it gives a receipt.

        Where callers can be cancelled, as HTTP handlers are, let them only `enqueue`, and `serve`.
        """
        item = Input(context, text, **options)._native
        turn, receipt = await self._run((await self._open()).submit(item))
        return _values.receipt(receipt) if turn is None else self._turn(turn)

    @call
    async def begin_turn(self, context: str) -> TurnT | None:
        """Begins a turn even if no input waits. None if one is running, or the context is paused or suspended."""
        turn = await self._run((await self._open()).begin_turn(context))
        return None if turn is None else self._turn(turn)

    @call
    async def next_turn(
        self, context: str | All | None = None, *, prefix: str | None = None, timeout: Duration | None = None
    ) -> TurnT | None:
        """Waits until one of the contexts has work and no running turn, and begins a turn there. None on time-out."""
        among, patience = contexts(context, prefix), arguments.timeout(timeout)
        turn = await self._run((await self._open()).next_turn(among, patience))
        return None if turn is None else self._turn(turn)

    @call
    async def interrupt(
        self,
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        turn: str | None = None,
        waiting: Literal["keep", "pause", "discard"] = "keep",
    ) -> bool:
        """The Stop button, from any process. True if there was a turn to stop.

        It raises the signal of a running turn, and gives up one that is suspended or backing off. The `waiting` input
        runs next, is kept in a paused context, or is cancelled. With the id of a `turn`, it spares any other.
        """
        among = contexts(context, prefix)
        return await self._run((await self._open()).interrupt(among, turn, waiting))

    # Changing what waits

    @call
    async def cancel(
        self, uuid: UUID | str | None = None, *, context: str | None = None, key: str | None = None
    ) -> bool:
        """Cancels a pending input and erases its content. False if it is claimed or gone, or the uuid is unknown.

        A cancel by key that comes before its input is remembered.
        """
        target = _target(uuid, context, key)
        return await self._run((await self._open()).cancel(target))

    @call
    async def edit(
        self,
        uuid: UUID | str | None = None,
        *,
        context: str | None = None,
        key: str | None = None,
        text: str | None = None,
        priority: Priority | None = None,
        mode: Mode | None = None,
        due: datetime | Duration | None = None,
        move_to: Literal["front", "back"] | None = None,
        before: UUID | str | None = None,
        after: UUID | str | None = None,
        hold_for: Duration | None = None,
    ) -> Input | None:
        """Changes or moves a pending input, and gives the new version. If a claim came first: `WrongStateError`.

        An edit by key that comes before its input gives None, and its text is remembered. `hold_for` keeps it, and
        what is behind it, waiting in place, as while a person edits it. Zero ends a hold.
        """
        if sum(place is not None for place in (move_to, before, after)) > 1:
            raise TypeError("give only one of move_to, before and after")
        target = _target(uuid, context, key)
        edit = _native.Edit(
            text,
            priority,
            mode,
            *arguments.due(due),
            move_to,
            None if before is None else arguments.uuid("before", before),
            None if after is None else arguments.uuid("after", after),
            arguments.optional_seconds("hold_for", hold_for),
        )
        edited = await self._run((await self._open()).edit(target, edit))
        return None if edited is None else wrap(edited)

    @call
    async def recall(
        self,
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        where: Predicate | None = None,
        limit: int | None = None,
    ) -> list[Input]:
        """Cancels the matching pending inputs and gives them back, as an up-arrow key would."""
        wanted = _filter(contexts(context, prefix), where, limit)
        return [wrap(item) for item in await self._run((await self._open()).recall(wanted))]

    @call
    async def clear(self, context: str) -> int:
        """Cancels every pending input of a context, and counts them."""
        return await self._run((await self._open()).clear(context))

    @call
    async def requeue(self, uuid: UUID | str) -> None:
        """Makes a dead, expired, evicted or drained input pending again."""
        number = arguments.uuid("uuid", uuid)
        await self._run((await self._open()).requeue(number))

    @call
    async def pause(self, context: str | All | None = None, *, prefix: str | None = None) -> None:
        """Pauses contexts, for every process and across restarts: they accept input and hand out none."""
        among = contexts(context, prefix)
        await self._run((await self._open()).pause(among))

    @call
    async def resume(self, context: str | All | None = None, *, prefix: str | None = None) -> None:
        """Lifts the pause, back-off or delay of contexts."""
        among = contexts(context, prefix)
        await self._run((await self._open()).resume(among))

    @call
    async def release(self, context: str) -> Released:
        """Takes a context's claims and turn from an agent that is alive but hung, without a failure."""
        return Released(*await self._run((await self._open()).release(context)))

    # Looking

    @call
    async def status(
        self, uuid: UUID | str | None = None, *, context: str | None = None, key: str | None = None
    ) -> Record | None:
        """What became of an input. None if it was never stored, or has been pruned."""
        target = _target(uuid, context, key)
        fields = await self._run((await self._open()).status(target))
        return None if fields is None else _values.record(fields)

    @call
    async def peek(
        self, context: str | All | None = None, *, prefix: str | None = None, where: Predicate | None = None
    ) -> Input | None:
        """The input that would be handed out first."""
        wanted = _filter(contexts(context, prefix, default=ALL), where, None)
        item = await self._run((await self._open()).peek(wanted))
        return None if item is None else wrap(item)

    @call
    async def snapshot(
        self,
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        max_priority: Priority = "later",
        where: Predicate | None = None,
        limit: int | None = None,
    ) -> list[Input]:
        """The pending inputs in the order in which they leave, as of one instant."""
        wanted = _filter(contexts(context, prefix, default=ALL), where, limit)
        return [wrap(item) for item in await self._run((await self._open()).snapshot(wanted, max_priority))]

    @paged
    def records(
        self,
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        state: State = "pending",
        where: Predicate | None = None,
        limit: int | None = None,
    ) -> NextPage[Record]:
        """Iterates over the inputs in one state, in bounded memory. It may or may not see what changes meanwhile."""
        pages = _native.Records(_filter(contexts(context, prefix, default=ALL), where, limit), state)

        async def next_page() -> list[Record]:
            return [_values.record(fields) for fields in await self._run(pages.next_page(await self._open()))]

        return next_page

    @call
    async def history(
        self, context: str | All | None = None, *, prefix: str | None = None, after: int = 0, limit: int = 100
    ) -> list[Record]:
        """Inputs that have left the queue, by sequence. For the next page, pass the last one's as `after`."""
        page = contexts(context, prefix, default=ALL), arguments.count("after", after), arguments.count("limit", limit)
        return [_values.record(fields) for fields in await self._run((await self._open()).history(*page))]

    @call
    async def depth(self, context: str) -> int:
        """How many inputs wait in one context."""
        return await self._run((await self._open()).depth(context))

    @call
    async def size(self) -> int:
        """How many inputs wait in all contexts."""
        return await self._run((await self._open()).size())

    @call
    async def stats(self) -> Stats:
        """Counts by state, and a summary of each active context. It reads the whole of history."""
        return _values.stats(await self._run((await self._open()).stats()))

    @call
    async def context_stats(self, context: str) -> ContextStats:
        """One context's summary, even if it is idle. It reads no history."""
        return _values.context_stats(await self._run((await self._open()).context_stats(context)))

    @call
    async def event_cursor(self) -> str:
        """The present, as a cursor for `follow`."""
        return await self._run((await self._open()).event_cursor())

    @paged
    def follow(
        self,
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        after: str | None = None,
        timeout: Duration | None = None,
    ) -> NextPage[Event]:
        """Iterates over the events of every process, without their text, and waits for more.

        It begins `after` a cursor, or at "start" with the oldest that is kept, or else at the moment when it is first
        advanced. It ends once nothing has happened for `timeout`.
        """
        among, patience = contexts(context, prefix, default=ALL), arguments.timeout(timeout)

        async def next_page() -> list[Event]:
            nonlocal after
            queue = await self._open()
            if after is None:
                after = await self._run(queue.event_cursor())
            events, after = await self._run(queue.follow(among, after, patience))
            return [_values.event(fields) for fields in events]

        return next_page

    # Operating

    @call
    async def policy(self) -> Policy:
        """The stored policy."""
        return _values.policy(await self._run((await self._open()).policy()))

    @call
    async def update_policy(self, **changes: Unpack[PolicyChanges]) -> Policy:
        """Changes the named fields of the stored `Policy`, for every process, and gives the result."""
        if unknown := changes.keys() - _POLICY_CHECKS.keys():
            raise TypeError(f"a policy has no field {min(unknown)!r}")
        checked = {name: _POLICY_CHECKS[name](name, value) for name, value in changes.items()}
        return _values.policy(await self._run((await self._open()).update_policy(checked)))

    @call
    async def reap(self) -> Reaped:
        """Runs one pass of the reaper now."""
        return Reaped(*await self._run((await self._open()).reap()))

    @call
    async def purge(self, state: State) -> int:
        """Deletes every input in one state of history, and counts them. Their uuids and keys are forgotten."""
        return await self._run((await self._open()).purge(state))

    @call
    async def check(self) -> list[str]:
        """Checks the storage and every live input, and describes each problem. Empty means sound."""
        return await self._run((await self._open()).check())

    @call
    async def repair(self) -> None:
        """Mends what `check` reports of wrong counts."""
        await self._run((await self._open()).repair())

    @call
    async def backup(self, to: StrPath) -> None:
        """Writes a consistent copy of a SQLite database to a new file, while writers go on."""
        target = path("to", to)
        await self._run((await self._open()).backup(target))


def _server(
    among: _native.Contexts, concurrency: int, options: TurnOptions | None, grace: Duration, until_idle: bool
) -> _native.Server:
    return _native.Server(
        among,
        arguments.count("concurrency", concurrency, bits=31),
        native_options("options", options),
        arguments.seconds("grace", grace),
        arguments.flag("until_idle", until_idle),
    )


class Queue(BaseQueue[Claim, Turn, Transaction], BlockingScope):
    """A durable queue of mid-turn input, in a SQLite file or in PostgreSQL.

    Threads may share it, and a forked child opens it again by itself. A `with` block closes it.
    """

    _claim = Claim
    _turn = Turn
    _transaction = Transaction

    def _on_created(self) -> None:
        complete(self._open())

    def serve(
        self,
        handler: Callable[[Turn], object],
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        concurrency: int = 16,
        options: TurnOptions | None = None,
        grace: Duration = 5,
        until_idle: bool = False,
    ) -> Server:
        """Makes a server that runs `handler` for each turn of the contexts, in a `with` block or in its `run`.

        A return finishes the turn, and an exception fails it and is logged. At the shutdown, turns that outlast `grace`
        are suspended. With `until_idle` it also ends once no turn is running and none can begin.
        """
        arguments.plain_function("handler", handler)
        return Server(_server(contexts(context, prefix), concurrency, options, grace, until_idle), self._open, handler)

    def drain_for_injection(
        self,
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        max_priority: Priority = "next",
        where: Predicate | None = None,
        limit: int | None = None,
    ) -> list[Input]:
        """Selects and removes inputs in one step. After a crash they do not come back, so prefer `claim`."""
        wanted = _filter(contexts(context, prefix), where, limit)
        return [wrap(item) for item in complete(self._open()).drain(wanted, max_priority).block()]

    def dequeue(
        self, context: str | All | None = None, *, prefix: str | None = None, where: Predicate | None = None
    ) -> Input | None:
        """Drains the first matching input of any priority."""
        drained = self.drain_for_injection(context, prefix=prefix, max_priority="later", where=where, limit=1)
        return drained[0] if drained else None

    @staticmethod
    def restore(backup: StrPath, to: StrPath) -> None:
        """Replaces the SQLite database at `to`, which nobody may have open, with a copy of `backup`."""
        _native.restore(path("backup", backup), path("to", to)).block()


class AsyncQueue(BaseQueue[AsyncClaim, AsyncTurn, AsyncTransaction], AwaitingScope):
    """The asyncio form of `Queue`. No call blocks the loop, and any may be cancelled.

    It opens the database at its first call, or on entry to an `async with` block, which also closes it.
    """

    _claim = AsyncClaim
    _turn = AsyncTurn
    _transaction = AsyncTransaction

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    def serve(
        self,
        handler: Callable[[AsyncTurn], Awaitable[object]],
        context: str | All | None = None,
        *,
        prefix: str | None = None,
        concurrency: int = 16,
        options: TurnOptions | None = None,
        grace: Duration = 5,
        until_idle: bool = False,
    ) -> AsyncServer:
        """As `Queue.serve`, for an `async with` block or its `run`. A handler that outlasts `grace` is cancelled."""
        if not callable(handler):
            raise arguments.wrong_type("handler", "an async function", handler)
        native = _server(contexts(context, prefix), concurrency, options, grace, until_idle)
        return AsyncServer(native, self._open, handler)

    def _caller(self, listener: Callable[[Event], object]) -> Callable[[Fields], None]:
        """Calls a listener on the loop that added it. One that was added outside a loop runs on the queue's threads."""
        direct = super()._caller(listener)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return direct

        def on_loop(fields: Fields) -> None:
            # A loop that has closed hears no more.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(notify, listener, fields)

        return on_loop
