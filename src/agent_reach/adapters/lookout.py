"""The task that reads a backend's description, which a start waits for only briefly."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

_START_WAIT_S = 5
_FIRST_PAUSE_S = 0.5


class Lookout:
    def __init__(self, longest_pause_s: float) -> None:
        self._longest_pause_s = longest_pause_s
        self._task: asyncio.Task[None] | None = None
        self._pause_s = _FIRST_PAUSE_S
        self.tried = asyncio.Event()  # once it is set, the start goes on and nobody reads the config's report

    async def start(self, reading: Coroutine[Any, Any, None]) -> bool:
        """Whether the first try ended in time."""
        self._task = asyncio.create_task(reading)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.tried.wait(), _START_WAIT_S)
        in_time = self.tried.is_set()
        self.tried.set()
        return in_time

    async def pause(self, *, has_failed: bool) -> None:
        """After a try, and longer with each failure in a row."""
        self.tried.set()
        pause_s = self._pause_s if has_failed else _FIRST_PAUSE_S
        self._pause_s = min(2 * pause_s, self._longest_pause_s)
        await asyncio.sleep(pause_s)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
