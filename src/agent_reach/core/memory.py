"""A map whose entries expire, and whose oldest make room."""

from collections import OrderedDict
from collections.abc import Hashable
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")

_ENTRY_BYTES = 400  # the key and the bookkeeping


class Memory(Generic[T]):
    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._entries: OrderedDict[Hashable, tuple[T, float, int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        return entry[0] if entry and entry[1] > monotonic() else None

    def put(self, key: Hashable, value: T, size: int, ttl_ms: int) -> None:
        """The newest entry always stays, even if it alone is too large."""
        now, size = monotonic(), size + _ENTRY_BYTES
        self.drop(key)
        while self._entries and (size > self._room or next(iter(self._entries.values()))[1] <= now):
            self.drop(next(iter(self._entries)))
        self._entries[key] = (value, now + ttl_ms / 1000, size)
        self._room -= size

    def drop(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self._room += entry[2]
