"""Moves a state folder's databases into PostgreSQL, and retires the folder's own."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from ..core.state import MOVED_FILE, ensure_key
from .database import InDoubt, StoreUnavailable
from .sqlite import version_of
from .store import Store

_UNFINISHED_FILE = "move-unfinished"


def is_unmoved(folder: Path) -> bool:
    """Whether it holds what nodes must not start without: calls that guard, keys, secrets, work or pins."""
    held = ("ledger.db", "access.db", "vault.db", "work.db", "mcp.db", "published")
    if (folder / MOVED_FILE).exists():
        return (folder / _UNFINISHED_FILE).exists()
    return any((folder / name).exists() for name in held)


def move(store: Store, others: dict[str, sqlite3.Connection]) -> dict[str, int | None]:
    """`others` are databases that the folder holds in another form. It blocks. Raises `StoreUnavailable`.

    The folder is marked first: after a crash at any point, no gateway writes to what may have been copied,
    and no node starts without what may not have been.
    """
    from .postgres.copying import copy_all

    assert store.pool
    mark, sources = store.folder / MOVED_FILE, dict(others)
    was_marked, unfinished = mark.exists(), store.folder / _UNFINISHED_FILE
    with ExitStack() as held:
        sources |= _seize_all(store.folder, sources, held)
        if not sources:
            return {}
        if not was_marked:
            unfinished.touch()
        move_id = ensure_key(mark)
        try:
            sources |= _seize_all(store.folder, sources, held)  # an idle gateway may have just made one
            counts = copy_all(store.pool, sources, move_id)
            unfinished.unlink(missing_ok=True)
            return counts
        except sqlite3.Error as error:
            failure = StoreUnavailable(f"A database in the state folder can't be read: {error}")
        except InDoubt:
            raise
        except StoreUnavailable as error:
            failure = error
        if not was_marked:
            mark.unlink()
            unfinished.unlink()
        raise failure


def _seize_all(
    folder: Path, known: dict[str, sqlite3.Connection], held: ExitStack
) -> dict[str, sqlite3.Connection]:
    """No process can have a file open while it is locked so. One without a version is only a cache."""
    seized = {}
    for path in sorted(folder.glob("*.db")):
        if path.stem in known:
            continue
        try:
            source = held.enter_context(closing(sqlite3.connect(path, timeout=0, isolation_level=None)))
            if version_of(source):
                source.execute("PRAGMA locking_mode = EXCLUSIVE")
                source.execute("BEGIN EXCLUSIVE")
                seized[path.stem] = source
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise StoreUnavailable(f"A gateway is using {path}. Stop it first") from None
            raise StoreUnavailable(f"{path} can't be read: {error}") from None
    return seized
