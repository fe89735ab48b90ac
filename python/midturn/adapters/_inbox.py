"""A turn's input on its way into a transcript."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import AsyncClaim, AsyncTurn, prompt
from .._claim import describe
from ._transcript import Message, Transcript, UnanswerableError


class Inbox:
    """Gives a turn's input as messages, without what the transcript already has, and acks it once that is saved."""

    def __init__(self, turn: AsyncTurn, language: prompt.Language, convert: Callable[[Any], Any]) -> None:
        self._turn = turn
        self._language = language
        self._convert = convert
        self._saved: frozenset[str] = frozenset()
        self._waiting = [turn.take_seed()]
        self._given: list[AsyncClaim] = []

    async def skip(self, saved: frozenset[str]) -> None:
        """Acks what a transcript has, now and whenever it is delivered again. The rest can be given again."""
        self._saved |= saved
        self._waiting, self._given = [*self._given, *self._waiting], []
        for claim in self._waiting:
            await self._skip_saved(claim)

    async def seed(self) -> Message | None:
        """What is left of the seed, as a merged message."""
        return await self._give(partial(prompt.merge, language=self._language))

    async def steer(self) -> Message | None:
        """What is left of the seed and what has arrived since, as reminders."""
        self._waiting.append(claim := await self._turn.steer())
        await self._skip_saved(claim)
        return await self._give(prompt.reminders)

    async def ack(self, transcript: Transcript) -> None:
        """Acks the messages that were given, if the transcript has them. Call it only after their commit."""
        given = {str(item.uuid) for claim in self._given for item in claim}
        if given and not given <= (await transcript.load()).uuids:
            raise UnanswerableError("the transcript did not keep a message that it was given, or dropped its uuids")
        while self._given:
            await self._given.pop(0).ack()

    async def _skip_saved(self, claim: AsyncClaim) -> None:
        if repeats := [item.uuid for item in claim if str(item.uuid) in self._saved]:
            await claim.skip_saved(repeats)

    async def _give(self, render: Callable[..., prompt.Merged]) -> Message | None:
        parts: dict[str, list[Any]] = {}
        usable = [part for claim in self._waiting for part in await self._convert_attachments(claim, parts)]
        self._waiting = []
        self._given += usable
        if not usable:
            return None
        merged = render([item for claim in usable for item in claim])
        uuids = [str(uuid) for uuid in merged.uuids]
        return Message(merged.text, [part for uuid in uuids for part in parts[uuid]], uuids)

    async def _convert_attachments(self, claim: AsyncClaim, parts: dict[str, list[Any]]) -> list[AsyncClaim]:
        """Fills in `parts`, and gives the pieces of the claim that are left.

        An ack would erase an attachment that the framework cannot take, so its input is made dead, which keeps it.
        """
        pieces, index = [], 0
        while index < len(claim):
            try:
                parts[str(claim[index].uuid)] = [self._convert(value) for value in claim[index].attachments]
                index += 1
            except (ValueError, TypeError, LookupError, AttributeError, FileNotFoundError) as error:
                unusable = claim.split_off(index)
                pieces.append(claim)
                claim, index = unusable.split_off(1), 0
                await unusable.abandon(f"an attachment cannot be given to the model: {describe(error)}")
        return [piece for piece in (*pieces, claim) if piece]
