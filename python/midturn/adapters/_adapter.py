"""One turn, in any framework."""

import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, TypeVar

from .. import AsyncClaim, AsyncTurn, Duration, Error, StoppedError, prompt
from .._arguments import seconds
from .._claim import describe
from ._inbox import Inbox
from ._transcript import STOPPED, Approval, Decision, Status, Transcript, UnanswerableError

COMMANDS = APPROVE, DENY, CLEAR = "/approve", "/deny", "/clear"

FIRST_BACK_OFF, LONGEST_BACK_OFF = 1.0, 60.0
"""The seconds before a request for approval that could not be shown is shown again."""

T = TypeVar("T")
log = logging.getLogger("midturn")


@dataclass(kw_only=True)
class Adapter(ABC):
    """A handler for `AsyncQueue.serve`. These are the keywords that every adapter takes."""

    on_reply: Callable[[AsyncTurn, str], object] | None = None
    """Gets the answer once it is saved. After a crash or an error of its own it is called again for the same turn."""
    on_stream: Callable[[AsyncTurn, Any], object] | None = None
    """Gets the framework's own stream events. What they show may not be saved yet."""
    on_approval: Callable[[AsyncTurn, list[Any]], object] | None = None
    """Gets the framework's own requests when a wait for /approve or /deny begins, and after an error or a restart."""
    approval_timeout: Duration = timedelta(hours=1)
    """How long a turn waits for approval. The requests are then denied."""
    language: prompt.Language = "english"
    """The language of the markers in a merged message."""
    attachment: Callable[[Any], Any] | None = None
    """Makes one of the framework's content parts from an attachment. Without it, each must be one already."""
    run_options: Callable[[AsyncTurn], Mapping[str, Any]] | None = None
    """Gives more keywords for the framework's run, such as its context or limits."""

    def __post_init__(self) -> None:
        seconds("approval_timeout", self.approval_timeout)
        prompt.guidance(self.language)

    @abstractmethod
    def _open(self, turn: AsyncTurn, inbox: Inbox, options: dict[str, Any]) -> AbstractAsyncContextManager[Transcript]:
        """The transcript of the turn's context, for as long as the turn runs."""

    @abstractmethod
    def _content_part(self, value: Any) -> Any:
        """Gives a value as a content part, or raises `ValueError`."""

    @abstractmethod
    def _is_permanent(self, error: Exception) -> bool:
        """Whether an error is a limit or a refusal, which a retry would only defeat."""

    def _convert(self, value: Any) -> Any:
        return self._content_part(self.attachment(value) if self.attachment else value)

    async def __call__(self, turn: AsyncTurn) -> None:
        """Runs one turn. An error of the model or of a tool is raised, so that the turn fails and is tried again."""
        try:
            await self._run_turn(turn)
        except Exception:
            # The queue gives a failing turn up if a command waits. A request that is still open is asked again.
            with suppress(Error):
                while spare := await turn.wait_for_command([APPROVE, DENY], 0):
                    await spare.ack()
            raise

    async def _run_turn(self, turn: AsyncTurn) -> None:
        command = turn.take_seed() if turn.is_command else None
        inbox = Inbox(turn, self.language, self._convert)
        async with self._open(turn, inbox, dict(self.run_options(turn)) if self.run_options else {}) as transcript:
            if command is not None:
                return await _run_command(command, transcript)
            try:
                await self._answer(turn, inbox, transcript)
            except Exception as error:
                if not (isinstance(error, StoppedError | UnanswerableError) or self._is_permanent(error)):
                    raise
                await transcript.close()
                await inbox.skip((await transcript.load()).uuids)
                if not isinstance(error, StoppedError):
                    await turn.abandon(describe(error))

    async def _answer(self, turn: AsyncTurn, inbox: Inbox, transcript: Transcript) -> None:
        status = await transcript.load()
        await inbox.skip(status.uuids)
        # `turn.is_resumed` cannot tell whose work was cut: this turn may have died while it closed the one before.
        if status.turn == turn.id:
            await self._complete(turn, inbox, transcript, status)
        elif status.is_cut:
            await transcript.close()
        if seed := await inbox.seed():
            await transcript.add(seed)
            await inbox.ack(transcript)
            await self._complete(turn, inbox, transcript, Status(is_cut=True))

    async def _complete(self, turn: AsyncTurn, inbox: Inbox, transcript: Transcript, status: Status) -> None:
        must_run, is_resuming = status.is_cut, True
        while must_run:
            decision = await self._decide(turn, transcript, status.approval, is_resuming) if status.approval else None
            await turn.unless_stopped(transcript.run(decision))
            status = await transcript.load()
            await inbox.skip(status.uuids)
            must_run, is_resuming = status.approval is not None, is_resuming and decision is None
        if self.on_reply and status.reply and status.reply != STOPPED:
            await resolved(self.on_reply(turn, status.reply))

    async def _decide(self, turn: AsyncTurn, transcript: Transcript, approval: Approval, is_resuming: bool) -> Decision:
        # A decision that waits already, as after a double click, is not about this request. The exception is one that
        # was sent after an earlier attempt at the turn had shown the request.
        while command := await turn.wait_for_command(COMMANDS, 0):
            decision = await _take_decision(turn, command)
            if is_resuming and approval.asked_at and command[0].enqueued_at > approval.asked_at:
                return decision
        remaining, back_off = seconds("approval_timeout", self.approval_timeout), FIRST_BACK_OFF
        while True:
            wait = remaining if await self._ask(turn, transcript, approval) else min(back_off, remaining)
            if command := await turn.wait_for_command(COMMANDS, wait):
                return await _take_decision(turn, command)
            if await turn.check_signal() == "stopped":
                raise StoppedError(turn.id)
            if wait == remaining:
                return Decision(False, "Nobody answered in time.")
            remaining, back_off = remaining - wait, min(2 * back_off, LONGEST_BACK_OFF)

    async def _ask(self, turn: AsyncTurn, transcript: Transcript, approval: Approval) -> bool:
        """Shows the requests, and says whether that worked.

        An error must not fail the turn: the person may have seen them, and their answer would then give it up.
        """
        now = datetime.now(timezone.utc)
        try:
            if self.on_approval:
                await resolved(self.on_approval(turn, approval.requests))
            if approval.asked_at is None:
                await transcript.mark_asked(now)
        except Exception:
            log.exception("asking for approval failed in context %r", turn.context)
            return False
        return True


async def resolved(result: Awaitable[T] | T) -> T:
    """The result of a function of the user's, which may or may not be async."""
    return await result if inspect.isawaitable(result) else result


async def _take_decision(turn: AsyncTurn, command: AsyncClaim) -> Decision:
    name, note = _parse(command)
    if name == CLEAR:
        await command.release()
        raise StoppedError(turn.id)
    # Acked before it is applied, a decision may have to be asked for twice, but can never answer two requests.
    await command.ack()
    return Decision(name == APPROVE, note)


def _parse(command: AsyncClaim) -> tuple[str, str]:
    """Splits "/Deny@my_bot too risky" into "/deny" and "too risky"."""
    return f"/{command[0].command_name}".lower(), "".join(command[0].text.split(maxsplit=1)[1:]).strip()


async def _run_command(command: AsyncClaim, transcript: Transcript) -> None:
    name, _ = _parse(command)
    if name not in COMMANDS:
        return await command.abandon(f"it is a command, but none of {APPROVE}, {DENY} and {CLEAR}")
    # Clearing twice does no harm, so the ack comes last. A decision that no turn waits for has nothing to do.
    if name == CLEAR:
        await transcript.clear()
    await command.ack()
