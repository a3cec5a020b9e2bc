"""A lock between processes. The system frees it when its holder dies, so no lease can run out too soon."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from time import monotonic
from typing import Protocol

from ..core.state import make_state_dir
from .database import StoreUnavailable

_POLL_S = 0.02


class Held(Protocol):
    def close(self) -> None: ...


@asynccontextmanager
async def exclusively(take: Callable[[], Held | None], name: str, wait_s: float) -> AsyncIterator[None]:
    """Raises `StoreUnavailable`."""
    give_up = monotonic() + wait_s
    while (held := await asyncio.to_thread(take)) is None:
        if monotonic() > give_up:
            raise StoreUnavailable(f"another process has held the lock {name} for {wait_s:.0f} s")
        await asyncio.sleep(_POLL_S)
    with closing(held):
        yield


def take_file(state_dir: Path, name: str) -> sqlite3.Connection | None:
    try:
        (folder := make_state_dir(state_dir) / "locks").mkdir(exist_ok=True)
        lock = sqlite3.connect(folder / name, timeout=0, isolation_level=None, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise StoreUnavailable(f"the lock {name}: {error}") from None
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return None
        raise StoreUnavailable(f"the lock {name}: {error}") from None
    return lock
