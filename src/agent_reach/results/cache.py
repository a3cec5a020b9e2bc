"""Recent answers to reads. A write doesn't search for entries to clear: it removes a mark that they note."""

import secrets
from contextlib import suppress

from ..cluster.board import CutOff
from ..cluster.cluster import Cluster
from ..core.jsontext import encode
from ..core.response import InvocationResponse, decode_answer

# What a tool reads or writes: its backend, and its group if it has one.
Areas = tuple[str, ...]

_MARK_MS = 30 * 86_400_000


class ReadCache:
    """While the board is cut off nothing is cached, since another process's writes can't be heard of."""

    def __init__(self, cluster: Cluster) -> None:
        self.is_used = False  # until then, a write has nothing to clear
        self._board, self._soon = cluster.board, cluster.soon

    async def look(self, key: bytes, areas: Areas) -> tuple[InvocationResponse | None, bytes | None]:
        """The answer if it is there, and a stamp for `put`: a write from now on makes that stale."""
        keys = [("area", area) for area in areas]
        try:
            entry, *marks = await self._board.read(("cache", key.hex()), *keys)
            if not all(marks):
                for area in keys:
                    await self._board.write(area, {"mark": secrets.token_bytes(8)}, _MARK_MS, keep=True)
                marks = await self._board.read(*keys)
        except CutOff:
            return None, None
        stamp = b"".join(mark["mark"] for mark in marks) if all(marks) else None
        return as_replay(entry["answer"]) if entry and entry["stamp"] == stamp else None, stamp

    async def put(self, key: bytes, answer: InvocationResponse, stamp: bytes | None, ttl_ms: int) -> None:
        if stamp:
            with suppress(CutOff):
                await self._board.write(
                    ("cache", key.hex()), {"answer": encode(answer), "stamp": stamp}, ttl_ms
                )

    async def clear(self, areas: Areas) -> None:
        if self.is_used:
            with suppress(CutOff):  # the board does it when it is back
                await self._board.drop(*(("area", area) for area in areas))

    def clear_soon(self, areas: Areas) -> None:
        self._soon(self.clear(areas))


def as_replay(text: bytes) -> InvocationResponse:
    answer = decode_answer(text)
    answer.replayed, answer.retries = answer.ok, 0
    return answer
