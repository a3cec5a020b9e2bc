"""Enters operators' requests in the audit log, and serves the log."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from msgspec import Struct

from ..audit.log import AuditEntry, AuditLog, AuditQuery, origin
from ..config.settings import RateLimit
from ..core.caller import Caller
from ..core.calls import stamped
from ..core.jsontext import encode
from ..core.response import InvocationResponse, failure
from ..resilience.bucket import TokenBucket
from ..store.database import StoreUnavailable
from .exchange import Exchange, Reply, answer
from .rest import parsed
from .routes import Route

_REFUSALS_ENTERED = RateLimit(per_second=0.1, burst=50)  # a caller must not be able to fill the disk


class AuditList(Struct):
    entries: list[AuditEntry]


@contextmanager
def acting(exchange: Exchange, through: str) -> Iterator[None]:
    """Gives the entries that are made inside their origin."""
    token = origin.set(f"{through} from {exchange.connection.client}")
    try:
        yield
    finally:
        origin.reset(token)


class Auditor:
    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._refusals = TokenBucket(_REFUSALS_ENTERED)
        self.routes = [
            Route(
                "GET",
                "/v1/audit",
                "operator",
                self._newest,
                "Operators' actions.",
                reply=AuditList,
                query=AuditQuery,
            )
        ]

    async def serve(
        self, exchange: Exchange, route: Route, parameters: tuple[str, ...], by: str = ""
    ) -> Reply | None:
        """Any route by which an operator can change something is entered, without having to ask for it.
        `by` names one who acts through the dashboard."""
        try:
            with acting(exchange, "dashboard" if by else "operator key"):
                if route.method == "GET" or route.audits_itself:
                    return await route.handler(exchange, *parameters)
                async with self._audit.action(
                    f"{route.method} {route.path}", "/".join(parameters), by=by
                ) as entry:
                    reply = await route.handler(exchange, *parameters)
                    if reply and reply.status >= 400:
                        entry.outcome = f"HTTP {reply.status}"
                    return reply
        except StoreUnavailable as error:
            message = f"Nothing was done, because the audit log can't be used ({error}). Mend that first."
            return answer(stamped(failure("store_unavailable", message, retryable=True)))

    async def refused(
        self, exchange: Exchange, route: Route, parameters: tuple[str, ...], by: Caller
    ) -> None:
        """A caller tried to act as an operator."""
        if self._refusals.wait(monotonic()):
            return
        self._refusals.take()
        action = self._audit.action(f"{route.method} {route.path}", "/".join(parameters), by=by.name)
        with (
            acting(exchange, "caller's credential"),
            suppress(StoreUnavailable),
        ):  # it is refused all the same
            async with action as entry:
                entry.outcome = "forbidden"

    async def _newest(self, exchange: Exchange) -> Reply:
        query = parsed(exchange.query(), AuditQuery, strict=False)
        if isinstance(query, InvocationResponse):
            return answer(query)
        return Reply(200, encode(AuditList(await self._audit.newest(query))))
