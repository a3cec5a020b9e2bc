"""An HTTP client that never re-sends, and tells "never sent" from "sent and lost"."""

import ipaddress
import re
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct, field
from pyreqwest.client import BaseClientBuilder, ClientBuilder
from pyreqwest.exceptions import BuilderError, PyreqwestError, RequestTimeoutError
from pyreqwest.response import BaseResponse

from ..core.version import __version__

Builder = TypeVar("Builder", bound=BaseClientBuilder)

# Shorter than the five seconds after which many servers close an idle connection. A write that
# meets such a close halfway can only be called unknown.
_IDLE_TIMEOUT = timedelta(seconds=4)

is_header_name = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
has_control_character = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]").search


class HttpRequest(Struct):
    method: str
    path: str  # encoded, to follow the base URL
    query: list[str] = field(default_factory=list)  # encoded `name=value` pairs
    headers: dict[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes | None = None


class HttpReply(Struct):
    status: int
    body: bytes
    too_large: bool
    _response: BaseResponse

    def header(self, name: str) -> str | None:
        try:
            return self._response.get_header(name)
        except ValueError:  # not ASCII
            return None


class TransportFailure(Exception):
    """No complete reply. `sent` is false only if provably no byte of the request left."""

    def __init__(self, error: PyreqwestError) -> None:
        details: Any = getattr(error, "details", {})
        causes = [cause["message"] for cause in details.get("causes") or ()]
        # The exception's class doesn't tell: a request that was delivered and then dropped raises
        # ConnectError too. The first cause is left out because it repeats the URL, secrets and all.
        super().__init__(causes[-1] if len(causes) > 1 else error.message)
        self.sent = "client error (Connect)" not in causes and not isinstance(error, BuilderError)
        self.timed_out = isinstance(error, RequestTimeoutError)


def plain(builder: Builder, connect_timeout_s: float) -> Builder:
    """Switches off all that a client does unasked: proxies from the environment, and redirects."""
    return (
        builder.no_proxy()
        .follow_redirects(False)
        .user_agent(f"agent-reach/{__version__}")
        .connect_timeout(timedelta(seconds=connect_timeout_s))
        .pool_idle_timeout(_IDLE_TIMEOUT)
    )


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class HttpClient:
    """A pool of connections to one base URL. With `address`, that IP is dialled in place of DNS."""

    def __init__(
        self, url: str, *, address: str | None = None, connect_timeout_s: float = 4, max_idle: int = 100
    ) -> None:
        self.url = url
        self._prefix = url.rstrip("/")
        builder = plain(ClientBuilder(), connect_timeout_s).pool_max_idle_per_host(max_idle)
        if address:
            builder = builder.resolve(urlsplit(url).hostname or "", address, 0)
        self._client = builder.build()

    def url_of(self, request: HttpRequest) -> str:
        url = self._prefix + request.path if request.path else self.url
        return f"{url}?{'&'.join(request.query)}" if request.query else url

    async def send(self, request: HttpRequest, timeout_s: float, max_bytes: int) -> HttpReply:
        """The timeout covers the whole exchange, and `max_bytes` the body after decompression."""
        try:
            builder = self._client.request(request.method, self.url_of(request))
            builder = builder.timeout(timedelta(0, timeout_s))
            if request.headers:
                builder = builder.headers(request.headers)
            if request.body is not None:
                builder = builder.body_bytes(request.body)
            async with builder.build_streamed() as response:
                chunk = await response.body_reader.read(max_bytes + 1)
        except PyreqwestError as error:
            raise TransportFailure(error) from None
        if chunk is not None and len(chunk) > max_bytes:
            return HttpReply(response.status, b"", True, response)
        return HttpReply(response.status, b"" if chunk is None else chunk.to_bytes(), False, response)

    async def close(self) -> None:
        await self._client.close()
