"""One signed request, and the JSON in its reply: a document, or one in each event of a stream."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from ...core import bulk, jsontext, verdicts
from ...core.request import InvocationRequest
from ...core.verdicts import Failed
from ...credentials.http import Owner
from ...net.client import HttpClient
from ...net.connection import Connection
from ...net.lines import Events
from ...net.message import HttpRequest, TransportFailure
from ..http.judge import judge_failure, judge_status
from ..http.streaming import format_of

if TYPE_CHECKING:
    from .adapter import RemoteAdapter

END: Any = object()

_AROUND_DATA = 10  # the levels of an envelope above a result
_GOODBYE_S = 0.02


class Incoming:
    def __init__(self, backend: "RemoteAdapter", connection: Connection, owner: Owner) -> None:
        self._backend, self._scrubber = backend, backend.scrubber(owner)
        self._max_bytes = backend.limits.reply_bytes
        self.connection, self.reply = connection, connection.reply
        self.is_stream = format_of(self.reply.header(b"content-type") or "") == "sse"
        self.scrubbed = False
        self.last_size = 0  # of the JSON that was last read
        self.on_bytes: Callable[[], None] = lambda: None
        self._pieces = connection.chunks()
        # Not through `self`: a cycle would keep a large body until the collector runs.
        self._ready = ready = deque[bytes]()
        self._events = Events(lambda _, data: ready.append(data), self._max_bytes)
        self._body = b""

    async def next_event(self, decoder: Callable[[bytes], Any] | None = None) -> Any:
        """`END` after the last."""
        while not self._ready:
            if (piece := await anext(self._pieces, None)) is None:
                return END
            self.on_bytes()
            self._events.feed(piece)
        return await self._decoded(self._ready.popleft(), decoder)

    async def document(self, decoder: Callable[[bytes], Any] | None = None) -> Any:
        """None if the reply is an error that is not JSON."""
        self._body = await self.connection.rest()
        if self.reply.too_large:
            raise too_large(self._backend.name, self._max_bytes)
        try:
            return await self._decoded(self._body, decoder)
        except Failed:
            if 200 <= self.reply.status < 300:
                raise
            return None

    async def _decoded(self, text: bytes, decoder: Callable[[bytes], Any] | None) -> Any:
        self.last_size = len(text)
        if len(text) > self._max_bytes:
            raise too_large(self._backend.name, self._max_bytes)
        try:
            value = await bulk.decode(text, self._backend.limits.nesting + _AROUND_DATA, decoder, mends=True)
        except jsontext.InvalidJson as error:
            raise self._backend.unreadable(error) from None
        if not self._scrubber.occurs_in(text):
            return value
        clean = await asyncio.to_thread(self._scrubber.scrub_value, value)
        self.scrubbed |= clean != value
        return clean

    def refusal(self, *, first_attempt: bool = True) -> Failed:
        """By its HTTP status alone, after `document`."""
        name, not_processed = self._backend.name, self._backend.not_processed_statuses
        body = self._scrubber.scrub(self._body)[: verdicts.MAX_BODY].decode(errors="replace") or None
        return Failed(judge_status(name, self.reply, body, not_processed, first_attempt=first_attempt))

    async def finish(self) -> None:
        """Lets a stream that has said all reach its end, so that its connection can be used again."""
        self.connection.expire_at(monotonic() + _GOODBYE_S)
        with suppress(TransportFailure):
            async for _ in self._pieces:
                pass


@asynccontextmanager
async def exchange(
    backend: "RemoteAdapter",
    client: HttpClient,
    request: HttpRequest,
    owner: Owner,
    until: float,
    call: InvocationRequest | None = None,
    *,
    is_write: bool = False,
    signed: bool = True,
) -> AsyncIterator[Incoming]:
    """It follows no redirect and never repeats. Raises `Failed`, or `SecretUnavailable` before it sends."""
    timeout_s = until - monotonic()
    if call and is_write:
        request.last_check = call.last_check
    if backend.sign and signed:
        await backend.sign(request, owner, call.credential_wait_s if call else timeout_s)
    try:
        async with client.stream(
            request, until - monotonic(), backend.limits.reply_bytes, is_write=is_write
        ) as connection:
            if connection.reply.status == 401:
                backend.rejected(request, owner)
            try:
                yield Incoming(backend, connection, owner)
            except TransportFailure:
                if connection.reply.too_large:
                    raise too_large(backend.name, backend.limits.reply_bytes) from None
                raise
    except TransportFailure as failure:
        raise Failed(judge_failure(backend.name, failure, timeout_s)) from None


def too_large(backend: str, max_bytes: int) -> Failed:
    """The outcome is inside the reply, so an unread one leaves it in doubt."""
    message = f"The backend {backend!r} sent over {max_bytes:,} bytes (limits.reply_bytes)."
    return Failed(verdicts.inconclusive("too_large", message))
