"""Checks arguments, and turns them into the plain values that the native module takes."""

import enum
import inspect
import json
import math
from datetime import datetime, timedelta, timezone
from typing import Final, TypeAlias
from uuid import UUID

from . import _native
from ._errors import InvalidError


class All(enum.Enum):
    """The type of `ALL`."""

    ALL = enum.auto()

    def __repr__(self) -> str:
        return "ALL"


ALL: Final = All.ALL
"""Stands for every context, sub-agents' included, where a call takes a context."""

Duration: TypeAlias = timedelta | float
"""A span of time: a `timedelta`, or a number of seconds."""

EPOCH: Final = datetime(1970, 1, 1, tzinfo=timezone.utc)


def wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def contexts(context: str | All | None, prefix: str | None, *, default: All | None = None) -> _native.Contexts:
    """The contexts that a call names. Only a call that takes nothing out has a default."""
    if context is not None and prefix is not None:
        raise TypeError("give a context or a prefix, not both")
    if context is None and prefix is None and default is None:
        raise TypeError("give a context, a prefix or midturn.ALL")
    return _native.Contexts(None if context is ALL else context, prefix)


def seconds(name: str, value: Duration) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool) or not isinstance(value, (int, float)):
        raise wrong_type(name, "a timedelta or a number of seconds", value)
    if not value >= 0:
        raise InvalidError(f"{name} must be zero or more seconds, not {value}")
    return min(value, 1e30)


def optional_seconds(name: str, value: Duration | None) -> float | None:
    return None if value is None else seconds(name, value)


def timeout(value: Duration | None) -> float:
    return math.inf if value is None else seconds("timeout", value)


def millis(name: str, value: datetime | None) -> int | None:
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise wrong_type(name, "a datetime", value)
    if value.utcoffset() is None:
        raise InvalidError(f"{name} has no time zone; use datetime.now(timezone.utc) or astimezone()")
    return (value - EPOCH) // timedelta(milliseconds=1)


def count(name: str, value: int, bits: int = 63) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type(name, "an int", value)
    if not 0 <= value < 1 << bits:
        raise InvalidError(f"{name} must be at least 0 and below 2^{bits}, not {value}")
    return value


def optional_count(name: str, value: int | None) -> int | None:
    return None if value is None else count(name, value)


def flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)
    return value


def uuid(name: str, value: UUID | str) -> int:
    if isinstance(value, UUID):
        return value.int
    if not isinstance(value, str):
        raise wrong_type(name, "a UUID or a str", value)
    try:
        return UUID(value).int
    except ValueError:
        raise InvalidError(f"{name} is not a uuid: {value[:40]!r}") from None


def to_json(name: str, value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except TypeError as error:
        raise TypeError(f"{name} must be JSON values: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{name} must be JSON values: {error}") from None


def plain_function(name: str, value: object) -> None:
    """Refuses an `async def` too, whose coroutine nobody would await."""
    if not callable(value):
        raise wrong_type(name, "a function", value)
    if inspect.iscoroutinefunction(value):
        raise TypeError(f"{name} must be a plain function, not an async one")


def due(value: datetime | Duration | None) -> tuple[int | None, float | None]:
    """A due time in milliseconds, or else a delay in seconds."""
    return (millis("due", value), None) if isinstance(value, datetime) else (None, optional_seconds("due", value))
