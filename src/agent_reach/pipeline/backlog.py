"""Bounds how many calls wait in each lane of the work queue, without counting them at every call."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from ..core import verdicts
from ..core.response import InvocationResponse
from ..work.kind import Kind

_RECOUNT_S = 1


class Backlog:
    """Of a kind whose items have their lane as their status. Each count adds other processes' calls."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: Counter[str] = Counter()  # as counted, and what has been admitted here since
        self._adding: set[asyncio.Future[None]] = set()
        self._admitted, self._counted = limit, 0.0
        self._counting = asyncio.Lock()

    async def admit(
        self, kind: Kind[Any], lane: str, add: Callable[[], Awaitable[None]]
    ) -> InvocationResponse | None:
        """Adds a call, or gives its refusal. Raises `StoreUnavailable`."""
        async with self._counting:
            may_have_room = self._waiting[lane] >= self._limit and monotonic() > self._counted + _RECOUNT_S
            if may_have_room or 100 * self._admitted >= self._limit:
                if self._adding:
                    await asyncio.wait(self._adding)
                self._waiting = Counter(await kind.counts())
                self._admitted, self._counted = 0, monotonic()
        if self._waiting[lane] >= self._limit:
            message = (
                f"Nothing was done, or saved for later: {self._limit:,} calls are waiting for {lane} already "
                "(jobs.max_waiting). Try again later."
            )
            return verdicts.never_sent("overloaded", message, _RECOUNT_S * 1000)
        self._waiting[lane] += 1
        self._admitted += 1
        self._adding.add(added := asyncio.get_running_loop().create_future())
        try:
            await add()
        finally:
            self._adding.remove(added)
            added.set_result(None)
        return None
