"""A task's artifacts as chunks. An agent may tell of one again, and what has been given is not kept."""

from collections.abc import Iterator
from zlib import crc32

from ...core.jsontext import encode_sorted
from ...core.peer import Json
from .task import content


class Pieces:
    def __init__(self) -> None:
        self._given: dict[str, tuple[int, int]] = {}  # by artifact: a length and a checksum

    def of(self, id: str, parts: list[Json], event: Json) -> Iterator[Json]:
        """The chunks for these parts of an event, which add to the artifact or are the whole of it."""
        marks, (length, checksum) = {}, self._given.get(id, (0, 0))
        if length and not event.get("artifactUpdate", {}).get("append"):
            if (rest := _beyond(parts, length, checksum)) is None:
                marks, length, checksum = {"replaces": True}, 0, 0
            else:
                parts = rest
        for part in parts:
            held = _bytes(part)
            self._given[id] = length, checksum = length + len(held), crc32(held, checksum)
            yield {"artifact": id} | marks | content([[part]])
            marks = {}


def _beyond(parts: list[Json], length: int, checksum: int) -> list[Json] | None:
    """None unless they begin with what was given. Texts may have been joined since."""
    seen = 0
    for index, part in enumerate(parts):
        held = _bytes(part)
        seen = crc32(held[:length], seen)
        if len(held) >= length:
            if seen != checksum:
                return None
            return [{"text": held[length:].decode(errors="replace")}] * (len(held) > length) + parts[
                index + 1 :
            ]
        length -= len(held)
    return None


def _bytes(part: Json) -> bytes:
    return part["text"].encode() if "text" in part else encode_sorted(content([[part]]))
