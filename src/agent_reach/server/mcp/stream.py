"""A reply that becomes an event stream only if there is something to say before the answer."""

from ..exchange import Exchange
from ..sse import EventWriter

_MAX_BACKLOG_BYTES = 4 * 2**20


class EventStream(EventWriter):
    __slots__ = ()

    def send(self, message: bytes) -> None:
        """A client that takes no stream, or has stopped reading it, misses the message."""
        if len(self._backlog) < _MAX_BACKLOG_BYTES if self.writer else accepts_events(self._exchange):
            self.add(_event(message))

    async def finish(self, last: bytes | None = None) -> None:
        if last:
            self.add(_event(last))
        await self.end()


def _event(message: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % message


def accepts_events(exchange: Exchange) -> bool:
    accept = exchange.headers.get(b"accept", b"*/*")
    return b"text/event-stream" in accept or b"*/*" in accept
