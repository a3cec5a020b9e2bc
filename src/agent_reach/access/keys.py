"""The keys that `agent-reach key` makes, kept as digests, and the revocations of tokens."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from time import monotonic

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..core.state import STORED_KEYS_FILE
from ..store.database import Connection, StoreUnavailable
from ..store.store import Store

log = logging.getLogger("agent_reach")

# A gateway trusts its copy for this long, and a change waits as long before it reports success.
# So once a command returns, every process obeys it, with no message between them.
_LEASE_S = 0.25

_MIGRATIONS = [
    [
        "CREATE TABLE keys (digest BLOB PRIMARY KEY, record BLOB NOT NULL)",
        "CREATE TABLE revocations (caller TEXT, user TEXT NOT NULL, at REAL, PRIMARY KEY (caller, user))",
    ]
]


class KeyRefused(Exception):
    """The change doesn't fit the keys as they are."""


class StoredKey(Struct, kw_only=True):
    caller: str
    lineage: str  # kept by a rotation, and new after a revocation
    scopes: list[str] | None  # None: the config says what this caller may do
    tools: list[str] | None
    created: float
    expires: float | None = None
    revoked: float | None = None

    def works_at(self, now: float) -> bool:
        return self.revoked is None and (self.expires is None or now < self.expires)


Keys = dict[bytes, StoredKey]
Revocations = dict[tuple[str, str], float]  # by caller and user; "" stands for every user

_decode = msgspec.json.Decoder(StoredKey).decode


def key_digest(key: bytes) -> bytes:
    """Keys are long and random, so a slow hash would add nothing. A lookup by digest leaks no timing."""
    return sha256(key).digest()


class KeyStore:
    def __init__(self, state_dir: Path) -> None:
        self._database = Store(state_dir).database("access", _MIGRATIONS)
        self._path = state_dir / STORED_KEYS_FILE
        self.keys: Keys = {}
        self.revocations: Revocations = {}
        self.used = self._path.exists()  # a key was made, even if none works now
        self.readable = True
        self.fresh_until = 0.0  # on the monotonic clock; past it, await `refresh` before trusting the above
        self._file: int | None = None
        self._version: int | None = None
        self._refreshing: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        asked = monotonic()
        while self.fresh_until <= asked:
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._reload())
            await asyncio.shield(self._refreshing)

    async def _reload(self) -> None:
        started = monotonic()
        try:
            file = self._path.stat().st_ino
        except OSError:
            file = None
        if file != self._file:  # it was deleted, or restored from a backup
            await self._database.close()
            self._file, self._version, self.keys, self.readable = file, None, {}, True
        if file is not None:
            self.used = True
            try:
                if changed := await self._database.read(self._read_if_changed):
                    self._version, self.keys, self.revocations = changed
                self.readable = True
            except StoreUnavailable as error:
                if self.readable:
                    log.error("Stored keys and tokens are refused until this can be read: %s", error)
                self.readable = False
        self.fresh_until = started + _LEASE_S

    def _read_if_changed(self, connection: Connection) -> tuple[int, Keys, Revocations] | None:
        version = connection.execute("PRAGMA data_version").fetchone()[0]
        if version == self._version:
            return None
        revoked = connection.execute("SELECT caller, user, at FROM revocations")
        return version, _all_keys(connection), {(caller, user): at for caller, user, at in revoked}

    async def create(
        self, caller: str, scopes: list[str] | None, tools: list[str] | None, lifetime_s: float | None
    ) -> str:
        key, now = _new_key(), time.time()
        record = StoredKey(
            caller=caller,
            lineage=secrets.token_hex(8),
            scopes=scopes,
            tools=tools,
            created=now,
            expires=lifetime_s and now + lifetime_s,
        )
        await self._change(
            caller,
            lambda working: {} if working else {key_digest(key.encode()): record},
            f"{caller!r} has a key already. Replace it with `agent-reach key rotate {caller}`.",
        )
        return key

    async def rotate(self, caller: str, grace_s: float, lifetime_s: float | None) -> str:
        """The new key lasts as long as the last one was meant to, unless `lifetime_s` says otherwise."""
        key, now = _new_key(), time.time()

        def rotated(working: Keys) -> Keys:
            if not working:
                return {}
            last, end = max(working.values(), key=lambda old: old.created), now + grace_s
            lifetime = lifetime_s or (last.expires and last.expires - last.created)
            new = replace(last, created=now, expires=lifetime and now + lifetime)
            ending = {d: replace(old, expires=min(old.expires or end, end)) for d, old in working.items()}
            return ending | {key_digest(key.encode()): new}

        await self._change_existing(caller, rotated)
        return key

    async def revoke(self, caller: str) -> None:
        now = time.time()
        await self._change_existing(
            caller, lambda working: {digest: replace(key, revoked=now) for digest, key in working.items()}
        )

    async def revoke_tokens(self, caller: str, user: str | None) -> None:
        """Refuses the tokens that were issued until now."""
        insert, values = "REPLACE INTO revocations VALUES (?, ?, ?)", (caller, user or "", time.time())
        await self._database.write(lambda connection: connection.execute(insert, values).rowcount)
        await asyncio.sleep(_LEASE_S)

    async def _change_existing(self, caller: str, change: Callable[[Keys], Keys]) -> None:
        refusal = f"{caller!r} has no stored key that works. `agent-reach key list` shows who has."
        if not self._path.exists():  # making the file would close a local gateway
            raise KeyRefused(refusal)
        await self._change(caller, change, refusal)

    async def _change(self, caller: str, change: Callable[[Keys], Keys], refusal: str) -> None:
        """`change` takes the caller's working keys, and gives the records to write, or none to refuse."""

        def write(connection: Connection) -> bool:
            keys, now = _all_keys(connection), time.time()
            changed = change(
                {d: key for d, key in keys.items() if key.caller == caller and key.works_at(now)}
            )
            records = [(digest, msgspec.json.encode(key)) for digest, key in changed.items()]
            connection.executemany("REPLACE INTO keys VALUES (?, ?)", records)
            return bool(records)

        if not await self._database.write(write):
            raise KeyRefused(refusal)
        await asyncio.sleep(_LEASE_S)

    async def close(self) -> None:
        if self._refreshing and not self._refreshing.done():
            await self._refreshing
        await self._database.close()
        self._version, self.fresh_until = None, 0


def _new_key() -> str:
    return f"ar_{secrets.token_urlsafe(32)}"


def _all_keys(connection: Connection) -> Keys:
    return {digest: _decode(record) for digest, record in connection.execute("SELECT * FROM keys")}
