"""Removes secrets from a stream, in which one may be split between pieces."""

import sys
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from .scrubber import Scrubber

# An ending this long waits for the next value, however late. Ordinary values often have a shorter one.
_TELLING = 4
_MAX_HELD = 1_000
_MAX_GAP = 8  # values that lack a field, such as pings, after which its text counts as over

Place = tuple[int, Any, Any]  # the number of a value, a list or a dict within it, and a key in that
Path = tuple[Any, ...]


class _Begun(NamedTuple):
    ending: str  # may begin a secret
    places: list[Place]  # of its parts that are still held, last first
    seen: int  # the number of the last value that had this field


class BytePieces:
    """Holds back an ending that may begin a secret, until the next piece shows whether it does."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._held = b""
        self.changed = False

    def feed(self, piece: bytes) -> bytes:
        content = self._held + piece
        if self._scrubber.occurs_in(content):
            whole, content = content, self._scrubber.scrub(content)
            self.changed |= content != whole
        cut = len(content) - self._scrubber.begun_in(content)
        self._held = content[cut:]
        return content[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


class ValuePieces:
    """Reads the texts at one path of successive values as one text, as a model's tokens are."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._held = deque[list[Any]]()
        self._count = 0
        self._begun: dict[Path, _Begun] = {}
        self.changed = False

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def feed(self, value: Any) -> list[Any]:
        """The values that can go on now. It may change `value`."""
        self._held.append(box := [value])
        self._count += 1
        for path, holder, key in _texts(box, ()):
            self._continue(path, holder, key)
        self._begun = {path: each for path, each in self._begun.items() if self._count - each.seen < _MAX_GAP}
        return self._release(1) if len(self._held) < _MAX_HELD else self.flush()

    def _continue(self, path: Path, holder: Any, key: Any) -> None:
        ending, places, _ = self._begun.pop(path, _Begun("", [], 0))
        text = ending + holder[key]
        if ending and not (scrubbed := self._scrubber.scrub_text(text)).startswith(ending):
            self._remove(len(ending), places)
            holder[key], text, places, self.changed = scrubbed, scrubbed, [], True
        content = text.encode()
        if length := self._scrubber.begun_in(content):
            ending = content[-length:].decode()
            parts, left = [], len(ending)
            for place in [(self._count, holder, key), *places]:
                if left > 0 and (size := len(place[1][place[2]])):
                    parts.append(place)
                    left -= size
            self._begun[path] = _Begun(ending, parts, self._count)

    @staticmethod
    def _remove(length: int, places: list[Place]) -> None:
        for _, holder, key in places:
            text = holder[key]
            holder[key], length = text[: max(len(text) - length, 0)], max(length - len(text), 0)

    def overdue(self) -> list[Any]:
        """The values that go on when no other has followed."""
        return self._release(_TELLING)

    def flush(self) -> list[Any]:
        return self._release(sys.maxsize)

    def _release(self, length: int) -> list[Any]:
        """The values before the first that has a part of an ending of this length."""
        telling = (each for each in self._begun.values() if each.places and len(each.ending) >= length)
        first = min((each.places[-1][0] for each in telling), default=self._count + 1)
        for each in self._begun.values():
            while each.places and each.places[-1][0] < first:
                each.places.pop()
        return [self._held.popleft()[0] for _ in range(len(self._held) - (self._count + 1 - first))]


def _texts(holder: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    for key, item in holder.items() if type(holder) is dict else enumerate(holder):
        if type(item) is str:
            yield (*path, key), holder, key
        elif type(item) is dict or type(item) is list:
            yield from _texts(item, (*path, key))
