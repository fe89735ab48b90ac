"""A scripted model, for any framework, that refuses an invalid transcript as providers do.

The message that begins a turn is its script: "{a b} {c}" calls the tools a and b together, then c, and then answers.
A tool whose name begins with "risky" needs approval. The answer names each tag, such as "#1", that the turn has heard.
"""

import re
from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Entry:
    """One message, in no framework's form."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: dict[str, str] = field(default_factory=dict)
    """The names by id of an assistant's tool calls, or of the one call that a tool's result answers."""
    images: list[str] = field(default_factory=list)

    @property
    def is_answer(self) -> bool:
        return self.role == "assistant" and not self.calls


class InvalidTranscript(Exception):
    pass


def validate(entries: list[Entry]) -> None:
    open_calls: set[str] = set()
    previous = "assistant"
    for entry in entries:
        if entry.role == "tool":
            if not entry.calls.keys() <= open_calls:
                raise InvalidTranscript(f"a result answers no open call: {entries}")
            open_calls -= entry.calls.keys()
        elif open_calls:
            raise InvalidTranscript(f"the calls {open_calls} have no result: {entries}")
        elif entry.role == previous:
            raise InvalidTranscript(f"two {previous} messages are adjacent: {entries}")
        else:
            open_calls = set(entry.calls)
        previous = entry.role
    if open_calls:
        raise InvalidTranscript(f"the last calls {open_calls} have no result: {entries}")


def tags(text: str) -> list[str]:
    return re.findall(r"#\d+", text)


def respond(entries: list[Entry]) -> Entry:
    validate(entries)
    if not entries or entries[-1].role == "assistant":
        raise InvalidTranscript(f"there is nothing to answer: {entries}")
    turn = entries[max((index + 1 for index, entry in enumerate(entries) if entry.is_answer), default=0) :]
    rounds = re.findall(r"\{(.*?)\}", turn[0].text)[sum(entry.role == "assistant" for entry in turn) :]
    if rounds:
        return Entry("assistant", calls={f"call-{len(entries)}-{name}": name for name in rounds[0].split()})
    heard = [tag for entry in turn if entry.role == "user" for tag in tags(entry.text)]
    return Entry("assistant", " ".join(["answer", *heard]))
