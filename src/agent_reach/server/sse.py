"""A call's chunks as server-sent events."""

import asyncio

from ..core.chunks import InvocationChunk, Sink
from ..core.handler import Handler
from ..core.jsontext import encode
from ..core.request import InvocationRequest
from ..core.streams import stream_into
from ..core.waiting import within
from .exchange import Exchange, Reply, answer

_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_KEEP_ALIVE_S = 15
_BATCH_BYTES = 64 * 1024


class EventWriter:
    """Opens the reply at its first event. Events that come together leave in one write."""

    __slots__ = ("_backlog", "_ending", "_exchange", "_ready", "_room", "writer")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.writer: asyncio.Task[None] | None = None

    def open(self) -> None:
        self._backlog, self._ending = bytearray(), False
        self._ready, self._room = asyncio.Event(), asyncio.Event()
        self.writer = asyncio.create_task(self._write())
        self.writer.add_done_callback(lambda _: self._room.set())

    def add(self, event: bytes) -> None:
        if self.writer is None:
            self.open()
        self._backlog += event
        self._ready.set()

    async def drained(self) -> None:
        """Waits while the client is behind."""
        while self.writer and len(self._backlog) >= _BATCH_BYTES and not self.writer.done():
            self._room.clear()
            await self._room.wait()

    async def end(self) -> None:
        self.add(b"")
        self._ending = True
        assert self.writer is not None
        await self.writer

    async def _write(self) -> None:
        exchange = self._exchange
        exchange.connection.begin(exchange, _HEADERS)
        while True:
            self._ready.clear()
            body, more = bytes(self._backlog), not self._ending
            self._backlog.clear()
            self._room.set()
            await exchange.connection.write(exchange, body or b":\n\n", last=not more)
            if not more:
                return
            await within(_KEEP_ALIVE_S, self._ready)


async def stream_call(invoke: Handler, request: InvocationRequest, exchange: Exchange) -> Reply | None:
    """A call that fails before anything was sent gets the plain answer, with its HTTP status."""
    events, refusal = EventWriter(exchange), None

    async def take(chunk: InvocationChunk) -> None:
        nonlocal refusal
        if chunk.response and not chunk.response.ok and events.writer is None:
            refusal = answer(chunk.response)
        else:
            events.add(b"id: %d\nevent: %b\ndata: %b\n\n" % (chunk.seq, chunk.kind.encode(), encode(chunk)))
            await events.drained()

    # A proxy would give up on a reply that never begins.
    opening = asyncio.get_running_loop().call_later(_KEEP_ALIVE_S, events.add, b"")
    try:
        await stream_into(Sink(take), invoke, request)
        opening.cancel()
        if refusal is None:
            await events.end()
        return refusal
    except asyncio.CancelledError:
        if events.writer:  # at a shutdown, the cut is no fault to log
            exchange.connection.transport.abort()
            await asyncio.sleep(0)
        raise
    finally:
        opening.cancel()
        if events.writer:
            events.writer.cancel()
