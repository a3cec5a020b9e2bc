"""What the application needs from a connection that ASGI can't give it cheaply.

ASGI reports a disconnect only to a second task that waits for it, and uvicorn writes a reply's head
and body with a system call each. Either would add a tenth to the cost of a call.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 256 * 1024


class Connection:
    """Stands between uvicorn and the transport."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.task: asyncio.Task[Any] | None = None  # cancelled if the client goes away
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
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connection = Connection(transport, self.loop)
        self._head_bytes = 0
        self.app_state = {"connection": self._connection}
        self.transport = cast(asyncio.Transport, self._connection)

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        HttpToolsProtocol.data_received(self, data)
        if self.cycle is not cycle or (cycle and cycle.scope is self.scope):
            self._head_bytes = 0
            return
        self._head_bytes += len(data)  # a request has begun, and its headers have not ended
        if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request line and headers are over {_MAX_HEAD_BYTES:,} bytes.")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connection.lost = True
        if self._connection.task:
            self._connection.task.cancel()
