"""Where a remote server is, and how the gateway presents itself there."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from urllib.parse import parse_qsl, quote, urljoin, urlsplit

from ...config.source import SpecError, under
from ...core.verdicts import Failed
from ...credentials.http import Owner
from ...credentials.secrets import SecretUnavailable, revealed, text_or_secret
from ...net.addresses import same_origin
from ...net.client import HttpClient
from ...net.connection import Connection
from ...net.message import URL_SYNTAX, HttpReply, HttpRequest, TransportFailure
from ..base import Adapter
from ..http.judge import judge_status
from ..http.settings import check_url
from ..http.wire import check_header
from .settings import McpSettings

_TOKEN_LENGTH = 16
_CHALLENGE = b"www-authenticate"


class Endpoint:
    """Its connections hold no state, so all sessions share them."""

    def __init__(self, settings: McpSettings, backend: Adapter) -> None:
        self._settings = settings
        self._backend = backend
        self._client: HttpClient | None = None
        self.guard = backend.outbound.backend_guard(
            backend.name, settings.allow_hosts, settings.tls, backend.secrets
        )
        self.home = "/"
        self._credential = None
        self._headers = {}
        with under("url"):
            self._url = text_or_secret(settings.url or "", backend.secrets)
        if isinstance(self._url, str):
            check_url(self._url.partition("?")[0])
        for name, value in settings.headers.items():
            with under("headers"):
                self._headers[name.lower()] = held = text_or_secret(value, backend.secrets)
                if isinstance(held, str):
                    check_header(name, value)
        if settings.credential:
            with under("credential"):
                server = settings.url or "", self.locate
                self._credential = backend.credential(settings.credential, self.guard, server)

    async def locate(self) -> str:
        """The configured URL, whose path and query are then `home`. Raises `SecretUnavailable`."""
        url = await revealed(self._url)
        if self._client is None:
            try:
                check_url(url.partition("?")[0])
            except SpecError:
                raise SecretUnavailable(f"The secret {self._settings.url} is not an HTTP URL.") from None
            parts = urlsplit(url)
            self._origin = f"{parts.scheme}://{parts.netloc}"
            self.guard.declare(self._origin)
            self._client = HttpClient(
                self._origin, self.guard, connect_timeout_s=self._settings.connect_timeout_ms / 1000
            )
            if url is not self._url:  # a server may echo the secret part alone
                for piece in (*parts.path.split("/"), *(value for _, value in parse_qsl(parts.query))):
                    if len(piece) >= _TOKEN_LENGTH:
                        self._backend.secrets.remember(piece)
        self.home = self.resolve("/", url) or "/"
        return url

    def resolve(self, target: str, location: str) -> str | None:
        """Where a redirect leads; None if it leaves the origin, where the credential belongs."""
        try:
            parts = urlsplit(urljoin(self._origin + target, location))
        except ValueError:
            return None
        if not same_origin(parts.geturl(), self._origin):
            return None
        return quote((parts.path or "/") + f"?{parts.query}" * bool(parts.query), URL_SYNTAX)

    @asynccontextmanager
    async def stream(
        self,
        owner: Owner,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | None,
        timeout_s: float,
        is_write: bool = False,
        last_check: Callable[[], None] | None = None,
    ) -> AsyncIterator[Connection]:
        assert self._client is not None
        path, _, query = target.partition("?")
        request = HttpRequest(method, path, [query] if query else [], headers, body, last_check)
        until = monotonic() + timeout_s
        try:
            await self.sign(request, owner, timeout_s)
        except SecretUnavailable as error:  # of this one request: the call may have sent others
            raise TransportFailure(str(error).removesuffix("."), sent=False) from None
        max_bytes = self._backend.limits.reply_bytes
        async with self._client.stream(
            request, until - monotonic(), max_bytes, is_write=is_write
        ) as connection:
            if connection.reply.status == 401:
                self._backend.rejected(request, owner)
            yield connection

    async def sign(self, request: HttpRequest, owner: Owner, wait_s: float | None) -> None:
        """Raises `SecretUnavailable`."""
        own = {name: await revealed(value, wait_s) for name, value in self._headers.items()}
        request.headers = own | request.headers
        if self._credential:
            await self._credential.sign(request, owner, wait_s)

    def refusal(self, owner: Owner, reply: HttpReply, body: bytes) -> Failed:
        """For a reply that is not 2xx."""
        text = self._backend.scrubber(owner).scrub(body)[:2000].decode(errors="replace")
        verdict = judge_status(self._backend.name, reply, text or None, (), first_attempt=True)
        if (
            verdict.error
            and not self._credential
            and b"resource_metadata" in reply.headers.get(_CHALLENGE, b"")
        ):
            verdict.error.message += " It offers a sign-in: set `credential: {type: oauth2}`."
        return Failed(verdict)

    async def close(self) -> None:
        if self._client:
            await self._client.close()


async def read_body(connection: Connection, max_bytes: int) -> bytes:
    """Stops once it is over the limit."""
    body = bytearray()
    async for chunk in connection.chunks():
        body += chunk
        if len(body) > max_bytes:
            break
    return bytes(body)


def is_event_stream(reply: HttpReply) -> bool:
    return reply.status == 200 and b"text/event-stream" in reply.headers.get(b"content-type", b"").lower()
