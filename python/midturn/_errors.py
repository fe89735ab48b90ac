"""One exception for each kind of error. The native module raises them by name, and sets their attributes."""


class Error(Exception):
    """The base of every error of midturn's. An empty queue is never an error."""


class InvalidError(Error, ValueError):
    """A value was refused before anything was stored."""


class TooLargeError(InvalidError):
    """A value is past a fixed size limit, which `limit` gives in bytes."""

    limit: int


class UuidInUseError(Error):
    """The uuid already names an input of another context, which `context` gives."""

    context: str


class QueueFullError(Error):
    """A cap refused the input. `context` is None for the total cap."""

    context: str | None
    cap: int


class ContextBusyError(Error):
    """An input with `reject_if_busy` met a busy context, and was not stored."""

    context: str


class NotFoundError(Error, LookupError):
    """No input has this uuid."""


class WrongStateError(Error):
    """The input's `state` rules the call out, as when an edit loses to a claim."""

    state: str


class ClaimLostError(Error):
    """The claim was taken away or is settled already, and the call changed nothing."""


class TurnLostError(Error):
    """The turn has ended or was taken away, and the call changed nothing."""


class StoppedError(Error):
    """Stop was pressed for the turn `turn_id`. If a handler lets this out, `serve` finishes that turn."""

    def __init__(self, turn_id: str) -> None:
        super().__init__(turn_id)
        self.turn_id = turn_id

    def __str__(self) -> str:
        return f"turn {self.turn_id} was stopped"


class CursorTooOldError(Error):
    """Events after the cursor have been pruned."""


class ReentrantError(Error):
    """A predicate called a queue, although it runs inside a transaction."""


class ForkedError(Error):
    """The claim or turn was inherited through a fork, and belongs to the parent."""


class ClosedError(Error):
    """The queue has been closed."""


class UnsupportedError(Error):
    """This kind of database does not offer the call."""


class StorageError(Error):
    """The storage failed. A write may still have been stored, so retry an enqueue with the same key or uuid."""


class OpenError(StorageError):
    """The database could not be opened."""


class NewerSchemaError(StorageError):
    """A newer release wrote the database. It was left unchanged."""


class BusyError(StorageError):
    """Someone else held the database past the busy timeout. Nothing changed."""


class DiskFullError(StorageError):
    """The disk is full. Calls succeed again once there is space."""


class SyncFailedError(StorageError):
    """A sync failed. Writes are refused until the queue is opened again."""


class FileMovedError(StorageError):
    """A file of the open database was deleted, moved or replaced."""


class CorruptError(StorageError):
    """The database is damaged."""
