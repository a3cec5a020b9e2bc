"""Large JSON, a piece at a time, so that other calls go on. A thread won't do: a parser holds the GIL."""

import asyncio
from bisect import bisect
from collections.abc import Callable, Iterator
from itertools import accumulate, islice
from typing import Any

from msgspec import DecodeError, Raw, json

from . import jsontext
from .jsontext import encode

WHOLE_BYTES = 2**18  # up to here it takes a few milliseconds at most

_QUICK_BYTES, _QUICK_VALUES, _STRIDE = 2**23, 100_000, 251  # about ten milliseconds
_PIECE_BYTES = 2**16
_FEW = 8  # items
_MAX_DEPTH = 8  # each level is scanned once more
_members = json.Decoder(list[Raw] | dict[str, Raw]).decode


async def decode(
    text: bytes, max_nesting: int, decoder: Callable[[bytes], Any] | None = None, mends: bool = False
) -> Any:
    """As `jsontext.decode`."""
    if len(text) <= WHOLE_BYTES or _is_quick(text):
        return jsontext.decode(text, max_nesting, decoder, mends)
    reader = _Reader(max_nesting, decoder)
    try:
        return await reader.read(text, 0)
    except (DecodeError, UnicodeError, jsontext.InvalidJson) as error:
        fault = error
    except RecursionError:
        fault = jsontext.TooDeep(max_nesting)
    finally:
        asyncio.get_running_loop().call_soon(_free, reader.pieces)
    if isinstance(fault, jsontext.TooDeep):
        raise jsontext.TooDeep(max_nesting)
    if mends and (whole := jsontext.mended(text)) != text:
        return await decode(whole, max_nesting, decoder)
    raise jsontext.InvalidJson(str(fault))


def _is_quick(text: bytes) -> bool:
    """The time goes into making values, so long texts in few of them need no pieces. A sample counts them."""
    return len(text) <= _QUICK_BYTES and text[::_STRIDE].count(b",") * _STRIDE <= _QUICK_VALUES


class _Reader:
    def __init__(self, max_nesting: int, decoder: Callable[[bytes], Any] | None) -> None:
        self._max_nesting, self._decoder = max_nesting, decoder
        self.pieces: list[list[Any]] = []

    async def read(self, text: bytes | Raw, depth: int) -> Any:
        await asyncio.sleep(0)
        opening = bytes(memoryview(text)[:64]).lstrip()[:1]
        if opening not in (b"[", b"{") or depth >= min(_MAX_DEPTH, self._max_nesting):
            return jsontext.decode(bytes(text), self._max_nesting - depth, self._decoder)
        members = _members(text)
        if isinstance(members, dict):
            return dict(zip(members, await self._each([*members.values()], depth), strict=True))
        return await self._each(members, depth)

    async def _each(self, members: list[Raw], depth: int) -> list[Any]:
        values: list[Any] = []
        starts = [0, *accumulate(map(len, members))]
        while (first := len(values)) < len(members):
            if fitting := members[first : bisect(starts, starts[first] + _PIECE_BYTES) - 1]:
                await asyncio.sleep(0)
                values += self._piece(fitting, depth)
            else:
                values.append(await self.read(members[first], depth + 1))
        return values

    def _piece(self, members: list[Raw], depth: int) -> list[Any]:
        text = b"[%b]" % b",".join(members)
        self.pieces.append(values := jsontext.decode(text, self._max_nesting - depth, self._decoder))
        return values  # type: ignore[no-any-return]


def _free(pieces: list[list[Any]]) -> None:
    """Freeing takes half as long as reading. Most calls end in this turn, so these references go last."""
    if pieces:
        del pieces[:_FEW]
        asyncio.get_running_loop().call_soon(_free, pieces)


def pieces(value: Any, max_bytes: int, depth: int = 4) -> Iterator[bytes]:
    """Its JSON, bit by bit. What makes a value large is nearly always a list or a text near its top."""
    if type(value) not in (list, dict) or not value or not depth:
        yield encode(value[: max_bytes + 1] if type(value) is str else value)
        return
    is_list = type(value) is list
    items, before = iter(value if is_list else value.items()), b"[" if is_list else b"{"
    if len(value) > _FEW:
        while some := type(value)(islice(items, _FEW)):
            yield before + encode(some)[1:-1]
            before = b","
    for item in items:
        yield before if is_list else before + encode(item[0]) + b":"
        yield from pieces(item if is_list else item[1], max_bytes, depth - 1)
        before = b","
    yield b"]" if is_list else b"}"


def size_up_to(value: Any, max_bytes: int) -> int:
    """Of its JSON; or some number above `max_bytes`, found without reading on."""
    size = 0
    for piece in pieces(value, max_bytes):
        if (size := size + len(piece)) > max_bytes:
            break
    return size
