"""Passes a server's progress on as chunks."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from ...core.chunks import Emitter
from ...core.peer import Json
from .link import Call

# Calls share a server's pipe, so it can't wait for one slow caller. That caller misses the oldest reports.
_MAX_WAITING = 1_000


@asynccontextmanager
async def relaying(call: Call, emitter: Emitter) -> AsyncIterator[None]:
    reports: deque[Json] = deque(maxlen=_MAX_WAITING)
    relay: asyncio.Task[None] | None = None

    async def pass_on() -> None:
        while reports:
            await emitter.progress(reports.popleft())

    def take(params: Json) -> None:
        nonlocal relay
        reports.append({key: params[key] for key in ("progress", "total", "message") if key in params})
        if relay is None or relay.done():
            relay = asyncio.create_task(pass_on())

    call.on_progress = take
    try:
        yield
    finally:
        task = asyncio.current_task()
        try:
            if relay and not relay.done() and not (task and task.cancelling()):  # also before an error
                await asyncio.wait([relay], timeout=call.deadline - monotonic())
        finally:
            if relay:
                relay.cancel()
