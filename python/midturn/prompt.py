"""Turns inputs into messages for a model: `merge` for a turn's seed, and `reminders` for what steers it.

What a person typed reaches the model as it is. A sub-agent's text is labelled, and cannot pass for a person's.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias
from uuid import UUID

from . import _arguments as arguments
from . import _native
from ._input import Input, unwrap, unwrap_all

__all__ = ["Language", "Merged", "guidance", "marker", "merge", "reminder", "reminders"]

Language: TypeAlias = Literal["english", "korean"]
"""A language for the markers of `merge`, and for the guidance that explains them."""


@dataclass(frozen=True, slots=True)
class Merged:
    """Several inputs as one message."""

    text: str
    """The message. It is empty if there were no inputs."""
    uuids: list[UUID]
    """The uuids of its parts. Save them with the message, for `skip_saved`."""
    attachments: list[Any]
    """The attachments of its parts, in order."""


def _merged(text: str, uuids: list[int], attachments: str) -> Merged:
    return Merged(text, [UUID(int=uuid) for uuid in uuids], json.loads(attachments))


def merge(
    inputs: Iterable[Input], *, language: Language = "english", marker: Callable[[int], str] | None = None
) -> Merged:
    """Joins inputs into one user message, with a marker such as `[7 seconds later]` before each later part.

    A `marker` of your own gets the whole seconds since the previous part.
    """
    if marker is not None:
        arguments.plain_function("marker", marker)
    return _merged(*_native.merge(unwrap_all(inputs), language, marker))


def reminders(inputs: Iterable[Input]) -> Merged:
    """Makes one message of the inputs that steer a running turn, each in a system reminder."""
    return _merged(*_native.reminders(unwrap_all(inputs)))


def reminder(item: Input, *, key: str | None = None) -> str:
    """Wraps one input in a system reminder. A key of your own must match `[A-Za-z0-9._-]+`."""
    return _native.reminder(unwrap(item), key)


def marker(seconds: int, language: Language = "english") -> str:
    """The line that goes before a later part of a merged message."""
    return _native.marker(arguments.count("seconds", seconds), language)


def guidance(language: Language = "english") -> str:
    """Text for the agent's system prompt, which tells it how to read a merged message."""
    return _native.guidance(language)
