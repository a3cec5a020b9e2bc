"""A call's arguments and replies, converted off the event loop when they are large."""

import asyncio
from typing import Any

from grpc.aio import EOF

from ...core import jsontext, verdicts
from ...core.chunks import Emitter
from ...core.response import InvocationResponse
from ...credentials.scrubber import SCRUBBED, Scrubber
from .catalog import Method
from .reading import Reader, Unreadable

_SMALL_BYTES = 16 * 1024  # protobuf packs a value into as little as one byte
_SMALL_VALUES = 2_000


async def request(method: Method, arguments: Any) -> bytes:
    """Raises `Unwritable`."""
    if _has_at_most(_SMALL_VALUES, arguments):
        return method.writer.serialise(method.takes, arguments)
    return await asyncio.to_thread(method.writer.serialise, method.takes, arguments)


async def result(method: Method, reply: bytes | None, scrubber: Scrubber, nesting: int) -> InvocationResponse:
    """Raises `Unreadable` or `TooDeep`."""
    if reply is None:
        raise Unreadable("it has no message")
    if len(reply) <= _SMALL_BYTES:
        return _read(method, reply, scrubber, nesting)
    return await asyncio.to_thread(_read, method, reply, scrubber, nesting)


async def relay(
    backend: str, replies: Any, method: Method, emitter: Emitter, scrubber: Scrubber, nesting: int
) -> InvocationResponse:
    """The next message is read only when the last has been taken, which holds the backend back."""
    emitter.scrub_with(scrubber)
    verdict = verdicts.applied(None)
    try:
        while (reply := await replies.read()) is not EOF:
            piece = await result(method, reply, scrubber, nesting)
            verdict.warnings = verdict.warnings or piece.warnings
            await emitter.value(piece.payload)
    except (Unreadable, jsontext.TooDeep) as error:  # unlike a unary reply, it doesn't show how the call ends
        return verdicts.tool_error(f"The backend {backend!r} sent a message that can't be read: {error}.")
    finally:
        replies.cancel()
    return verdict


def _read(method: Method, reply: bytes, scrubber: Scrubber, nesting: int) -> InvocationResponse:
    verdict = verdicts.applied(method.reader.parse(method.gives, reply))
    if method.may_recurse:
        jsontext.check_nesting(jsontext.encode(verdict.payload), nesting)
    if scrubber.occurs_in(reply):  # perhaps in a `bytes` field, where base64 would hide it from the scrubber
        clean = scrubber.scrub_value(Reader(method.reader.pool, scrubber.scrub).parse(method.gives, reply))
        if clean != verdict.payload:
            verdict.payload, verdict.warnings = clean, [SCRUBBED]
    return verdict


def _has_at_most(count: int, value: Any) -> bool:
    """Of values at any depth. It looks no further than that."""
    for item in (pending := [value]):
        if type(item) in (dict, list):
            if len(pending) + len(item) > count:
                return False
            pending += item.values() if type(item) is dict else item
    return True
