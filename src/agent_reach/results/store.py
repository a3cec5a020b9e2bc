"""Whole results, kept for a while for the caller and user who got them."""

import secrets
from contextlib import suppress
from typing import Any, NamedTuple

from ..cluster.board import CutOff, Key, key_of
from ..cluster.cluster import Cluster
from ..config.settings import ResultSettings
from ..core import jsontext
from ..core.request import InvocationRequest


class Stored(NamedTuple):
    value: Any
    max_tokens: int


class ResultStore:
    def __init__(self, settings: ResultSettings, cluster: Cluster) -> None:
        self.settings = settings
        self._own, self._board = cluster.own, cluster.board
        self._opened: tuple[Key, Stored] | None = None  # paging reads one result many times

    async def keep(self, request: InvocationRequest, text: bytes, max_tokens: int) -> str:
        """As JSON, which takes a fraction of the value's memory."""
        handle, self._opened = f"res_{secrets.token_hex(12)}", None
        entry = _key(request, handle), {"text": text, "tokens": b"%d" % max_tokens}, self.settings.ttl_ms
        try:
            await self._board.write(*entry)
        except CutOff:
            await self._own.write(*entry)
        return handle

    async def open(self, request: InvocationRequest, handle: str) -> Stored | None:
        key = _key(request, handle)
        [entry] = await self._own.read(key)
        if not entry:
            with suppress(CutOff):
                [entry] = await self._board.read(key)
        if not entry:
            return None
        if self._opened is None or self._opened[0] != key:
            self._opened = (
                key,
                Stored(jsontext.decode(entry["text"], len(entry["text"])), int(entry["tokens"])),
            )
        return self._opened[1]


def _key(request: InvocationRequest, handle: str) -> Key:
    return key_of("result", request.caller.name, request.user, handle)
