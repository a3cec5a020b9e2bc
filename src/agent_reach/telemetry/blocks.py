"""Records are stored a few hundred at a time: a row with five indexes for each would cost a third of a call.

A block is its records' lines, compressed, beside a hash of each value that can be searched for. A search
opens only the blocks that have its hashes. Tools, callers, models, statuses and codes are each in most
blocks, so their hashes stand side by side, once for each combination that the block has.
"""

import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from itertools import starmap
from time import monotonic
from zlib import crc32

from ..core.ids import new_call_id
from ..core.jsontext import encode
from .figures import Kind

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 256 * 1024
ID = slice(7, 39)  # in a line
CHAINED = b"link"  # among the hashes of a block with calls that belong together
KIND_FIELDS = ("tool", "caller", "model", "status", "code")  # with which a `Kind` starts
_PART = 3  # bytes of each

Row = tuple[str, int, int, int, bytes, bytes]  # of the table `blocks`


class Block:
    __slots__ = ("id", "kinds", "labels", "lines", "opened", "size")

    def __init__(self) -> None:
        self.id = new_call_id()
        self.opened = monotonic()
        self.lines: list[bytes] = []
        self.size = 0
        self.kinds: set[Kind] = set()
        self.labels: set[tuple[str, str]] = set()  # by field: "id" stands for every kind of id

    def row(self) -> Row:
        """Quickest while the lines are still in the processor's cache."""
        first, last = (int(line[ID][:12], 16) for line in (min(self.lines), max(self.lines)))
        found = {*starmap(key, self.labels), *map(_key_of, self.kinds)}
        if any(field != "user" for field, _ in self.labels):
            found.add(CHAINED)
        keys, body = b"".join(found), zstd.compress(b"\n".join(self.lines), 1)
        return self.id, first, last, len(keys) + len(body), keys, body


def lines_in(body: bytes | None, needles: Iterable[bytes] = ()) -> list[bytes]:
    lines = zstd.decompress(body).split(b"\n") if body else []
    for needle in needles:
        lines = [line for line in lines if needle in line]
    return lines


def key(*parts: object) -> bytes:
    return crc32(encode(parts)).to_bytes(4)


@lru_cache(16_384)
def _key_of(kind: Kind) -> bytes:
    return b"".join(map(_part, KIND_FIELDS, kind[: len(KIND_FIELDS)]))


def kinds_with(values: dict[str, str]) -> re.Pattern[bytes]:
    """It is found in the hashes of each block in which one call has all of these."""
    pattern, gap = b"", 0
    for name in KIND_FIELDS:
        if name in values:
            pattern, gap = pattern + b"." * gap + re.escape(_part(name, values[name])), 0
        elif pattern:
            gap += _PART
    return re.compile(pattern, re.DOTALL)


def _part(name: str, value: object) -> bytes:
    return key(name, value)[:_PART]
