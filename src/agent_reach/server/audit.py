"""Enters operators' requests in the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from ..audit.log import AuditLog, origin
from ..config.settings import RateLimit
from ..core.caller import Caller
from ..core.calls import stamped
from ..core.response import CallFailed, failure
from ..resilience.bucket import TokenBucket
from ..store.database import StoreUnavailable
from .exchange import Exchange, Reply, answer, refusal_of
from .routes import Route

_REFUSALS_ENTERED = RateLimit(per_second=0.1, burst=50)  # a caller must not be able to fill the disk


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

    async def serve(
        self, exchange: Exchange, route: Route, parameters: tuple[str, ...], by: str = ""
    ) -> Reply | None:
        """Any route by which an operator can change something is entered, without having to ask for it.
        `by` names one who acts through the dashboard."""
        try:
            with acting(exchange, "dashboard" if by else "operator key"):
                if route.method == "GET" or route.audits_itself:
                    return await _handled(exchange, route, parameters)
                async with self._audit.action(
                    f"{route.method} {route.path}", "/".join(parameters), by=by
                ) as entry:
                    reply = await _handled(exchange, route, parameters)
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
        with acting(exchange, "caller's credential"), suppress(StoreUnavailable):  # refused all the same
            async with action as entry:
                entry.outcome = "forbidden"


async def _handled(exchange: Exchange, route: Route, parameters: tuple[str, ...]) -> Reply | None:
    """Here, so that the entry has the status, and a store that is down isn't taken for the audit log."""
    try:
        return await route.handler(exchange, *parameters)
    except (CallFailed, StoreUnavailable) as error:
        return refusal_of(error)
