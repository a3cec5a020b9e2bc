"""Recent answers to reads. A write doesn't search for entries to clear: it moves a counter that they note."""

from collections import Counter
from collections.abc import Hashable

from ..config.settings import ResultSettings
from ..core.jsontext import encode
from ..core.response import InvocationResponse, decode_answer
from .memory import Memory

# What a tool reads or writes: its backend, and its group if it has one.
Areas = tuple[str, ...]
Stamp = tuple[tuple[str, int], ...]


class ReadCache:
    def __init__(self, settings: ResultSettings) -> None:
        self._answers: Memory[tuple[bytes, Stamp]] = Memory(settings.cache_bytes)
        self._writes: Counter[str] = Counter()

    def stamp(self, areas: Areas) -> Stamp:
        """Taken before a read, so that a write which overlaps it makes its answer stale."""
        return tuple((area, self._writes[area]) for area in areas)

    def clear(self, areas: Areas) -> None:
        for area in areas:
            self._writes[area] += 1

    def get(self, key: Hashable) -> InvocationResponse | None:
        entry = self._answers.get(key)
        if entry is None or any(self._writes[area] != count for area, count in entry[1]):
            return None
        return as_replay(entry[0])

    def put(self, key: Hashable, answer: InvocationResponse, stamp: Stamp, ttl_ms: int) -> None:
        text = encode(answer)  # a copy, which no caller can change
        self._answers.put(key, (text, stamp), len(text), ttl_ms)


def as_replay(text: bytes) -> InvocationResponse:
    answer = decode_answer(text)
    answer.replayed, answer.retries, answer.call_id = answer.ok, 0, ""
    return answer
