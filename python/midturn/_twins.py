"""Makes a blocking and an async method out of one definition.

Each call is written once, as a coroutine that awaits nothing but `self._run`. On an `Awaiting` object it stays a
coroutine. On a `Blocking` one `_run` never suspends, so one step runs the coroutine to its end, with no event loop.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, cast, overload

from . import _event_loop

if TYPE_CHECKING:
    from ._native import Call

P = ParamSpec("P")
T = TypeVar("T")
Coro: TypeAlias = Coroutine[Any, Any, T]
NextPage: TypeAlias = Callable[[], Coroutine[Any, Any, list[T]]]


class _Method:
    """A method that has one form on `Blocking` classes and another on the rest."""

    def __init__(self, definition: Callable[..., Any]) -> None:
        self.__doc__ = definition.__doc__
        self._blocking = functools.wraps(definition)(self._for_threads(definition))
        self._awaiting = self._for_tasks(definition)

    def _for_threads(self, definition: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: complete(definition(*args, **kwargs))

    def _for_tasks(self, definition: Callable[..., Any]) -> Callable[..., Any]:
        return definition

    def _bind(self, instance: object, owner: type) -> Any:
        form: Any = self._blocking if issubclass(owner, Blocking) else self._awaiting
        return form.__get__(instance, owner)


class Twin:
    """The base of a class whose calls exist in both forms."""

    async def _run(self, native: Call[T]) -> T:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        """Gives a class of either form its calls as plain functions, which cost the least to call."""
        super().__init_subclass__()
        if cls._run is not Twin._run:
            for name in dir(cls):
                if isinstance(inspect.getattr_static(cls, name, None), _Method):
                    setattr(cls, name, getattr(cls, name))


class Blocking(Twin):
    async def _run(self, native: Call[T]) -> T:
        return native.block()


class Awaiting(Twin):
    async def _run(self, native: Call[T]) -> T:
        return await _event_loop.run(native)


def complete(coroutine: Coro[T]) -> T:
    """Runs a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call was suspended")


class call(_Method, Generic[P, T]):
    """A call that blocks, or is awaited."""

    def __init__(self, definition: Callable[Concatenate[Any, P], Coro[T]]) -> None:
        super().__init__(definition)

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Twin, owner: type) -> Callable[P, Coro[T]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


class entered(_Method, Generic[P, T]):
    """A call that gives a context manager. Its async form suits both `await` and `async with`."""

    def __init__(self, definition: Callable[Concatenate[Any, P], Coro[T]]) -> None:
        super().__init__(definition)

    def _for_tasks(self, definition: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(definition)(lambda *args, **kwargs: Entering(definition(*args, **kwargs)))

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Twin, owner: type) -> Callable[P, Entering[T]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


class paged(_Method, Generic[P, T]):
    """A call that gives an iterator. Its definition gives a function that fetches pages, until one is empty."""

    def __init__(self, definition: Callable[Concatenate[Any, P], NextPage[T]]) -> None:
        super().__init__(definition)

    def _for_threads(self, definition: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: _pages(definition(*args, **kwargs))

    def _for_tasks(self, definition: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(definition)(lambda *args, **kwargs: _AsyncPages(definition(*args, **kwargs)))

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, instance: Twin, owner: type) -> Callable[P, AsyncIterator[T]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


def _pages(next_page: NextPage[T]) -> Iterator[T]:
    while page := complete(next_page()):
        yield from page


class _AsyncPages(AsyncIterator[T]):
    """Unlike an async generator, it goes on after a wait for its next item has been cancelled."""

    def __init__(self, next_page: NextPage[T]) -> None:
        self._next_page = next_page
        self._left: list[T] = []

    async def __anext__(self) -> T:
        if not self._left:
            self._left = (await self._next_page())[::-1]
        if not self._left:
            raise StopAsyncIteration
        return self._left.pop()


class Entering(Coroutine[Any, Any, T]):
    """A coroutine whose result `async with` enters."""

    def __init__(self, coroutine: Coro[T]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> T:
        self._entered = cast(AbstractAsyncContextManager[T], await self._coroutine)
        return await self._entered.__aenter__()

    async def __aexit__(self, *outcome: Any) -> None:
        await self._entered.__aexit__(*outcome)
