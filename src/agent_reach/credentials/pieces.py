"""Removes secrets from a stream, in which one may be split between pieces."""

from collections.abc import Iterator
from typing import Any

from .scrubber import Scrubber

# A value is held back for an ending this long. For less, ordinary events would often be late.
_HELD_FROM = 4
_MAX_HELD = 1_000

Place = tuple[Any, Any]  # a list or a dict, and a key in it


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
        self._held: list[Any] = []
        # By path: an ending that may begin a secret, and where its parts are, last first.
        self._begun: dict[tuple[Any, ...], tuple[str, list[Place]]] = {}
        self.changed = False

    def feed(self, value: Any) -> list[Any]:
        """The values that can go on now. It may change `value`."""
        box = [value]
        self._held.append(box)
        earlier, self._begun = self._begun, {}
        for path, place in _texts(box, ()):
            self._continue(path, place, *earlier.get(path, ("", [])))
        waits = any(len(ending) >= _HELD_FROM for ending, _ in self._begun.values())
        return [] if waits and len(self._held) < _MAX_HELD else self.flush()

    def _continue(self, path: tuple[Any, ...], place: Place, ending: str, places: list[Place]) -> None:
        holder, key = place
        text = ending + holder[key]
        if ending and not (scrubbed := self._scrubber.scrub_text(text)).startswith(ending):
            self._remove(len(ending), places)
            holder[key], text, places, self.changed = scrubbed, scrubbed, [], True
        content = text.encode()
        if length := self._scrubber.begun_in(content):
            ending = content[-length:].decode()
            self._begun[path] = ending, [place, *places][: len(ending)] if holder[key] else places

    @staticmethod
    def _remove(length: int, places: list[Place]) -> None:
        for holder, key in places:
            text = holder[key]
            holder[key], length = text[: max(len(text) - length, 0)], max(length - len(text), 0)

    def flush(self) -> list[Any]:
        held, self._held = self._held, []
        self._begun = {path: (ending, []) for path, (ending, _) in self._begun.items()}
        return [box[0] for box in held]


def _texts(holder: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Place]]:
    for key, item in holder.items() if type(holder) is dict else enumerate(holder):
        if type(item) is str:
            yield (*path, key), (holder, key)
        elif type(item) is dict or type(item) is list:
            yield from _texts(item, (*path, key))
