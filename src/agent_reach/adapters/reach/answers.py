"""A peer's answer, or its stream of chunks, as this gateway's verdict."""

import base64
from typing import Any

import msgspec
from msgspec import UNSET

from ...core import verdicts
from ...core.binary import is_binary
from ...core.chunks import Emitter, InvocationChunk
from ...core.codes import CODES
from ...core.response import InvocationResponse
from ...core.verdicts import Failed
from ...credentials.scrubber import SCRUBBED
from ..remote.adapter import RemoteAdapter
from ..remote.exchange import END, Incoming


async def read_answer(
    backend: RemoteAdapter, incoming: Incoming, *, first_attempt: bool
) -> InvocationResponse:
    """Raises `Failed` unless the peer itself has answered, and to a caller that it knows."""
    document, status = await incoming.document(), incoming.reply.status
    try:
        answer = msgspec.convert(document, InvocationResponse)
    except msgspec.ValidationError as error:
        if 200 <= status < 300:
            raise backend.unreadable(f"it is not an Agent-Reach answer ({error})") from None
        status = 401  # from a proxy on the way, and judged by its status as that one is
    if status == 401:
        raise incoming.refusal(first_attempt=first_attempt)
    return _relayed(backend, answer, incoming)


async def read_chunks(
    backend: RemoteAdapter, incoming: Incoming, emitter: Emitter, *, takes_data: bool
) -> InvocationResponse:
    incoming.on_bytes, whole, has_pieces = emitter.alive, None, False
    while (event := await incoming.next_event()) is not END:
        try:
            chunk = msgspec.convert(event, InvocationChunk)
        except msgspec.ValidationError as error:
            raise backend.unreadable(error) from None
        if chunk.response:
            await incoming.finish()
            answer = _relayed(backend, chunk.response, incoming)
            answer.payload = None if has_pieces else answer.payload if whole is None else whole
            return answer
        if chunk.kind == "progress":
            await emitter.progress(chunk.data)
        elif chunk.whole:
            whole = chunk.data
        elif takes_data:
            has_pieces = True
            await _emit(emitter, chunk.data, is_piece=chunk.partial)
        else:
            raise backend.unreadable("the tool streams there, and is not declared with `stream` here")
    raise Failed(verdicts.in_doubt("backend_error", f"The stream of the backend {backend.name!r} was cut."))


async def _emit(emitter: Emitter, data: Any, *, is_piece: bool) -> None:
    if is_piece and is_binary(data):
        await emitter.bytes(base64.b64decode(data["data"]), data["content_type"])
    elif is_piece and isinstance(data, str):
        await emitter.text(data)
    else:
        await emitter.value(data)


def _relayed(backend: RemoteAdapter, answer: InvocationResponse, incoming: Incoming) -> InvocationResponse:
    if not (answer.ok == (answer.error is None) == (answer.status in ("succeeded", "degraded"))):
        raise backend.unreadable("its answer contradicts itself")
    if error := answer.error:
        # Scopes are those of the peer's caller, which is this gateway, and none of our caller's business.
        error.details.pop("scopes", None)
        error.details |= {"peer": backend.name, "peer_call_id": answer.call_id}
        if error.code not in CODES:  # of a newer version
            error.details["peer_code"], error.code = error.code, "backend_error"
        if error.code in ("tool_not_found", "forbidden"):
            backend.stale.set()
            error.message = f"The gateway {backend.name!r} refused this one: {error.message}"
    # Here `served_by` would mean that the result has been shaped by this gateway already.
    answer.call_id, answer.served_by, answer.original = "", UNSET, UNSET
    if incoming.scrubbed:
        answer.warnings.append(SCRUBBED)
    return answer
