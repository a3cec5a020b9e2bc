"""A remote server over streamable HTTP: each request has a reply, or a stream, of its own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from ...core import verdicts
from ...core.peer import Json
from ...core.verdicts import Failed
from ...net.connection import Connection
from ...net.lines import Events
from ...net.message import HttpReply, TransportFailure
from ..base import Adapter
from ..http.judge import judge_failure
from .endpoint import Endpoint, is_event_stream, read_body
from .headers import routing
from .link import FOREVER_S, Call, Expired, Link, large_response_to
from .protocol import METHOD_NOT_FOUND, STATELESS_VERSION, part

_POST = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_NOTICE_TIMEOUT_S = 10
_LINGER_S = 0.02  # for a stream to end after its response, so that its connection can be used again


class StreamableLink(Link):
    def __init__(self, backend: Adapter, endpoint: Endpoint) -> None:
        super().__init__(backend)
        self._endpoint = endpoint
        self._target = ""
        self._max_bytes = backend.limits.reply_bytes
        self.session_id: str | None = None

    async def open(self) -> None:
        self._target = self._endpoint.home

    def _headers(self, own: dict[str, str]) -> dict[str, str]:
        headers = own | {"mcp-protocol-version": self.version} if self.version else dict(own)
        if self.session_id:
            headers["mcp-session-id"] = self.session_id
        return headers

    async def request(self, call: Call, message: bytes, redirected: bool = False) -> Json:
        headers = self._headers(_POST)
        if "traceparent" in (meta := call.params.get("_meta", ())) and call.method == "tools/call":
            headers |= {name: meta[name] for name in ("traceparent", "tracestate") if name in meta}
        if self.version == STATELESS_VERSION:
            headers |= routing(call.method, call.params, call.marked)
        reader, left_s = None, call.expires - monotonic()
        try:
            async with self._endpoint.stream(
                self.owner, "POST", self._target, headers, message, left_s, call.is_write, call.last_check
            ) as connection:
                reply = connection.reply
                if call.method == "initialize" and reply.status == 200:
                    self.session_id = reply.header(b"mcp-session-id")
                if is_event_stream(reply):
                    reader = _Reader(self, call)
                    await reader.read(connection)
                else:
                    body = await read_body(connection, self._max_bytes)
        except TransportFailure as failure:
            raise Failed(judge_failure(self.backend.name, failure, call.timeout_s)) from None
        if reader:
            return await self.read(reader.response or await self._resume(reader, call))
        # Such a redirect asks for the same request elsewhere, often with a slash added.
        if reply.status in (307, 308) and not redirected and self._move(reply):
            return await self.request(call, message, redirected=True)
        return await self.read(body) if 200 <= reply.status < 300 else self._error_in(call, reply, body)

    def _move(self, reply: HttpReply) -> bool:
        target = self._endpoint.resolve(self._target, reply.header(b"location") or "")
        self._target = target or self._target
        return target is not None

    def _error_in(self, call: Call, reply: HttpReply, body: bytes) -> Json:
        if reply.status in (400, 404):
            try:
                response = self.decode(body)
            except Failed:
                response = {}
            error = part(response, "error") if response.get("id") == call.id else {}
            if error.get("code") != METHOD_NOT_FOUND and self._forgot_us(reply, b"" if error else body):
                said = f"The backend {self.backend.name!r} has forgotten its session."
                raise Expired(verdicts.never_sent("backend_unavailable", said))
            if error:
                return response
        raise self._endpoint.refusal(self.owner, reply, body)

    def _forgot_us(self, reply: HttpReply, body: bytes) -> bool:
        """The status for that is 404, but many servers follow an example that sends 400."""
        if self.session_id and (reply.status == 404 or (reply.status == 400 and b"session" in body.lower())):
            self.end("has forgotten its session")
            return True
        return False

    async def _resume(self, reader: "_Reader", call: Call) -> Json | bytes:
        """A server may end a stream early, and have its client fetch the rest. Nothing is sent again."""
        with suppress(TransportFailure):
            while reader.events.last_id and monotonic() + reader.events.retry_s < call.expires:
                await asyncio.sleep(reader.events.retry_s)
                headers = self._headers(
                    {"accept": "text/event-stream", "last-event-id": reader.events.last_id}
                )
                async with self._endpoint.stream(
                    self.owner, "GET", self._target, headers, None, call.expires - monotonic()
                ) as connection:
                    if not is_event_stream(connection.reply):
                        break
                    await reader.read(connection)
                if reader.response:
                    return reader.response
        lost = TransportFailure(reader.broken or "its stream ended before the response", sent=True)
        lost.timed_out = monotonic() >= call.expires
        raise Failed(judge_failure(self.backend.name, lost, call.timeout_s))

    async def send(self, message: bytes) -> None:
        try:
            async with self._endpoint.stream(
                self.owner,
                "POST",
                self._target,
                self._headers(_POST),
                message,
                _NOTICE_TIMEOUT_S,
                is_write=True,
            ) as connection:
                await read_body(connection, self._max_bytes)
        except TransportFailure as failure:
            raise Failed(judge_failure(self.backend.name, failure, _NOTICE_TIMEOUT_S)) from None

    async def listen(self, opened: Callable[[], None]) -> None:
        """Reads the stream on which a server speaks outside any request, if it offers one."""
        pause, offered = 0.25, False
        while True:
            with suppress(TransportFailure):
                headers = self._headers({"accept": "text/event-stream"})
                async with self._endpoint.stream(
                    self.owner, "GET", self._target, headers, None, FOREVER_S
                ) as connection:
                    opened()
                    if not is_event_stream(connection.reply):
                        if offered:
                            self._forgot_us(connection.reply, await read_body(connection, 2**16))
                        if not offered or self.ended.is_set():
                            return
                    else:
                        offered = True
                        await _Reader(self, None).read(connection)
            self.on_break()
            await asyncio.sleep(pause)
            pause = min(pause * 2, 10)

    async def close(self) -> None:
        forgotten = self.ended.is_set()
        self.end("was closed")
        if self.session_id and not forgotten:
            with suppress(TransportFailure):
                async with self._endpoint.stream(
                    self.owner, "DELETE", self._target, self._headers({}), None, 1
                ):
                    pass


class _Reader:
    """Reads events until the call's response is among them."""

    def __init__(self, link: Link, call: Call | None) -> None:
        self._link = link
        self._call = call
        self.events = Events(self._take, link.backend.limits.reply_bytes)
        self.response: Json | bytes | None = None
        self.broken = ""

    async def read(self, connection: Connection) -> None:
        if self._call:
            self._call.on_expiry_moved = connection.expire_at
            connection.expire_at(self._call.expires)
        try:
            async for chunk in connection.chunks():
                self.events.feed(chunk)
                if self.response and self._call:
                    if not connection.finished:
                        connection.expire_at(monotonic() + _LINGER_S)
                    self._call.on_expiry_moved = None
                    self._call = None
        except TransportFailure as failure:
            self.broken = str(failure)
        finally:
            self.events.restart()  # a stream that ends cleanly can end within an event too
            if self._call:
                self._call.on_expiry_moved = None

    def _take(self, kind: bytes, data: bytes) -> None:
        if kind != b"message" or self.response:
            return
        if self._call and large_response_to(data) == self._call.id:
            self.response = data
            return
        try:
            message = self._link.decode(data)
        except Failed:
            if self._call and data.lstrip().startswith(b"{"):
                raise
            return
        if "method" in message:
            self._link.on_message(message, self._call)
        elif self._call and message.get("id") == self._call.id:
            self.response = message
