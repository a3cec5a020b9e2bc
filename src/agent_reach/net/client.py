"""A pool of connections to one base URL. It never sends a request twice, keeps no cookie, follows
no redirect and reads no proxy variable."""

import asyncio
import ssl
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote, urlsplit

from ..core.version import __version__
from .connection import Connection
from .message import URL_SYNTAX, HttpReply, HttpRequest, TransportFailure

if TYPE_CHECKING:
    from .guard import Guard

_IDLE_S = 15
# A server may close an idle connection just as a request leaves, and a write that meets that close
# can only be called unknown. Few servers close within a second, so writes take only fresh ones.
FRESH_S = 1
_DEFAULT_HEADERS = {"user-agent": f"agent-reach/{__version__}", "accept": "*/*", "accept-encoding": "gzip"}


class HttpClient:
    """With `address`, that IP is dialled in place of the URL's host, whose name TLS still checks.
    An `anonymous` client shows no certificate. Only a program's own way to its gateway is "unguarded"."""

    def __init__(
        self,
        url: str,
        guard: "Guard | Literal['unguarded']",
        *,
        address: str | None = None,
        headers: dict[str, str] | None = None,
        connect_timeout_s: float = 4,
        anonymous: bool = False,
        tls: ssl.SSLContext | None = None,  # without a guard; by default, the system's authorities
    ) -> None:
        parts = urlsplit(url)
        self._host = (parts.hostname or "").encode("idna").decode()
        self._port = parts.port or (443 if parts.scheme == "https" else 80)
        self._secure = parts.scheme == "https"
        self._guard = guard
        self._address = address
        self._anonymous = anonymous
        self._tls = tls
        self._connect_timeout_s = connect_timeout_s
        self._base_path = quote(parts.path, safe=URL_SYNTAX) or "/"
        self.prefix = self._base_path.rstrip("/")
        authority = (f"[{self._host}]" if ":" in self._host else self._host) + (
            f":{parts.port}" * bool(parts.port)
        )
        self.origin = f"{parts.scheme}://{authority}"
        self._headers = {"host": authority} | _DEFAULT_HEADERS | (headers or {})
        self._header_lines = _lines(self._headers)
        self._idle: deque[Connection] = deque()
        self._closed = False

    def target(self, request: HttpRequest) -> str:
        path = self.prefix + request.path if request.path else self._base_path
        return f"{path}?{'&'.join(request.query)}" if request.query else path

    async def send(
        self, request: HttpRequest, timeout_s: float, max_bytes: int, *, is_write: bool
    ) -> HttpReply:
        """The timeout covers the whole exchange, and `max_bytes` the body after decompression."""
        now, content = monotonic(), self._serialise(request)
        connection = self._reuse(now, is_write) or await self._dial(timeout_s)
        try:
            if request.last_check:
                request.last_check()
            connection.expire_at(now + timeout_s)
            # A write leaves at once: the longer its connection waits, the likelier it is found closed.
            connection.begin(
                content,
                head_only=request.method == "HEAD",
                streaming=False,
                max_bytes=max_bytes,
                may_wait=not is_write,
            )
            await connection.progress()
            connection.reply.body = connection.take()
            return connection.reply
        finally:
            self._release(connection)

    @asynccontextmanager
    async def stream(
        self, request: HttpRequest, timeout_s: float, max_bytes: int, *, is_write: bool
    ) -> AsyncIterator[Connection]:
        """Gives the connection once its `reply` has a status; read its `chunks()`, and move `expire_at` to
        allow more time. `max_bytes` bounds what is held unread. Leaving early closes the connection."""
        now, content = monotonic(), self._serialise(request)
        connection = self._reuse(now, is_write) or await self._dial(timeout_s)
        try:
            if request.last_check:
                request.last_check()
            connection.expire_at(now + timeout_s)
            connection.begin(content, head_only=request.method == "HEAD", streaming=True, max_bytes=max_bytes)
            await connection.progress()
            if not connection.reply.status:
                connection.take()  # raises the failure
            yield connection
        finally:
            connection.resume()
            self._release(connection)

    async def knock(self, timeout_s: float) -> None:
        """Opens a connection, with its TLS, and sends nothing. Raises `TransportFailure`."""
        (await self._dial(timeout_s)).abort()

    def _serialise(self, request: HttpRequest) -> bytes:
        headers, body = request.headers, request.body
        if not headers:
            lines = self._header_lines
        elif self._headers.keys().isdisjoint(headers):
            lines = self._header_lines + _lines(headers)
        else:
            lines = _lines(self._headers | headers)
        if body is not None or request.method in ("POST", "PUT", "PATCH"):
            lines += f"content-length: {len(body or b'')}\r\n"
        target = self.target(request)
        if " " in target or not target.isprintable():
            raise TransportFailure("the URL holds a space or a control character", sent=False)
        head = f"{request.method} {target} HTTP/1.1\r\n{lines}\r\n".encode()
        return head + body if body else head

    def _reuse(self, now: float, is_write: bool) -> Connection | None:
        oldest = now - (FRESH_S if is_write else _IDLE_S)
        while self._idle:
            connection = self._idle.pop()
            if connection.usable and connection.loop.is_running():  # an earlier asyncio.run() has ended
                if connection.idle_since > oldest:
                    return connection
                connection.abort()
        return None

    async def _dial(self, timeout_s: float) -> Connection:
        loop, guard = asyncio.get_running_loop(), self._guard
        timeout_s, route = min(timeout_s, self._connect_timeout_s), dict[str, Any]()
        try:
            async with asyncio.timeout(timeout_s):
                if guard == "unguarded":
                    tls = (self._tls or await asyncio.to_thread(default_tls)) if self._secure else None
                    route |= {"host": self._host, "port": self._port}
                else:
                    tls = await guard.tls(anonymous=self._anonymous) if self._secure else None
                    route["sock"] = await guard.connect(self._host, self._port, timeout_s, self._address)
                name = self._host.removesuffix(".") if tls else None
                _, connection = await loop.create_connection(
                    lambda: Connection(loop), ssl=tls, server_hostname=name, **route
                )
        except OSError as error:
            raise TransportFailure(error, sent=False) from None
        if not connection.usable:
            raise TransportFailure("it closed the connection at once", sent=False)
        return connection

    def _release(self, connection: Connection) -> None:
        if not connection.finished or not connection.usable or self._closed:
            connection.abort()
            return
        connection.idle_since = now = monotonic()
        connection.expire_at(now + _IDLE_S)
        self._idle.append(connection)
        while not self._idle[0].usable:
            self._idle.popleft()

    async def close(self) -> None:
        self.retire()

    def retire(self) -> None:
        """Closes the idle connections, and each other one when its exchange ends."""
        self._closed = True
        while self._idle:
            if (connection := self._idle.pop()).loop.is_running():
                connection.abort()


@cache
def default_tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _lines(headers: dict[str, str]) -> str:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    if not lines.count("\n") == lines.count("\r") == len(headers):
        raise TransportFailure("a header holds a line break", sent=False)
    return lines
