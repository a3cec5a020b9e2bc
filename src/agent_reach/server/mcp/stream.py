"""A reply that becomes an event stream only if there is something to say before the answer."""

import asyncio
from contextlib import suppress

from ..exchange import Exchange

_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_KEEP_ALIVE_S = 15
_MAX_BACKLOG_BYTES = 4 * 2**20


class EventStream:
    __slots__ = ("_backlog", "_ending", "_exchange", "_ready", "writer")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.writer: asyncio.Task[None] | None = None

    def send(self, message: bytes) -> None:
        """A client that takes no stream, or has stopped reading it, misses the message."""
        if self.writer is None and accepts_events(self._exchange):
            self.open()
        if self.writer and len(self._backlog) < _MAX_BACKLOG_BYTES:
            self._add(message)

    def open(self) -> None:
        self._backlog, self._ending, self._ready = bytearray(), False, asyncio.Event()
        self.writer = asyncio.create_task(self._write())

    def _add(self, message: bytes) -> None:
        self._backlog += b"event: message\ndata: %b\n\n" % message
        self._ready.set()

    async def finish(self, last: bytes | None = None) -> None:
        if self.writer is None:
            self.open()
        assert self.writer is not None
        if last:
            self._add(last)
        self._ending = True
        self._ready.set()
        await self.writer

    async def _write(self) -> None:
        send, more = self._exchange.send, True
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        while True:
            self._ready.clear()
            body, more = bytes(self._backlog), not self._ending
            self._backlog.clear()
            await send({"type": "http.response.body", "body": body or b":\n\n", "more_body": more})
            if not more:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_S):
                    await self._ready.wait()


def accepts_events(exchange: Exchange) -> bool:
    accept = exchange.headers.get(b"accept", b"*/*")
    return b"text/event-stream" in accept or b"*/*" in accept
