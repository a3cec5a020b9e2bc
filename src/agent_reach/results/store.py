"""Whole results, kept for a while for the caller and user who got them."""

import secrets
from typing import Any, NamedTuple

from ..config.settings import ResultSettings
from ..core import jsontext
from ..core.request import InvocationRequest
from .memory import Memory


class Stored(NamedTuple):
    text: bytes  # JSON, which takes a fraction of the value's memory
    max_tokens: int


class ResultStore:
    def __init__(self, settings: ResultSettings) -> None:
        self.settings = settings
        self._results: Memory[Stored] = Memory(settings.stored_bytes)
        self._opened: tuple[Stored, Any] | None = None  # paging reads one result many times

    def keep(self, request: InvocationRequest, text: bytes, max_tokens: int) -> str:
        handle, self._opened = f"res_{secrets.token_hex(12)}", None
        key = (request.caller.name, request.user, handle)
        self._results.put(key, Stored(text, max_tokens), len(text), self.settings.ttl_ms)
        return handle

    def open(self, request: InvocationRequest, handle: str) -> tuple[Stored, Any] | None:
        stored = self._results.get((request.caller.name, request.user, handle))
        if stored is None:
            return None
        if self._opened is None or self._opened[0] is not stored:
            self._opened = (stored, jsontext.decode(stored.text, len(stored.text)))
        return self._opened
