"""A value that is fetched from elsewhere, kept for a time, and fetched again by one task for all."""

import asyncio
from collections.abc import Callable, Coroutine
from math import inf
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

# While the old value still works, a renewal holds its users up for no longer than this.
_PATIENCE_S = 0.05


class Lease(NamedTuple, Generic[T]):
    value: T
    fresh_s: float  # then it is renewed
    usable_s: float = inf  # and until then it stands in, if the renewal is slow or meets an outage


class Unavailable(Exception):
    """`passing` marks an outage. Anything else is a definite answer, which ends the old value's use."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


class Renewing(Generic[T]):
    """After an outage it rests, for one second doubling to `max_rest_s`, so that a crowd asks only once."""

    def __init__(self, fetch: Callable[[], Coroutine[Any, Any, Lease[T]]], max_rest_s: float = 1) -> None:
        self.value: T | None = None
        self.flight: asyncio.Task[Exception | None] | None = None
        self._fetch = fetch
        self._max_rest_s = max_rest_s
        self._fresh_until = self._usable_until = self._began = self._rest_until = -inf
        self._rest_s = 0.0
        self._outage: Exception | None = None

    async def get(self, wait_s: float | None = None) -> T:
        """Raises what the fetch raised, or `TimeoutError`. Giving up never cancels the fetch."""
        now = monotonic()
        if now < self._fresh_until:
            return self.value  # type: ignore[return-value]
        error = self._outage
        if now >= self._rest_until:
            flight = self._flight(now)
            if now < self._usable_until and (patience_s := self._began + _PATIENCE_S - now) > 0:
                await asyncio.wait([flight], timeout=patience_s)
            if monotonic() >= self._usable_until and not flight.done():
                await asyncio.wait([flight], timeout=wait_s)
            error = flight.result() if flight.done() else TimeoutError()
        if error is None or monotonic() < self._usable_until:
            return self.value  # type: ignore[return-value]
        raise error.with_traceback(None)

    def keep(self, lease: Lease[T]) -> None:
        now = monotonic()
        self.value = lease.value
        self._fresh_until, self._usable_until = now + lease.fresh_s, now + lease.usable_s
        self._rest_s, self._rest_until = 0, -inf

    def doubt(self) -> None:
        """Makes the next use renew the value."""
        self._fresh_until = -inf

    def expire(self) -> None:
        """Makes the next use wait for a new value."""
        self._fresh_until = self._usable_until = -inf

    def _flight(self, now: float) -> asyncio.Task[Exception | None]:
        loop = asyncio.get_running_loop()
        if self.flight is None or self.flight.done() or self.flight.get_loop() is not loop:
            self.flight, self._began = loop.create_task(self._renew()), now
        return self.flight

    async def _renew(self) -> Exception | None:
        try:
            self.keep(await self._fetch())
        except Exception as error:
            if isinstance(error, Unavailable) and error.passing:
                self._rest_s = min(2 * self._rest_s or 1, self._max_rest_s)
                self._outage, self._rest_until = error, monotonic() + self._rest_s
            else:
                self.expire()
            return error
        return None
