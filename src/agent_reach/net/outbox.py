"""Small writes, held until the loop has run all that is ready, and then made back to back.

Written one by one between other work, each would wake a peer on the same machine from its sleep,
which is dearer than the write.
"""

import asyncio
from weakref import WeakKeyDictionary

SMALL_BYTES = 16 * 1024

_outboxes: "WeakKeyDictionary[asyncio.AbstractEventLoop, Outbox]" = WeakKeyDictionary()


class Outbox:
    """Call `flush` before closing a transport or writing to it in another way."""

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> "Outbox":
        return _outboxes.setdefault(loop, cls())

    def __init__(self) -> None:
        self._held: list[tuple[asyncio.Transport, bytes]] = []

    def put(self, transport: asyncio.Transport, content: bytes) -> None:
        if not self._held:
            asyncio.get_running_loop().call_soon(self.flush)
        self._held.append((transport, content))

    def flush(self) -> None:
        held, self._held = self._held, []
        for transport, content in held:
            if not transport.is_closing():
                transport.write(content)
