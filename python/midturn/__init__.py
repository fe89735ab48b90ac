"""A durable queue for what people type while an LLM agent is working.

    def answer(turn):
        with turn.take_seed() as batch:  # acks when the block ends without an error
            print(turn.context, midturn.prompt.merge(batch).text)

    queue = midturn.Queue("queue.db")
    queue.enqueue("chat/1", "hello")
    queue.serve(answer, prefix="chat/").run()

Start at `Queue`, or at its twin `AsyncQueue`. `Queue.serve` runs one turn at a time in each context.
"""

from . import prompt
from ._arguments import ALL, Duration
from ._claim import AsyncClaim, Claim
from ._clock import ManualClock
from ._errors import (
    BusyError,
    ClaimLostError,
    ClosedError,
    ContextBusyError,
    CorruptError,
    CursorTooOldError,
    DiskFullError,
    Error,
    FileMovedError,
    ForkedError,
    InvalidError,
    NewerSchemaError,
    NotFoundError,
    OpenError,
    QueueFullError,
    ReentrantError,
    StoppedError,
    StorageError,
    SyncFailedError,
    TooLargeError,
    TurnLostError,
    UnsupportedError,
    UuidInUseError,
    WrongStateError,
)
from ._input import Input, InputOptions, Mode, Priority
from ._metrics import LoggingListener, Metrics
from ._native import __version__
from ._queue import AsyncQueue, Queue
from ._serve import AsyncServer, Server
from ._transaction import AsyncTransaction, Transaction
from ._turn import AsyncTurn, Turn, TurnOptions
from ._values import ContextStats, Event, Imported, Policy, Reaped, Receipt, Record, Released, State, Stats

__all__ = [
    "ALL",
    "AsyncClaim",
    "AsyncQueue",
    "AsyncServer",
    "AsyncTransaction",
    "AsyncTurn",
    "BusyError",
    "Claim",
    "ClaimLostError",
    "ClosedError",
    "ContextBusyError",
    "ContextStats",
    "CorruptError",
    "CursorTooOldError",
    "DiskFullError",
    "Duration",
    "Error",
    "Event",
    "FileMovedError",
    "ForkedError",
    "Imported",
    "Input",
    "InputOptions",
    "InvalidError",
    "LoggingListener",
    "ManualClock",
    "Metrics",
    "Mode",
    "NewerSchemaError",
    "NotFoundError",
    "OpenError",
    "Policy",
    "Priority",
    "Queue",
    "QueueFullError",
    "Reaped",
    "Receipt",
    "Record",
    "ReentrantError",
    "Released",
    "Server",
    "State",
    "Stats",
    "StoppedError",
    "StorageError",
    "SyncFailedError",
    "TooLargeError",
    "Transaction",
    "Turn",
    "TurnLostError",
    "TurnOptions",
    "UnsupportedError",
    "UuidInUseError",
    "WrongStateError",
    "__version__",
    "prompt",
]
