"""Operators' sessions. In the store, each works on every worker and node, and outlasts a restart."""

import hmac
import secrets
from collections.abc import Iterable
from typing import NamedTuple

from ...access.keys import key_digest
from ...store.database import Connection
from ...store.store import Store

LASTS_S = 12 * 3600

_MIGRATIONS = [
    [
        """CREATE TABLE sessions (
            id BLOB PRIMARY KEY, proof BLOB NOT NULL, name TEXT NOT NULL, ends REAL NOT NULL
        )"""
    ]
]


class Session(NamedTuple):
    token: str  # the cookie's value, which is stored nowhere
    name: str

    @property
    def id(self) -> bytes:
        return key_digest(self.token.encode())

    @property
    def csrf(self) -> str:
        return self.sign(b"csrf").hex()

    def sign(self, content: bytes) -> bytes:
        return hmac.digest(self.token.encode(), content, "sha256")


class Sessions:
    """A session is tied to the digest of the key that began it. Its row shows neither that nor the token.

    Any method may raise `StoreUnavailable`.
    """

    def __init__(self, store: Store) -> None:
        self._now = store.now
        self._database = store.database("dashboard", _MIGRATIONS)

    async def begin(self, name: str, operator: bytes) -> Session:
        session, now = Session(secrets.token_urlsafe(32), name), self._now()

        def save(connection: Connection) -> None:
            connection.execute("DELETE FROM sessions WHERE ends < ?", (now,))
            row = (session.id, session.sign(operator), name, now + LASTS_S)
            connection.execute("INSERT INTO sessions VALUES (?, ?, ?, ?)", row)

        await self._database.write(save)
        return session

    async def find(self, token: str, operators: Iterable[bytes]) -> Session | None:
        """`operators` are the digests of the keys that work now."""
        if not token or not self._database.exists():
            return None
        asked, select = Session(token, ""), "SELECT proof, name FROM sessions WHERE id = ? AND ends > ?"
        values = (asked.id, self._now())
        for proof, name in await self._database.read(lambda c: c.execute(select, values).fetchall()):
            if any(hmac.compare_digest(proof, asked.sign(operator)) for operator in operators):
                return Session(token, name)
        return None

    async def end(self, session: Session) -> None:
        await self._database.write(
            lambda c: c.execute("DELETE FROM sessions WHERE id = ?", (session.id,)).rowcount
        )

    async def close(self) -> None:
        await self._database.close()
