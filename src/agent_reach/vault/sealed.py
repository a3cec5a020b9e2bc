"""The encrypted entries in the state folder: secrets, tokens and sign-ins under way."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..core.renewing import Lease, Renewing
from ..store.database import Connection, StoreUnavailable
from ..store.store import Store
from . import cipher
from .base import Listed, Misconfigured, SecretUnavailable
from .master import KeyFile, MasterKey

log = logging.getLogger("agent_reach")

T = TypeVar("T")
Kind = Literal["secret", "key", "token", "client", "link", "sign-in"]

_MAX_EXPIRING = 10_000
_LOCK_WAIT_S = 30
_MIGRATIONS = [
    [
        "CREATE TABLE data_key (one INTEGER PRIMARY KEY CHECK (one = 1), wrapped BLOB NOT NULL)",
        """CREATE TABLE entries (kind TEXT, name TEXT, sealed BLOB NOT NULL, updated REAL NOT NULL,
            expires REAL, PRIMARY KEY (kind, name))""",
        "CREATE INDEX expiring ON entries (expires) WHERE expires IS NOT NULL",
    ]
]
_ENTRY = (
    "SELECT sealed, wrapped FROM entries, data_key WHERE kind = ? AND name = ? AND ifnull(expires > ?, 1)"
)


class SealedStore:
    """`master` wraps new data keys. Those in `former` only open a store that is yet to be rotated.

    Every method may raise `SecretUnavailable`.
    """

    def __init__(self, state_dir: Path, master: MasterKey | None, former: Sequence[MasterKey]) -> None:
        self._state_dir = state_dir
        self._database = Store(state_dir).database("vault", _MIGRATIONS, setup=["PRAGMA secure_delete = ON"])
        self._file = KeyFile(state_dir)
        self._master = master or self._file
        self._masters = list(dict.fromkeys([self._master, *former, self._file]))
        self._opened: tuple[bytes, Renewing[bytes]] | None = None

    async def get(self, kind: Kind, name: str) -> bytes | None:
        rows = await self._select(_ENTRY, kind, name, time.time())
        if not rows:
            return None
        sealed, wrapped = rows[0]
        return await asyncio.to_thread(_unseal, await self._data_key(wrapped), kind, name, sealed)

    async def put(self, kind: Kind, name: str, value: bytes, lasts_s: float | None = None) -> None:
        wrapped = await self._wrapped_key()
        sealed = await asyncio.to_thread(cipher.seal, await self._data_key(wrapped), value, f"{kind}:{name}")

        def write(db: Connection) -> bool:
            if db.execute("SELECT wrapped FROM data_key").fetchone()[0] != wrapped:
                return False
            now = time.time()
            row = (kind, name, sealed, now, lasts_s and now + lasts_s)
            db.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", row)
            if lasts_s:
                crowd = "SELECT expires FROM entries WHERE expires > 0 ORDER BY expires DESC LIMIT 1 OFFSET ?"
                db.execute(
                    f"DELETE FROM entries WHERE expires <= max(?, ifnull(({crowd}), 0))", (now, _MAX_EXPIRING)
                )
            return True

        if not await self._write(write):  # the key was rotated meanwhile
            await self.put(kind, name, value, lasts_s)

    async def remove(self, kind: Kind, name: str) -> bool:
        delete = "DELETE FROM entries WHERE kind = ? AND name = ?"
        return await self._write(lambda db: db.execute(delete, (kind, name)).rowcount > 0)

    async def listing(self, kind: Kind) -> list[Listed]:
        rows = await self._select("SELECT name, updated FROM entries WHERE kind = ? ORDER BY name", kind)
        return [Listed(*row) for row in rows]

    async def rotate(self) -> int:
        """Encrypts every entry under a new data key, and that under the master key, in one commit.
        The gateway's own master key is replaced too, or deleted if another has taken its place."""
        async with self.locked("rotation"):
            old, new = await self._data_key(await self._wrapped_key()), secrets.token_bytes(32)

            def reseal(db: Connection) -> int:
                rows = db.execute("SELECT kind, name, sealed FROM entries").fetchall()
                for kind, name, sealed in rows:
                    again = cipher.seal(new, _unseal(old, kind, name, sealed), f"{kind}:{name}")
                    db.execute(
                        "UPDATE entries SET sealed = ? WHERE kind = ? AND name = ?", (again, kind, name)
                    )
                db.execute("UPDATE data_key SET wrapped = ?", (wrapped,))
                return len(rows)

            async with self._file.replaced() if self._master is self._file else nullcontext():
                wrapped = await self._master.wrap(new)
                if await self._master.unwrap(wrapped) != new:  # a KMS policy may allow one way only
                    raise SecretUnavailable(
                        "The master key can't open what it wraps, so nothing was changed."
                    )
                count = await self._write(reseal)
            if self._master is not self._file:
                self._file.path.unlink(missing_ok=True)
            await self._select("PRAGMA wal_checkpoint(TRUNCATE)")  # the log holds the old wrapped key
            return count

    @asynccontextmanager
    async def locked(self, name: str) -> AsyncIterator[None]:
        try:
            async with Store(self._state_dir).locked(name, _LOCK_WAIT_S):
                yield
        except StoreUnavailable as error:
            raise _trouble(error) from None

    async def close(self) -> None:
        await self._database.close()

    async def _wrapped_key(self) -> bytes:
        while not (rows := await self._select("SELECT wrapped FROM data_key")):
            await self._create_key()
        return bytes(rows[0][0])

    async def _create_key(self) -> None:
        try:
            wrapped = await self._master.wrap(secrets.token_bytes(32))
        except OSError as error:
            raise _trouble(error) from None
        await self._write(
            lambda db: db.execute("INSERT OR IGNORE INTO data_key VALUES (1, ?)", (wrapped,)).rowcount
        )

    async def _data_key(self, wrapped: bytes) -> bytes:
        if self._opened is None or self._opened[0] != wrapped:
            self._opened = wrapped, Renewing(lambda: self._unwrap(wrapped))
        return await self._opened[1].get()

    async def _unwrap(self, wrapped: bytes) -> Lease[bytes]:
        troubles = []
        for master in self._masters:
            try:
                if key := await master.unwrap(wrapped):
                    if master is not self._master:
                        log.warning(
                            "The vault is still under its former key. Run `agent-reach secret rotate`."
                        )
                    return Lease(key, float("inf"))
            except SecretUnavailable as error:
                troubles.append(error)
        if troubles:
            raise troubles[0] if troubles[0].passing else Misconfigured(f"The vault is locked. {troubles[0]}")
        raise Misconfigured(
            "The master key doesn't open the vault. Restore the key that it was written with; "
            "to change keys, name that one under vault.previous and run `agent-reach secret rotate`."
        )

    async def _select(self, query: str, *values: Any) -> list[Any]:
        if not self._database.exists():  # reading makes no file
            return []
        try:
            return await self._database.read(lambda db: db.execute(query, values).fetchall())
        except StoreUnavailable as error:
            raise _trouble(error) from None

    async def _write(self, work: Callable[[Connection], T]) -> T:
        try:
            return await self._database.write(work)
        except StoreUnavailable as error:
            raise _trouble(error) from None


class LocalVault:
    """The secrets among the entries."""

    fresh_s = 1.0

    def __init__(self, store: SealedStore) -> None:
        self._store = store

    async def read(self, path: str) -> str | None:
        value = await self._store.get("secret", path)
        return None if value is None else value.decode()

    async def write(self, path: str, value: str) -> None:
        await self._store.put("secret", path, value.encode())

    async def remove(self, path: str) -> bool:
        return await self._store.remove("secret", path)

    async def listing(self) -> list[Listed]:
        return await self._store.listing("secret")


def _unseal(key: bytes, kind: str, name: str, sealed: bytes) -> bytes:
    value = cipher.unseal(key, sealed, f"{kind}:{name}")
    if value is None:
        raise SecretUnavailable(f"The {kind} {name} in the vault is damaged, or was altered. Replace it.")
    return value


def _trouble(error: Exception) -> SecretUnavailable:
    return SecretUnavailable(f"The vault in the state folder can't be used: {error}.", passing=True)
