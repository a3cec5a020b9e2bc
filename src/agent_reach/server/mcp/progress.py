"""A call's chunks as progress notifications. The result, which a model reads, still holds all the data."""

from typing import Any

from ...core.binary import described, is_binary
from ...core.chunks import InvocationChunk, Sink
from ...core.jsontext import as_text
from ...core.peer import Json, Peer

_MAX_MESSAGE = 100_000  # characters; the SDK's client drops an event of over 1 MiB


def progress_sink(peer: Peer) -> Sink:
    last: Any = None

    async def notify(report: Json) -> None:
        nonlocal last
        given = report.get("progress")
        is_next = type(given) in (int, float) and (last is None or given > last)  # it must increase
        last = given if is_next else (last or 0) + 1
        if peer.progress_token is not None:
            peer.notify(
                "notifications/progress", report | {"progressToken": peer.progress_token, "progress": last}
            )
            await peer.drained()

    async def take(chunk: InvocationChunk) -> None:
        data = chunk.data
        if chunk.kind == "progress" and type(data) is dict and "progress" in data:
            await notify(data)
            return
        text = described(data) if is_binary(data) else as_text(data)
        for start in range(0, len(text) or 1, _MAX_MESSAGE):
            await notify({"message": text[start : start + _MAX_MESSAGE]})

    return Sink(take, collects=True)
