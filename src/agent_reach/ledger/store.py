"""What the ledger needs of a database. tests/ledger/test_store.py is the contract."""

from collections.abc import Awaitable, Sequence
from typing import Protocol

from ..config.settings import LedgerSettings
from ..store.store import Store
from .row import Row, State
from .sqlite import SqliteLedger


class LedgerStore(Protocol):
    """Writes are durable when they return. Any method may raise `StoreUnavailable`, and a write `InDoubt`."""

    owner: str  # this process

    @property
    def working(self) -> bool:
        """Whether the last write went through."""

    def exists(self) -> bool:
        """Whether anything was ever stored. A gateway that only reads never creates the store."""

    def insert(self, row: Row) -> Awaitable[bool]:
        """Atomically, unless its key is taken; or it `looks_for_twin`, and a twin guards, or an owner
        has died whose rows might come to guard."""

    def swap(self, row: Row) -> Awaitable[bool]:
        """Replaces the stored row only if that is the version before this one."""

    def may_send(self, row: Row) -> bool:
        """Whether this process has been seen to live ever since it stored this row as `sent`."""

    async def get(self, id: str) -> Row | None: ...

    async def by_key(self, key: bytes) -> Row | None: ...

    async def chained(self, chain: bytes, limit: int) -> list[Row]:
        """In the order in which they were made."""

    async def free_key(self, row: Row) -> None:
        """Takes a row's key from it, for another call to use, unless the row has changed since."""

    async def twins(self, twin: bytes, now: float) -> list[Row]:
        """Those that guard, with the unfinished and the newest first."""

    async def wrote_since(self, row: Row) -> bool:
        """Whether the same caller and user have sent this backend another write after this one."""

    async def overdue(self, states: Sequence[State], now: float) -> list[Row]:
        """Some of the rows in these unfinished states whose `due` has passed."""

    async def newest(
        self, states: Sequence[State], tool: str | None, before: str | None, limit: int
    ) -> list[Row]:
        """`before` is the id of the last row of the previous page."""

    async def count(self, state: State) -> int: ...

    async def mark_replied(self, until: float) -> None:
        """Notes that this process has passed on every answer that it stored before this time."""

    async def orphans(self) -> dict[str, list[Row]]:
        """For each owner that died: its running rows, and those whose answers it may not have passed on."""

    async def forget_owner(self, owner: str) -> None: ...

    async def expire(self, before: float) -> bool:
        """Deletes some finished rows that were last changed before this time, and unknown ones of an
        assumed effect that guard no more. True if there may be more."""

    async def close(self, *, idle: bool) -> None:
        """Unless it is `idle`, this owner is left to be recovered like one that died."""


def open_ledger(store: Store, settings: LedgerSettings) -> LedgerStore:
    if not store.shared:
        return SqliteLedger(store)
    from .postgres import PostgresLedger

    return PostgresLedger(store, settings.lease_ms / 1000)
