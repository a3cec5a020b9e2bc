"""The tables of records and roll-ups, and their retention."""

from ..config.settings import RecordSettings
from ..store.database import Connection

_MOST_SESSIONS = 100_000  # callers name them, and they are outside `stored_bytes`

MIGRATIONS = [
    [
        """CREATE TABLE blocks (
            id TEXT PRIMARY KEY, first_ms INTEGER NOT NULL, last_ms INTEGER NOT NULL, size INTEGER NOT NULL,
            hashes BLOB NOT NULL, body BLOB NOT NULL
        )""",
        "CREATE INDEX blocks_by_time ON blocks (last_ms, id, first_ms, size)",
        """CREATE TABLE rollups (
            span_s INTEGER NOT NULL, start_s INTEGER NOT NULL, total BLOB NOT NULL, figures BLOB NOT NULL,
            PRIMARY KEY (span_s, start_s)
        )""",
        """CREATE TABLE sessions (
            name BLOB PRIMARY KEY, last_ms INTEGER NOT NULL, calls INTEGER NOT NULL, ok INTEGER NOT NULL,
            pending INTEGER NOT NULL
        )""",
        "CREATE INDEX sessions_by_time ON sessions (last_ms)",
    ],
    [
        "CREATE TABLE added (id TEXT PRIMARY KEY, at_ms INTEGER NOT NULL)",  # to the roll-ups, lately
        "CREATE INDEX added_by_time ON added (at_ms)",
    ],
]

# Saving a block again replaces it, so one that is still filling is one row, and a retry doubles nothing.
SAVE_BLOCK = """INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
    first_ms = excluded.first_ms, last_ms = excluded.last_ms, size = excluded.size,
    hashes = excluded.hashes, body = excluded.body"""


def prune(connection: Connection, settings: RecordSettings, now_ms: int) -> None:
    """The oldest go first."""
    cut_off = now_ms - settings.retention_ms
    [(size,)] = connection.execute("SELECT coalesce(sum(size), 0) FROM blocks WHERE last_ms >= ?", (cut_off,))
    while size > settings.stored_bytes:
        oldest = connection.execute(
            "SELECT last_ms, size FROM blocks WHERE last_ms >= ? ORDER BY last_ms LIMIT 1000", (cut_off,)
        ).fetchall()
        for last_ms, freed in oldest:
            if size > settings.stored_bytes:
                size, cut_off = size - freed, last_ms + 1
        if not oldest:
            break
    for table in ("blocks", "sessions"):
        connection.execute(f"DELETE FROM {table} WHERE last_ms < ?", (cut_off,))
    last_kept = f"SELECT last_ms FROM sessions ORDER BY last_ms DESC LIMIT 1 OFFSET {_MOST_SESSIONS - 1}"
    connection.execute(f"DELETE FROM sessions WHERE last_ms < ({last_kept})")
