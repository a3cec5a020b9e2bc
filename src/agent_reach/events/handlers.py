"""A Python function as a subscriber."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

from ..adapters.python.threads import Threads
from ..config.settings import DeliverySettings
from ..core.functions import Refused
from ..core.response import CallFailed
from ..work.item import Item, Outcome, later
from .event import Envelope, Event
from .subscriber import Delivery, Failure, Subscriber

Handler = Callable[[Event], Any]

_LOOK_S = 0.1
_LINE_LENGTH = 128


class _Interrupted(Exception):
    """The subscription has ended, or the handler's own event loop has."""


class HandlerSubscriber(Subscriber):
    kind = "handler"

    def __init__(
        self,
        name: str,
        patterns: tuple[str, ...],
        settings: DeliverySettings,
        handler: Handler,
        home: asyncio.AbstractEventLoop | None,
        *,
        lasts: bool,
    ) -> None:
        """`home` is the loop that subscribed: what an async handler uses may be bound to it."""
        super().__init__(name, patterns, settings)
        self.handler, self.lasts = handler, lasts
        self._home = home
        self._is_async = inspect.iscoroutinefunction(handler)
        self._threads = Threads("event-handler")
        self._has_started = self._is_closed = False
        # One at a time, but queued in its thread: a turn of the loop between any two would bound the rate.
        self._line = self._threads.take() if settings.concurrency == 1 and not self._is_async else None
        self._turns = asyncio.Semaphore(settings.concurrency)
        if self._line:
            self.width = _LINE_LENGTH

    def is_for(self, handler: Handler, patterns: tuple[str, ...]) -> bool:
        return (self.handler, self.patterns) == (handler, patterns)

    async def start(self) -> None:
        """Early Python 3.12 starts no thread once a script has ended, which is when it drains."""
        if self._line and not self._has_started:
            self._has_started = True
            await self._line.run(bool)

    async def deliver(self, event: Envelope, item: Item[Delivery]) -> Failure | Outcome | None:
        call = partial(self.handler, Event(event))
        try:
            if self._is_async:
                return await self._at_home(call)
            with nullcontext(self._line) if self._line else self._threads.take() as thread:
                result = await thread.run(partial(copy_context().run, self._unless_closed, call))
            if not inspect.isawaitable(result):
                return None
            async with self._turns:
                return await self._at_home(lambda: result)
        except _Interrupted:
            return later(0)
        except Exception as error:
            return _failure(error)

    def _unless_closed(self, call: Callable[[], Any]) -> Any:
        if self._is_closed:
            raise _Interrupted
        return call()

    async def _at_home(self, call: Callable[[], Awaitable[object]]) -> Failure | None:
        home = self._home
        if home is None or home is asyncio.get_running_loop() or not home.is_running():
            return await _judged(call)
        running = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_judged(call), home))
        try:
            while not running.done() and not home.is_closed():
                await asyncio.wait([running], timeout=_LOOK_S)
            if not running.done() or running.cancelled():
                raise _Interrupted
            return running.result()
        finally:
            if not home.is_closed():
                running.cancel()

    def close(self) -> None:
        self._is_closed = True
        if self._line:
            self._line.__exit__()
        self._threads.close()


async def _judged(call: Callable[[], Awaitable[object]]) -> Failure | None:
    try:
        await call()
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from None
        return _failure(error)
    return None


def _failure(error: BaseException) -> Failure:
    place = traceback.extract_tb(error.__traceback__)[-1]
    said = f"{type(error).__name__}: {error}".removesuffix(": ").encode(errors="replace").decode()
    reason = f"{said} ({place.filename}:{place.lineno})"
    if isinstance(error, CallFailed) and error.response.error and error.response.error.code == "hop_limit":
        return Failure("hop_limit", error.response.error.message)
    return Failure("backend_error", reason, retryable=not isinstance(error, Refused))


def name_for(handler: Handler, patterns: tuple[str, ...]) -> str:
    """The same in the program's next run, which then gets the events that this one leaves."""
    function = handler.func if isinstance(handler, partial) else handler
    module = getattr(function, "__module__", None) or "__main__"
    if module == "__main__":
        script = Path(getattr(sys.modules["__main__"], "__file__", "main"))
        module = script.parent.name if script.stem == "__main__" else script.stem
    return f"{module}.{getattr(function, '__qualname__', type(function).__name__)}({','.join(patterns)})"
