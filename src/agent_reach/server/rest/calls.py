"""The routes by which a call is looked at, cancelled, or reported on by its backend."""

from functools import partial
from typing import Annotated

import msgspec

from ...core.calls import stamped
from ...core.response import CallRecord
from ...gateway import Gateway
from ..exchange import Exchange, Reply, answer, reply_of
from ..routes import Route
from .bodies import UserQuery, query_as

_MAX_WAIT_MS = 60_000


class Look(msgspec.Struct):
    user: str | None = None
    wait_ms: Annotated[int, msgspec.Meta(ge=0)] = 0


class CallRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._calls = gateway.calls
        self._jobs = gateway.jobs
        self._limits = gateway.limits
        self.routes = [
            Route(
                "GET",
                "/v1/calls/{call_id}",
                "caller or operator",
                self.show,
                "A call now.",
                reply=CallRecord,
                query=Look,
            ),
            Route(
                "POST",
                "/v1/calls/{call_id}/cancel",
                "caller or operator",
                self.cancel,
                "Cancel a call that has not been sent.",
                reply=CallRecord,
                query=UserQuery,
            ),
            Route(
                "POST",
                "/v1/callbacks/{call_id}/{token}",
                "anyone",
                self.call_back,
                "A backend reports on work that it accepted.",
                dict,
                dict,
            ),
        ]

    async def show(self, exchange: Exchange, call_id: str) -> Reply:
        query = query_as(exchange, Look)
        own = partial(self._calls.own, call_id, exchange.caller, query.user)
        look = partial(self._calls.show, call_id) if exchange.is_operator else own
        return reply_of(await self._calls.wait(look, min(query.wait_ms, _MAX_WAIT_MS) / 1000))

    async def cancel(self, exchange: Exchange, call_id: str) -> Reply:
        if exchange.is_operator:
            return reply_of(await self._jobs.cancel_for_operator(call_id))
        return reply_of(await self._jobs.cancel(call_id, exchange.caller, exchange.query().get("user")))

    async def call_back(self, exchange: Exchange, call_id: str, token: str) -> Reply:
        """The token in its URL is its credential."""
        read = partial(exchange.body, self._limits.request_bytes)
        refusal = await self._jobs.hear(call_id, token, exchange.headers, read)
        return answer(stamped(refusal)) if refusal else Reply(200, b"{}")
