"""What the clients make of a gateway's event stream."""

import sys
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from ..core.chunks import InvocationChunk
from ..core.jsontext import exact_number
from ..core.response import InvocationResponse
from ..net.lines import Events
from ..net.message import TransportFailure

ACCEPT = {"accept": "text/event-stream"}
UNFINISHED = "its stream stopped before the end"

_decode = msgspec.json.Decoder(InvocationChunk, float_hook=exact_number).decode


def is_event_stream(status: int, content_type: str | None) -> bool:
    return status == 200 and (content_type or "").startswith("text/event-stream")


class Chunks:
    """The chunks of one reply. They run from 0 to an `end` without a gap, or else the stream was cut."""

    def __init__(self) -> None:
        self._arrived: list[bytes] = []
        self._events = Events(lambda _, data: self._arrived.append(data), sys.maxsize - 20)
        self.last: InvocationChunk | None = None

    @property
    def has_ended(self) -> bool:
        return self.last is not None and self.last.kind == "end"

    def feed(self, piece: bytes) -> Iterator[InvocationChunk]:
        """Raises `TransportFailure`."""
        self._events.feed(piece)
        arrived, self._arrived = self._arrived, []
        for data in arrived:
            chunk = None
            with suppress(msgspec.DecodeError):
                chunk = _decode(data)
            if chunk is None or chunk.seq != (self.last.seq + 1 if self.last else 0):
                raise TransportFailure("an event is missing, or is not a gateway's", sent=True)
            self.last = chunk
            yield chunk

    def cut(self, tool: str, response: InvocationResponse) -> InvocationChunk:
        """The end of a stream that was lost after it had begun."""
        assert self.last is not None
        count = self.last.seq + 1
        assert response.error is not None
        response.tool, response.call_id = tool, self.last.call_id
        response.error.message = f"The stream is incomplete. {response.error.message}"
        response.error.details["chunks"] = count
        return InvocationChunk(call_id=response.call_id, seq=count, kind="end", response=response)


def whole(response: InvocationResponse) -> Iterator[InvocationChunk]:
    """For an answer that came without a stream."""
    has_data = response.ok and response.payload is not None
    if has_data:
        data, response.payload = response.payload, None
        yield InvocationChunk(call_id=response.call_id, seq=0, kind="data", data=data, whole=True)
    yield InvocationChunk(call_id=response.call_id, seq=int(has_data), kind="end", response=response)
