"""The board of a single process. A supervisor serves one to its workers."""

from collections.abc import Mapping
from time import monotonic

from ..config.settings import RateLimit, Settings
from ..core.memory import Memory
from ..resilience.bucket import TokenBucket
from .board import Board, Fields, Key

_SPACE_BYTES = 16 * 2**20


class LocalBoard(Board):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        # Each space has room of its own, so that large results push no session out.
        self._sizes = {
            "cache": settings.results.cache_bytes,
            "result": settings.results.stored_bytes,
            "session": settings.sessions.stored_bytes,
        }
        self._spaces: dict[str, Memory[Fields]] = {}
        self._buckets: Memory[TokenBucket] = Memory(_SPACE_BYTES)

    def _space(self, name: str) -> Memory[Fields]:
        if name not in self._spaces:
            self._spaces[name] = Memory(self._sizes.get(name, _SPACE_BYTES))
        return self._spaces[name]

    async def read(self, *keys: Key) -> list[Fields]:
        return [self._space(space).get(name) or {} for space, name in keys]

    async def write(
        self, key: Key, fields: Mapping[str, bytes | None], ttl_ms: int, keep: bool = False
    ) -> None:
        space = self._space(key[0])
        before = space.get(key[1]) or {}
        merged = {**fields, **before} if keep else {**before, **fields}
        after = {name: value for name, value in merged.items() if value is not None}
        space.put(key[1], after, sum(len(name) + len(value) + 100 for name, value in after.items()), ttl_ms)

    async def drop(self, *keys: Key) -> None:
        for space, name in keys:
            self._space(space).drop(name)

    async def draw(self, bucket: str, per_second: float, burst: float, wanted: int) -> tuple[int, float]:
        tokens = self._buckets.get(bucket) or TokenBucket(RateLimit(per_second=per_second, burst=int(burst)))
        self._buckets.put(bucket, tokens, 0, int(burst / per_second * 1000) + 1000)
        now, given = monotonic(), 0
        while not (wait := tokens.wait(now)) and given < wanted:
            tokens.take()
            given += 1
        return given, wait

    async def send(self, to: str, message: bytes) -> int:
        return 0
