"""Follows a read's redirects. The guard checks each hop, and credentials stay under the backend's URL."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NamedTuple
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from ...credentials.http import Owner, Signer
from ...credentials.scrubber import Scrubber
from ...net.addresses import is_under, origin_of
from ...net.client import HttpClient
from ...net.guard import Guard
from ...net.message import URL_SYNTAX, EgressDenied, HttpReply, HttpRequest

REDIRECTS = (301, 302, 303, 307, 308)

_MAX_HOPS = 5


class Followed(NamedTuple):
    reply: HttpReply
    left: bool  # it comes from outside the backend's URL, which was shown no credential


class Redirects(NamedTuple):
    """For one attempt."""

    client: HttpClient
    guard: Guard
    scrubber: Scrubber
    sign: Signer | None
    owner: Owner
    until: float
    max_bytes: int
    send: Callable[..., Awaitable[HttpReply]]  # `HttpClient.send`, or one that streams

    async def follow(self, request: HttpRequest, reply: HttpReply) -> Followed:
        """Ends on a redirect if they loop or make no sense. Raises `TransportFailure`."""
        client, left = self.client, False
        url = client.origin + client.target(request)
        for _ in range(_MAX_HOPS):
            location = reply.header(b"location")
            if reply.status not in REDIRECTS or not location:
                break
            try:
                target = urlsplit(urljoin(url, quote(location, URL_SYNTAX + "#", "latin-1")))
                is_home = origin_of(target.geturl()) == origin_of(client.origin)
            except ValueError:
                break
            if url.startswith("https:") and target.scheme != "https":
                raise EgressDenied("it redirects from HTTPS to plain HTTP")
            url, repeats = target.geturl(), reply.status in (307, 308) or request.method == "HEAD"
            method, body = (request.method, request.body) if repeats else ("GET", None)
            # Once outside, always outside: a stranger must not choose where the credential is used.
            left = left or not is_home or not is_under(target.path, client.prefix)
            if left:
                accept = {name: value for name, value in request.headers.items() if name == "accept"}
                request = HttpRequest(method, target.path or "/", [], accept, body)
                reply = await self._send_bare(target, request)
            else:
                path, query = target.path[len(client.prefix) :], list(filter(None, target.query.split("&")))
                request = HttpRequest(method, path, query, request.headers, body)
                if self.sign:
                    await self.sign(request, self.owner, self.until - monotonic())
                reply = await self.send(
                    client, request, self.until - monotonic(), self.max_bytes, is_write=False
                )
        return Followed(reply, left)

    async def _send_bare(self, target: SplitResult, request: HttpRequest) -> HttpReply:
        origin, finds = f"{target.scheme}://{target.netloc}", self.scrubber.finds
        if any(map(finds, (target.netloc, target.path, *target.path.split("/")))):
            raise EgressDenied("it redirects to a URL that holds one of its secrets")
        if refusal := self.guard.refusal(origin, any_port=False):
            raise EgressDenied(f"it redirects, and {refusal}")
        if request.body:
            raise EgressDenied("it asks for the request's body to be sent outside its URL")
        # A redirect often repeats the query, with the key in it.
        pairs = filter(None, target.query.split("&"))
        request.query = [pair for pair in pairs if not finds(pair) and not finds(pair.partition("=")[2])]
        client = HttpClient(origin, self.guard, anonymous=True)
        try:
            return await self.send(client, request, self.until - monotonic(), self.max_bytes, is_write=False)
        finally:
            await client.close()
