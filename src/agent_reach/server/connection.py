"""Tells the application when a client hangs up, and bounds a request's head.

ASGI reports a disconnect only to a task that waits for it, and a second task for every call would
add a tenth to its cost.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 256 * 1024


class Connection:
    """`task`, while it is set, is cancelled when the client goes away."""

    __slots__ = ("lost", "task")

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.lost = False


class WatchedProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._connection = Connection()
        self._head_bytes = 0
        self.app_state = {"connection": self._connection}
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        super().data_received(data)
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
