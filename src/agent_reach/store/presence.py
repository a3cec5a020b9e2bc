"""Whether a process that uses the store is still alive.

Each holds the lock on an empty database of its own. The system frees that lock the moment the process
dies, so its calls are recovered at once, with no lease to wait out.
"""

import secrets
import sqlite3
from contextlib import closing
from pathlib import Path


class Presence:
    def __init__(self, folder: Path) -> None:
        self.id = secrets.token_hex(8)
        self._folder = folder
        self._lock: sqlite3.Connection | None = None

    def hold(self) -> None:
        if self._lock is None:
            self._folder.mkdir(exist_ok=True)
            lock = sqlite3.connect(self._folder / self.id, isolation_level=None, check_same_thread=False)
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            self._lock = lock

    def is_alive(self, id: str) -> bool:
        if id == self.id:
            return True
        try:
            with closing(
                sqlite3.connect(f"{(self._folder / id).as_uri()}?mode=ro", timeout=0, uri=True)
            ) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY or (self._folder / id).exists()
        return False

    def forget(self, id: str) -> None:
        (self._folder / id).unlink(missing_ok=True)

    def release(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None
            self.forget(self.id)
