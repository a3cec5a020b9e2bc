"""Waiting for something stored to change. This process's changes are announced; another's are polled for."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

_FIRST_POLL_S, _LONGEST_POLL_S = 0.02, 0.5


class Changes:
    def __init__(self) -> None:
        self.closed = False  # every wait then ends at its next look
        self._watchers: dict[str, set[asyncio.Future[None]]] = {}

    def announce(self, key: str) -> None:
        for changed in self._watchers.get(key, ()):
            if not changed.done():
                changed.set_result(None)

    async def wait(
        self, key: str, look: Callable[[], Awaitable[T | None]], until: Callable[[T], bool], timeout_s: float
    ) -> T | None:
        """The value once it passes the test, or as it stands at the timeout. None if there is none."""
        give_up, pause = monotonic() + timeout_s, _FIRST_POLL_S
        while True:
            changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            (watchers := self._watchers.setdefault(key, set())).add(changed)
            try:
                value = await look()
                is_over = monotonic() >= give_up or (self.closed and not changed.done())
                if value is None or until(value) or is_over:
                    return value
                await asyncio.wait([changed], timeout=min(pause, give_up - monotonic()))
            finally:
                watchers.remove(changed)
                if not watchers:
                    del self._watchers[key]
            pause = min(2 * pause, _LONGEST_POLL_S)
