"""What the shared turn needs from a framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

STOPPED = "[stopped]"
"""The assistant's message that closes a turn which has no answer, so that the next turn does not take it up again."""

UNFINISHED = "This call was interrupted. It may or may not have taken effect."
"""The result of a tool call that has none of its own."""

WITHHELD = "[withheld]"
"""What later runs get in place of a message that a guardrail refused, and would refuse again at every turn."""


class UnanswerableError(Exception):
    """A turn cannot go on, however often it is tried."""


@dataclass(frozen=True)
class Decision:
    """A person's answer to a request for approval."""

    is_approved: bool
    note: str = ""
    """What followed the command, as in "/deny too risky"."""

    @property
    def refusal(self) -> str:
        """What the model is told of a call that was denied."""
        return f"This call was denied, and did not run. {self.note}".strip()


@dataclass(frozen=True)
class Message:
    """Inputs as one user message."""

    text: str
    attachments: list[Any]
    """Content parts, in the framework's form."""
    uuids: list[str]


@dataclass(frozen=True)
class Approval:
    """The requests that a run has paused for."""

    requests: list[Any]
    asked_at: datetime | None
    """When a person was first shown them. It is None unless that is known to have happened."""


@dataclass(frozen=True)
class Status:
    """How a saved transcript ends."""

    uuids: frozenset[str] = frozenset()
    """The inputs that it has."""
    turn: str | None = None
    """The id of the turn that it ends in."""
    is_cut: bool = False
    """Whether that turn has work left."""
    approval: Approval | None = None
    reply: str | None = None

    @classmethod
    def of_marks(cls, marks: Sequence[Mapping[str, Any]], approval: Approval | None, reply: str | None) -> "Status":
        """The status of a transcript whose messages are marked with their "uuids" and "turn"."""
        return cls(
            uuids=frozenset(uuid for mark in marks for uuid in mark["uuids"]),
            turn=marks[-1]["turn"] if marks else None,
            is_cut=reply is None,
            approval=approval,
            reply=reply,
        )


class Transcript(Protocol):
    """One context's history in a framework's store, for the span of one turn."""

    async def load(self) -> Status:
        """Reads what is saved."""

    async def add(self, seed: Message) -> None:
        """Saves a seed, with its uuids and the turn's id."""

    async def run(self, decision: Decision | None) -> None:
        """Goes on from what is saved until the agent answers or needs approval, and steers at each boundary."""

    async def mark_asked(self, at: datetime) -> None:
        """Saves `Approval.asked_at` for the requests that wait, and for no later ones."""

    async def close(self) -> None:
        """Ends a cut transcript with a result for each open tool call, and `STOPPED`. It is safe to repeat."""

    async def clear(self) -> None:
        """Deletes the history."""
