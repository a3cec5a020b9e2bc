"""Reads a successful reply as it arrives."""

from email.message import Message
from functools import lru_cache
from typing import NamedTuple

from ...config.settings import Limits
from ...core import verdicts
from ...core.chunks import Emitter
from ...core.response import InvocationResponse
from ...credentials.scrubber import Scrubber
from ...net.client import HttpClient
from ...net.connection import Connection
from ...net.message import HttpReply, HttpRequest
from ..framing import Broken, Framing, Reading
from .content import kind_of

_ACCEPTED = {
    "auto": "text/event-stream, application/x-ndjson, */*;q=0.9",
    "sse": "text/event-stream",
    "ndjson": "application/x-ndjson, */*;q=0.9",
}
_UNPROVEN = (
    "The backend ends its stream by closing the connection, so a cut would look the same. "
    "An operator can set stream.end_marker."
)


class StreamedReply(HttpReply, kw_only=True):
    verdict: InvocationResponse


def asking_for(settings: Reading) -> dict[str, str]:
    """Headers for a request. A server that compresses would keep events back."""
    return {"accept": _ACCEPTED.get(settings.format, "*/*"), "accept-encoding": "identity"}


@lru_cache(256)
def format_of(media_type: str) -> str | None:
    """For the types that are streams by nature."""
    header = Message()
    header["content-type"] = media_type
    if header.get_content_type() == "text/event-stream":
        return "sse"
    return "ndjson" if header.get_content_subtype().endswith(("ndjson", "jsonl", "jsonlines")) else None


class Streaming(NamedTuple):
    """For one attempt."""

    emitter: Emitter
    settings: Reading
    scrubber: Scrubber
    limits: Limits

    async def send(
        self, client: HttpClient, request: HttpRequest, timeout_s: float, max_bytes: int, *, is_write: bool
    ) -> HttpReply:
        """As `HttpClient.send`, which it equals for an error, and for a document that only works whole."""
        async with client.stream(request, timeout_s, max_bytes, is_write=is_write) as connection:
            reply = connection.reply
            content_type = reply.header(b"content-type")
            format = self._format(content_type)
            if format is None or not 200 <= reply.status < 300:
                return await _whole(connection, max_bytes, self.emitter)
            try:
                framing = Framing(
                    self.emitter,
                    format,
                    self.settings.end_marker,
                    self.limits,
                    content_type=content_type or "application/octet-stream",
                    charset=kind_of(content_type)[1],
                )
                self.emitter.scrub_with(self.scrubber)
                verdict = await _relay(connection, framing)
            except Broken as broken:
                verdict = broken.scrubbed(self.scrubber)
            return StreamedReply(reply.status, reply.headers, verdict=verdict)

    def _format(self, content_type: str | None) -> str | None:
        if self.settings.format != "auto":
            return self.settings.format
        if by_nature := format_of(content_type or ""):
            return by_nature
        kind = kind_of(content_type)[0]
        if kind in ("json", "xml") or self.settings.needs_values:  # text may be JSON under another label
            return None
        return "bytes" if kind == "binary" else "lines" if self.settings.end_marker else "text"


async def _relay(connection: Connection, framing: Framing) -> InvocationResponse:
    verdict = verdicts.applied(None)
    async for piece in connection.chunks():
        await framing.feed(piece)
        if framing.saw_marker:
            return verdict
    await framing.end(is_proven=not connection.ended_by_closing)
    if connection.ended_by_closing and not framing.saw_marker:
        verdict.warnings.append(_UNPROVEN)
    return verdict


async def _whole(connection: Connection, max_bytes: int, emitter: Emitter) -> HttpReply:
    reply, body = connection.reply, bytearray()
    async for piece in connection.chunks():
        emitter.alive()
        body += piece
        if len(body) > max_bytes:
            reply.too_large = True
            return reply
    reply.body = bytes(body)
    return reply
