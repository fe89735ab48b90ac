"""One thing that a person or a sub-agent said."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias, TypedDict
from uuid import UUID

from . import _arguments as arguments
from . import _native
from ._arguments import EPOCH, Duration

Priority: TypeAlias = Literal["now", "next", "later"]
"""Inputs leave in this order, and by arrival within one priority."""

Mode: TypeAlias = Literal["steer", "follow-up", "passive"]
"""A follow-up is never injected into a running turn. A passive input never starts a turn."""

Predicate: TypeAlias = Callable[["Input"], object]


class InputOptions(TypedDict, total=False):
    """The keywords of `Input`, which `enqueue` and `submit` take too."""

    priority: Priority
    key: str | None
    uuid: UUID | str | None
    author: str | None
    source: str | None
    mode: Mode
    command: bool | Literal["detect"]
    metadata: Mapping[str, str] | None
    attachments: Sequence[Any] | None
    ttl: Duration | None
    due: datetime | Duration | None
    coalescing_key: str | None
    reject_if_busy: bool
    enqueued_at: datetime | None


def date(millis: int) -> datetime:
    return EPOCH + timedelta(milliseconds=millis)


def optional_date(millis: int | None) -> datetime | None:
    return None if millis is None else date(millis)


class Input:
    """One thing that a person or a sub-agent said. It is immutable, and equal by uuid.

    Args:
        context: The agent's queue that it is for, such as "chat/7".
        text: Kept as it is. It may be empty only if there are attachments.
        priority: "now" also raises the running turn's signal, and "later" is taken only when asked for.
        key: Your own id, such as a chat platform's. A key that comes twice in a context is stored once.
        uuid: In place of a key. The default is a new one.
        author: A person's name in a group chat.
        source: The sub-agent that sent it.
        mode: A "follow-up" waits for the next turn, and a "passive" input starts none.
        command: Whether it runs as a turn of its own. "detect" says so of a text such as "/clear".
        metadata: Tags of your own.
        attachments: JSON values, such as references to images.
        ttl: How long it may wait, in place of the policy's limit.
        due: The time before which it is not delivered, or a delay.
        coalescing_key: It replaces the waiting input of its context that has the same one.
        reject_if_busy: Raise `ContextBusyError` and store nothing if the context is busy.
        enqueued_at: When it was said, in place of when it is stored.
    """

    __slots__ = ("_native",)

    def __init__(
        self,
        context: str,
        text: str,
        *,
        priority: Priority = "next",
        key: str | None = None,
        uuid: UUID | str | None = None,
        author: str | None = None,
        source: str | None = None,
        mode: Mode = "steer",
        command: bool | Literal["detect"] = False,
        metadata: Mapping[str, str] | None = None,
        attachments: Sequence[Any] | None = None,
        ttl: Duration | None = None,
        due: datetime | Duration | None = None,
        coalescing_key: str | None = None,
        reject_if_busy: bool = False,
        enqueued_at: datetime | None = None,
    ) -> None:
        if key is not None and uuid is not None:
            raise TypeError("give a key or a uuid, not both")
        self._native = _native.Input(
            context,
            text,
            priority,
            key,
            None if uuid is None else arguments.uuid("uuid", uuid),
            author,
            source,
            mode,
            None if command == "detect" else arguments.flag("command", command),
            None if metadata is None else _metadata(metadata),
            None if attachments is None else _attachments(attachments),
            None if ttl is None else arguments.seconds("ttl", ttl),
            *arguments.due(due),
            coalescing_key,
            arguments.flag("reject_if_busy", reject_if_busy),
            None if enqueued_at is None else arguments.millis("enqueued_at", enqueued_at),
        )

    @property
    def uuid(self) -> UUID:
        """Its identity. Storing one uuid twice stores it once."""
        return UUID(int=self._native.uuid)

    @property
    def context(self) -> str:
        """The context that is to consume it."""
        return self._native.context

    @property
    def text(self) -> str:
        """What was said."""
        return self._native.text

    @property
    def priority(self) -> Priority:
        """How urgent it is."""
        return self._native.priority

    @property
    def author(self) -> str | None:
        """The person who said it, in a group chat."""
        return self._native.author

    @property
    def source(self) -> str | None:
        """The agent that sent it, or None for a person."""
        return self._native.source

    @property
    def mode(self) -> Mode:
        """How turns take it."""
        return self._native.mode

    @property
    def is_command(self) -> bool:
        """Whether it runs as a turn of its own."""
        return self._native.is_command

    @property
    def command_name(self) -> str | None:
        """The name of its command: "model" for "/model fast"."""
        return self._native.command_name

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the producer's tags."""
        tags: dict[str, str] = json.loads(self._native.metadata)
        return tags

    @property
    def attachments(self) -> list[Any]:
        """A copy of the producer's attachments."""
        values: list[Any] = json.loads(self._native.attachments)
        return values

    @property
    def ttl(self) -> timedelta | None:
        """How long it may wait, if it has a limit of its own."""
        return None if self._native.ttl is None else timedelta(seconds=self._native.ttl)

    @property
    def due_at(self) -> datetime | None:
        """The time before which it is not delivered."""
        return optional_date(self._native.due_at)

    @property
    def coalescing_key(self) -> str | None:
        """The key by which a newer input replaces it while it waits."""
        return self._native.coalescing_key

    @property
    def enqueued_at(self) -> datetime:
        """When the queue stored it, to the millisecond."""
        return date(self._native.enqueued_at)

    @property
    def sequence(self) -> int | None:
        """Its place in commit order, if this copy came out of a queue."""
        return self._native.sequence

    @property
    def deliveries(self) -> int:
        """How often it has been handed out, counting this time."""
        return self._native.deliveries

    @property
    def is_repeat(self) -> bool:
        """Whether it was handed out before. A power cut can lose this mark, but never the uuid."""
        return self._native.is_repeat

    def __eq__(self, other: object) -> bool:
        return self._native.uuid == other._native.uuid if isinstance(other, Input) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._native.uuid)

    def __getstate__(self) -> str:
        return self._native.to_json()

    def __setstate__(self, state: str) -> None:
        self._native = _native.Input.from_json(state)

    def __repr__(self) -> str:
        text = self.text
        return f"Input({self.context!r}, {text if len(text) <= 40 else text[:39] + '…'!r}, uuid='{self.uuid}')"


def _metadata(tags: Mapping[str, str]) -> str:
    if not isinstance(tags, Mapping):
        raise arguments.wrong_type("metadata", "a mapping", tags)
    for pair in tags.items():
        for part in pair:
            if not isinstance(part, str):
                raise arguments.wrong_type("each key and value of metadata", "a str", part)
    return arguments.to_json("metadata", dict(tags))


def _attachments(values: Sequence[Any]) -> str:
    if isinstance(values, str | bytes | bytearray) or not isinstance(values, Sequence):
        raise arguments.wrong_type("attachments", "a list", values)
    return arguments.to_json("attachments", list(values))


def wrap(native: _native.Input) -> Input:
    item = Input.__new__(Input)
    item._native = native
    return item


def unwrap(item: Input) -> _native.Input:
    if not isinstance(item, Input):
        raise arguments.wrong_type("each input", "a midturn.Input", item)
    return item._native


def unwrap_all(items: Iterable[Input]) -> list[_native.Input]:
    return [unwrap(item) for item in items]


def predicate(where: Predicate | None) -> Callable[[_native.Input], bool] | None:
    if where is None:
        return None
    arguments.plain_function("where", where)
    return lambda native: bool(where(wrap(native)))
