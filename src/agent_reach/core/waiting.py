"""Waiting for an event, and between threads and event loops."""

import asyncio
from contextlib import suppress


async def within(seconds: float, event: asyncio.Event) -> bool:
    """Whether the event is set in time. `asyncio.wait_for` can swallow a cancellation on Python 3.11."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
