"""A clock for tests."""

from datetime import datetime

from . import _arguments as arguments
from . import _native
from ._arguments import Duration
from ._input import date


class ManualClock:
    """A clock that starts at the present and moves only when told to.

    Moving it wakes nobody: call `reap`, or try again with a zero time-out.
    """

    def __init__(self) -> None:
        self._native = _native.ManualClock()

    def now(self) -> datetime:
        """Its time."""
        return date(self._native.now())

    def advance(self, span: Duration) -> None:
        """Moves it forward."""
        self._native.advance(arguments.seconds("span", span))

    def rewind(self, span: Duration) -> None:
        """Moves it back."""
        self._native.rewind(arguments.seconds("span", span))
