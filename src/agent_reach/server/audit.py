"""Enters operators' requests in the audit log, and serves the log."""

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


class Auditor:
    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._refusals = TokenBucket(_REFUSALS_ENTERED)
        self.routes = [
            Route("GET", "/v1/audit", "operator", self._newest, "Operators' actions.", reply=AuditList)
        ]

    async def serve(self, exchange: Exchange, route: Route, parameters: tuple[str, ...]) -> Reply | None:
        """Any route by which an operator can change something is entered, without having to ask for it."""
        token = origin.set(f"operator key from {exchange.connection.client}")
        try:
            if route.method == "GET" or route.audits_itself:
                return await route.handler(exchange, *parameters)
            async with self._audit.action(f"{route.method} {route.path}", "/".join(parameters)) as entry:
                reply = await route.handler(exchange, *parameters)
                if reply and reply.status >= 400:
                    entry.outcome = f"HTTP {reply.status}"
                return reply
        except StoreUnavailable as error:
            message = f"Nothing was done, because the audit log can't be used ({error}). Mend that first."
            return answer(stamped(failure("store_unavailable", message, retryable=True)))
        finally:
            origin.reset(token)

    async def refused(
        self, exchange: Exchange, route: Route, parameters: tuple[str, ...], by: Caller
    ) -> None:
        """A caller tried to act as an operator."""
        if self._refusals.wait(monotonic()):
            return
        self._refusals.take()
        token = origin.set(f"caller's credential from {exchange.connection.client}")
        action = self._audit.action(f"{route.method} {route.path}", "/".join(parameters), by=by.name)
        try:
            async with action as entry:
                entry.outcome = "forbidden"
        except StoreUnavailable:
            pass  # it is refused all the same
        finally:
            origin.reset(token)

    async def _newest(self, exchange: Exchange) -> Reply:
        query = parsed(exchange.query(), AuditQuery, strict=False)
        if isinstance(query, InvocationResponse):
            return answer(query)
        return Reply(200, encode(AuditList(await self._audit.newest(query))))
