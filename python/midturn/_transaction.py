"""Several writes in one commit."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from . import _arguments as arguments
from . import _native, _values
from ._arguments import Duration
from ._claim import AwaitingScope, BaseClaim, BlockingScope, Scope
from ._errors import InvalidError
from ._input import Input, InputOptions
from ._twins import call
from ._values import Receipt

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class BaseTransaction(Scope):
    receipts: list[Receipt]
    """One for each new input, once it is committed."""

    def __init__(self, owner: _native.Turn | Callable[[], Awaitable[_native.Queue]]) -> None:
        self.receipts = []
        self._owner = owner
        self._claims: list[BaseClaim] = []
        self._inputs: list[_native.Input] = []
        self._ending: tuple[bool, float | None] | None = None
        self._is_over = False

    def ack(self, claim: BaseClaim) -> Self:
        """Adds the ack of a claim."""
        if not isinstance(claim, BaseClaim):
            raise arguments.wrong_type("claim", "a claim", claim)
        self._check_open()
        self._claims.append(claim)
        return self

    def enqueue(self, context: str, text: str, **options: Unpack[InputOptions]) -> Self:
        """Adds a new input, for any context."""
        self._check_open()
        self._inputs.append(Input(context, text, **options)._native)
        return self

    def finish(self) -> Self:
        """Adds the end of its turn. Some of the seed must have been acked, here or before."""
        return self._end(is_suspended=False, delay=None)

    def suspend(self, delay: Duration | None = None) -> Self:
        """Adds suspending its turn."""
        return self._end(is_suspended=True, delay=arguments.optional_seconds("delay", delay))

    @call
    async def commit(self) -> list[Receipt]:
        """Commits, durably, and gives a receipt for each new input. On an error the claims go back to the queue."""
        await self._commit()
        return self.receipts

    def _check_open(self) -> None:
        if self._is_over:
            raise InvalidError("the transaction is over; start another")

    def _end(self, *, is_suspended: bool, delay: float | None) -> Self:
        self._check_open()
        if not isinstance(self._owner, _native.Turn):
            raise InvalidError("only a transaction from turn.transaction() can end a turn")
        self._ending = (is_suspended, delay)
        return self

    async def _commit(self) -> None:
        self._check_open()
        self._is_over = True
        claims = [claim._native for claim in self._claims]
        if isinstance(self._owner, _native.Turn):
            committing = self._owner.commit(claims, self._inputs, self._ending)
        else:
            committing = (await self._owner()).commit(claims, self._inputs)
        self.receipts = [_values.receipt(fields) for fields in await self._run(committing)]

    def _let_go(self) -> None:
        for claim in self._claims:
            claim._let_go()

    async def _leave(self, error: BaseException | None) -> None:
        if self._is_over:
            return
        if error is None:
            return await self._commit()
        self._is_over = True
        for claim in self._claims:
            await claim._leave(error)


class Transaction(BaseTransaction, BlockingScope):
    """Acks, new inputs and the end of a turn, which all commit or none does.

    A `with` block commits on a clean exit. After an exception it stores nothing, and its claims end as in a block of
    their own. The commit is refused once its turn, or any claim in it, has been lost.
    """


class AsyncTransaction(BaseTransaction, AwaitingScope):
    """The async form of `Transaction`."""
