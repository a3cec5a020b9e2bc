"""Rate limits that hold across processes.

A process draws tokens from the board a few at a time, ahead of need, so a call seldom waits for a round
trip. No token is spent twice, so a limit can't be outrun by spreading calls over the nodes.
"""

import asyncio
from time import monotonic

from ..config.settings import RateLimit
from ..resilience.bucket import TokenBucket
from .board import Board, CutOff, key_of
from .cluster import Cluster

_HELD_SHARE = 1 / 24  # of the burst, drawn ahead by all processes together
_MAX_DRAW = 10_000


def bucket_for(cluster: Cluster, limit: RateLimit, *name: str | None) -> TokenBucket:
    return SharedBucket(cluster.board, limit, name) if cluster.is_shared else TokenBucket(limit)


class SharedBucket(TokenBucket):
    """While the board is cut off, it is this process's own bucket."""

    def __init__(self, board: Board, limit: RateLimit, name: tuple[str | None, ...]) -> None:
        super().__init__(limit)
        self._board = board
        self._name = key_of("bucket", name, limit)[1]
        self._held = self._waiting = self._ahead = 0
        self._empty_until = 0.0
        self._drawing: asyncio.Task[None] | None = None

    async def admit(self) -> float:
        while self._held < 1:
            if self._board.was_cut_off():
                return await super().admit()
            if (wait := self._empty_until - monotonic()) > 0:
                return wait
            self._waiting += 1
            try:
                await asyncio.shield(self._draw())
            finally:
                self._waiting -= 1
        self._held -= 1
        if 2 * self._held < self._ahead and monotonic() >= self._empty_until:
            self._draw()
        return 0

    def refund(self) -> None:
        self._held += 1

    def _draw(self) -> "asyncio.Task[None]":
        if self._drawing is None or self._drawing.done():
            self._drawing = asyncio.create_task(self._fetch())
        return self._drawing

    async def _fetch(self) -> None:
        self._ahead = min(int(self.burst * _HELD_SHARE / self._board.members), _MAX_DRAW)
        try:
            given, wait = await self._board.draw(
                self._name, self.per_second, self.burst, self._waiting + self._ahead
            )
        except CutOff:
            return
        self._held, self._empty_until = self._held + given, monotonic() + wait
