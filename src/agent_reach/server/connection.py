"""What the application needs from a connection that ASGI can't give it cheaply, and a connection's limits.

ASGI reports a disconnect only to a second task that waits for it, and uvicorn writes a reply's head
and body with a system call each. Either would add a tenth to the cost of a call.
"""

import asyncio
from collections.abc import Iterable
from itertools import islice
from time import monotonic
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..config.settings import ServerSettings

_MAX_HEAD_BYTES = 64 * 1024
_MAX_HEADERS = 200
_CANDIDATES = 200  # of the connections, when one must be dropped
MIN_BYTES_PER_S = 8 * 1024  # a body earns more time at this rate
_TOO_SLOW = b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class Connection:
    """Stands between uvicorn and the transport."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.task: asyncio.Task[Any] | None = None  # cancelled if the client goes away
        self.standing: dict[bytes, bytes] | None = None  # the headers of a request that waits for notices
        self.lost = False
        self.hold_next_write = False
        self.is_closing = transport.is_closing
        self._transport = transport
        self._held = b""

    def write(self, data: bytes) -> None:
        if self.hold_next_write:
            self._held, self.hold_next_write = data, False
        else:
            self._transport.write(self._held + data)
            self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class WatchedProtocol(HttpToolsProtocol):
    def __init__(self, *args: Any, settings: ServerSettings, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._timeout_s = settings.client_timeout_ms / 1000
        self._max_connections = -(-settings.max_connections // settings.workers)
        self._opened = monotonic()
        self._overhead = 0  # bytes since the last that were a body's or ended a head
        self._body_bytes = 0
        self._awaited: tuple[Any, float, int] | None = None  # a request, since when, and `_body_bytes` then
        self._unread = (0, 0.0)  # bytes of a reply, and when the client last took some

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.connection = Connection(transport, self.loop)
        self.app_state = {"connection": self.connection}
        self.transport = cast(asyncio.Transport, self.connection)
        if len(self.connections) > self._max_connections:
            self._make_room()

    def _make_room(self) -> None:
        """Idle and slow clients give way, or they could keep everyone out. With none, this one does."""
        others = cast(Iterable[WatchedProtocol], islice(self.connections, _CANDIDATES))
        waiting = (other for other in others if not other._is_served())
        dropped = min(waiting, key=lambda other: other._opened, default=self)
        self.connections.discard(dropped)
        dropped.transport.abort()

    def _is_served(self) -> bool:
        """Whether the next move is the gateway's."""
        cycle = self.cycle
        return bool(cycle and not cycle.response_complete and (not cycle.more_body or self.flow.read_paused))

    def data_received(self, data: bytes) -> None:
        cycle, body_bytes = self.cycle, self._body_bytes
        HttpToolsProtocol.data_received(self, data)
        # Trailers count too: they can go on for ever, and the parser keeps them.
        progressed = self.cycle is not cycle or self._body_bytes != body_bytes
        self._overhead = 0 if progressed else self._overhead + len(data)
        too_much = self._overhead > _MAX_HEAD_BYTES or len(self.headers or ()) > _MAX_HEADERS
        if too_much and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {_MAX_HEAD_BYTES:,} bytes or {_MAX_HEADERS} lines.")

    def on_body(self, body: bytes) -> None:
        self._body_bytes += len(body)
        HttpToolsProtocol.on_body(self, body)

    def drop_if_slow(self, now: float) -> None:
        """Called now and then for every connection, so that no request pays for a timer."""
        if self._reads_slowly(now):
            self.transport.abort()
        elif self._sends_slowly(now) and not self.transport.is_closing():
            if not (self.cycle and self.cycle.scope is self.scope and self.cycle.response_started):
                self.transport.write(_TOO_SLOW)
            self.transport.close()

    def _sends_slowly(self, now: float) -> bool:
        answering = self.cycle is not None and not self.cycle.response_complete
        if self._is_served() or self.timeout_keep_alive_task:
            self._awaited = None
            return False
        if self._awaited is None or self._awaited[0] is not self.scope:
            self._awaited = (self.scope, now, self._body_bytes)
        _, since, body_bytes = self._awaited
        earned_s = (self._body_bytes - body_bytes) / MIN_BYTES_PER_S if answering else 0
        return now - since >= self._timeout_s + earned_s

    def _reads_slowly(self, now: float) -> bool:
        waiting = self.transport.get_write_buffer_size()
        before, since = self._unread
        self._unread = (waiting, since if 0 < before <= waiting else now)
        return now - self._unread[1] >= 3 * self._timeout_s

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread = (0, 0.0)  # a stream fills the buffer again at once, which would hide that it is read

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.connection.lost = True
        if self.connection.task:
            self.connection.task.cancel()
