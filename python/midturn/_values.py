"""What calls give back. The native module gives plain tuples, and the functions here name their fields."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias
from uuid import UUID

from ._input import Input, date, optional_date, wrap

State: TypeAlias = Literal["pending", "claimed", "acked", "cancelled", "drained", "expired", "evicted", "dead"]
"""Where an input is in its life. The first two are live, and the rest are history."""

WaitReason: TypeAlias = Literal["running", "paused", "suspended", "backing-off"]
Overflow: TypeAlias = Literal["reject", "drop-oldest"]
Fields: TypeAlias = tuple[Any, ...]


# Every enqueue makes one, and a frozen dataclass takes several times as long to make.
@dataclass(slots=True)
class Receipt:
    """The answer to an enqueue."""

    uuid: UUID
    sequence: int
    state: State
    """For a duplicate, the state of the first copy."""
    is_duplicate: bool
    depth: int
    """How many inputs wait in the context, this one included."""
    is_turn_running: bool
    turn: str | None
    """The id of the turn that was running in the context, or was waiting to be resumed."""
    wait_reason: WaitReason | None
    waits_until: datetime | None


def receipt(fields: Fields) -> Receipt:
    uuid, sequence, state, is_duplicate, depth, is_running, turn, reason, until = fields
    return Receipt(UUID(int=uuid), sequence, state, is_duplicate, depth, is_running, turn, reason, optional_date(until))


@dataclass(frozen=True, slots=True)
class Record:
    """A stored input and what has become of it."""

    input: Input
    """Its content is empty once it has been acked or cancelled."""
    sequence: int
    state: State
    failures: int
    reason: str | None
    """Why it last failed or was removed."""
    changed_at: datetime
    expires_at: datetime | None
    held_until: datetime | None
    """When its hold or back-off ends, if it is in one."""


def record(fields: Fields) -> Record:
    native, sequence, state, failures, reason, (changed_at, *ends) = fields
    return Record(wrap(native), sequence, state, failures, reason, date(changed_at), *map(optional_date, ends))


@dataclass(frozen=True, slots=True)
class Event:
    """One committed change to an input, a turn or a pause."""

    name: str
    """Of an input: enqueued, drained, updated, cancelled, expired, evicted or dead. Of a turn: begun, finished, failed,
    suspended, stopped or given-up. Of a pause: paused or resumed."""
    context: str | None
    """None only if a prefix, or every context, was paused or resumed."""
    prefix: str | None = None
    uuid: UUID | None = None
    """The input, if it is about one."""
    turn: str | None = None
    """The id of the turn, if it is about one."""
    reason: str | None = None
    input: Input | None = None
    """The input with its content, which only listeners get."""
    age: timedelta | None = None
    """How long after `input.enqueued_at` it happened, which only listeners get."""
    at: datetime | None = None
    """When it happened, which only `follow` gives."""
    cursor: str | None = None
    """Where `follow` goes on after this event."""


def event(fields: Fields) -> Event:
    name, context, prefix, uuid, turn, reason, native, age, at, cursor = fields
    return Event(
        name,
        context,
        prefix,
        None if uuid is None else UUID(int=uuid),
        turn,
        reason,
        None if native is None else wrap(native),
        None if age is None else timedelta(seconds=age),
        optional_date(at),
        cursor,
    )


@dataclass(frozen=True, slots=True)
class ContextStats:
    """A summary of one context."""

    context: str
    pending: int
    claimed: int
    turn: str | None
    """The id of the turn that is running, or waits to be resumed."""
    wait_reason: WaitReason | None
    pause_reason: str | None
    last_error: str | None
    """Why its last turn failed, until one finishes."""
    oldest_enqueued_at: datetime | None
    turn_since: datetime | None
    owed_since: datetime | None
    waits_until: datetime | None


def context_stats(fields: Fields) -> ContextStats:
    plain, dates = fields
    return ContextStats(*plain, *map(optional_date, dates))


@dataclass(frozen=True, slots=True)
class Stats:
    """A summary of the whole queue."""

    states: dict[State, int]
    contexts: dict[str, ContextStats]
    """Each context with live input, a turn, a delay or a pause."""


def stats(fields: Fields) -> Stats:
    states, lines = fields
    return Stats(dict(states), {summary.context: summary for summary in map(context_stats, lines)})


@dataclass(frozen=True, slots=True)
class Policy:
    """The limits of a queue. They are stored with it, so every process obeys the same ones."""

    ttl: timedelta | None
    """How long an input may wait, and a turn be owed. Off by default."""
    cap: int | None
    """The most live inputs in one context. Off by default."""
    total_cap: int | None
    """The same over all contexts."""
    overflow: Overflow
    """What happens at a cap."""
    max_failures: int
    """The crashes at which an input or a turn is given up, and the fewest errors. 5 by default."""
    retention: timedelta
    """How long history is kept, and so how long a key is recognised. 7 days by default."""
    retry_for: timedelta
    """How long an input or a turn is retried after its first error, at least. An hour by default."""


def policy(fields: Fields) -> Policy:
    ttl, cap, total_cap, overflow, max_failures, retention, retry_for = fields
    ttl = None if ttl is None else timedelta(seconds=ttl)
    retention, retry_for = timedelta(seconds=retention), timedelta(seconds=retry_for)
    return Policy(ttl, cap, total_cap, overflow, max_failures, retention, retry_for)


@dataclass(frozen=True, slots=True)
class Imported:
    """What `import_all` did."""

    stored: int
    duplicates: int


@dataclass(frozen=True, slots=True)
class Reaped:
    """How many inputs one pass of the reaper expired, trimmed to a cap, took from dead owners and pruned."""

    expired: int
    evicted: int
    recovered: int
    pruned: int


@dataclass(frozen=True, slots=True)
class Released:
    """How many inputs `release` took back, and whether it took a turn."""

    inputs: int
    turn: bool
