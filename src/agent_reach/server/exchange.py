"""One HTTP request and its reply, over plain ASGI: a framework here would double the cost of a call."""

from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from ..core.caller import NOBODY, Caller
from ..core.codes import CODES
from ..core.jsontext import encode
from ..core.request import HOPS_HEADER, MAX_HOPS
from ..core.response import InvocationResponse, failure

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_HOPS = HOPS_HEADER.encode()
_KEY_HEADERS = (b"idempotency-key", b"x-idempotency-key")


class BodyTooLarge(Exception):
    pass


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: tuple[tuple[bytes, bytes], ...] = ()
    wants_scopes: Sequence[str] = ()  # on a 403: a token with these would be let in
    content_type: bytes = b"application/json"


class Exchange:
    __slots__ = ("caller", "headers", "is_operator", "receive", "scope", "send")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.caller: Caller = NOBODY
        self.is_operator = False

    def stand(self) -> None:
        """The reply has no end of its own, so it is ended when the request's credential stops working."""
        self.scope["state"]["connection"].standing = self.headers

    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.scope["query_string"].decode("latin-1")))

    def add_key_to(self, options: dict[str, Any]) -> InvocationResponse | None:
        """Adds the key from either header to a call's options. Refuses keys that disagree."""
        for name in _KEY_HEADERS:
            if (key := self.headers.get(name)) is not None:
                text = key.decode(errors="backslashreplace")
                if options.get("idempotency_key") not in (None, text) or self.repeats((name,)):
                    return failure("invalid_request", "The request has two idempotency keys. Send one.")
                options["idempotency_key"] = text
        return None

    def hops(self) -> tuple[str, ...]:
        chain = self.headers.get(_HOPS)
        return tuple(unquote(hop[:300]) for hop in chain.split(b",", MAX_HOPS + 1)) if chain else ()

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    def repeats(self, names: tuple[bytes, ...]) -> bool:
        """Whether one of these headers came twice, in which case `headers` holds only the last."""
        received = self.scope["headers"]
        if len(received) == len(self.headers):
            return False
        found = [name for name, _ in received if name in names]
        return len(found) > len(set(found))

    async def body(self, max_bytes: int) -> bytes:
        if int(self.headers.get(b"content-length", 0)) > max_bytes:
            raise BodyTooLarge
        chunks, size = [], 0
        while True:
            message = await self.receive()
            if message["type"] != "http.request":
                raise ConnectionResetError
            chunks.append(message["body"])
            size += len(chunks[-1])
            if size > max_bytes:
                raise BodyTooLarge
            if not message["more_body"]:
                return b"".join(chunks)


def answer(response: InvocationResponse) -> Reply:
    """An answer has the same form under every HTTP status."""
    error = response.error
    if error is None:
        return Reply(200, encode(response))
    headers = []
    if error.retry_after_ms is not None:
        headers.append((b"retry-after", b"%d" % -(-error.retry_after_ms // 1000)))
    return Reply(
        CODES[error.code].http_status, encode(response), tuple(headers), error.details.get("scopes", ())
    )
