"""Whole results, kept for a while for the caller and user who got them."""

import secrets
from collections import OrderedDict
from time import monotonic
from typing import Any, NamedTuple

from ..config.settings import ResultSettings
from ..core import jsontext
from ..core.request import InvocationRequest


class Stored(NamedTuple):
    owner: tuple[str, str | None]
    expires: float
    text: bytes  # JSON, which takes a fraction of the value's memory
    max_tokens: int


class ResultStore:
    def __init__(self, settings: ResultSettings) -> None:
        self.settings = settings
        self._results: OrderedDict[str, Stored] = OrderedDict()
        self._bytes = 0
        self._opened: tuple[Stored, Any] | None = None  # paging reads one result many times

    def keep(self, request: InvocationRequest, text: bytes, max_tokens: int) -> str:
        handle = f"res_{secrets.token_hex(12)}"
        expires = monotonic() + self.settings.ttl_ms / 1000
        self._evict(len(text))
        self._results[handle] = Stored((request.caller.name, request.user), expires, text, max_tokens)
        self._bytes += len(text)
        return handle

    def open(self, request: InvocationRequest, handle: str) -> tuple[Stored, Any] | None:
        self._evict(0)
        stored = self._results.get(handle)
        if stored is None or stored.owner != (request.caller.name, request.user):
            return None
        if self._opened is None or self._opened[0] is not stored:
            self._opened = (stored, jsontext.decode(stored.text, len(stored.text)))
        return self._opened

    def _evict(self, incoming: int) -> None:
        now = monotonic()
        while self._results:
            oldest = next(iter(self._results.values()))
            if oldest.expires > now and (
                not incoming or self._bytes + incoming <= self.settings.stored_bytes
            ):
                return
            self._results.popitem(last=False)
            self._bytes -= len(oldest.text)
            if self._opened and self._opened[0] is oldest:
                self._opened = None
