"""The task that learns a backend's tools, which the gateway's start waits for only briefly."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from ..config.source import Source
from ..core.waiting import within

log = logging.getLogger("agent_reach")

_START_WAIT_S = 5
_FIRST_PAUSE_S = 0.5


class Lookout:
    def __init__(self, source: Source) -> None:
        self.tried = asyncio.Event()  # the first reading has ended, well or badly
        self.is_late = False  # the start has gone on, so nobody reads the config's report any more
        self._source = source
        self._task: asyncio.Task[None] | None = None
        self._pause_s = _FIRST_PAUSE_S

    @asynccontextmanager
    async def start(
        self, reading: Coroutine[Any, Any, None], wait_s: float | None = None
    ) -> AsyncIterator[bool]:
        """Gives whether the first try ended in time. The block is the last chance to add to the report."""
        self._task = asyncio.create_task(reading)
        yield await within(_START_WAIT_S if wait_s is None else wait_s, self.tried)
        self.is_late = True

    def warn(self, message: str) -> None:
        if self.is_late:
            log.warning("%s", message)
        else:
            self._source.warn(message)

    @contextmanager
    def reporting(self, warn: Callable[[str], None] | None = None) -> Iterator[None]:
        """Once it is late, what the block adds to the report goes to the log instead, or to `warn`."""
        warnings = self._source.report.warnings
        known = len(warnings)
        yield
        while self.is_late and len(warnings) > known:
            (warn or self.warn)(str(warnings.pop(known)))

    async def pause(self, longest_s: float, *, has_failed: bool) -> None:
        """After a try, and longer with each failure in a row."""
        self.tried.set()
        pause_s = self._pause_s if has_failed else _FIRST_PAUSE_S
        self._pause_s = min(2 * pause_s, longest_s)
        await asyncio.sleep(pause_s)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
