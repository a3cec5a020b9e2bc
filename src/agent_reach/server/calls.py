"""The REST routes for calls in the ledger."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from ..calls import CallQuery, Decision, Resolution
from ..core.jsontext import encode
from ..core.response import CallRecord, InvocationResponse
from ..gateway import Gateway
from .exchange import Exchange, Reply, answer
from .rest import body_as, parsed
from .routes import Route


class CallList(msgspec.Struct):
    calls: list[CallRecord]


class CallRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._calls = calls = gateway.calls
        self._limits = gateway.limits
        self.routes = [
            Route("GET", "/v1/calls", "operator", self.newest, "List writes, newest first.", reply=CallList),
            Route(
                "GET", "/v1/calls/{call_id}", "caller or operator", self.show, "A call now.", reply=CallRecord
            ),
            self._decision("approve", calls.approve, Decision, "Approve a held call, and run it."),
            self._decision("deny", calls.deny, Decision, "Deny a held call."),
            self._decision("resolve", calls.resolve, Resolution, "Settle an unknown outcome."),
            self._decision("reveal", calls.reveal, Decision, "Show a call's sensitive arguments."),
        ]

    async def newest(self, exchange: Exchange) -> Reply:
        query = parsed(exchange.query(), CallQuery, strict=False)
        found = query if isinstance(query, InvocationResponse) else await self._calls.newest(query)
        return answer(found) if isinstance(found, InvocationResponse) else Reply(200, encode(CallList(found)))

    async def show(self, exchange: Exchange, call_id: str) -> Reply:
        if exchange.is_operator:
            return _reply(await self._calls.show(call_id))
        return _reply(await self._calls.own(call_id, exchange.caller, exchange.query().get("user")))

    def _decision(
        self,
        verb: str,
        decide: Callable[[str, Any], Awaitable[InvocationResponse]],
        shape: type,
        summary: str,
    ) -> Route:
        async def handle(exchange: Exchange, call_id: str) -> Reply:
            decision: Any = await body_as(exchange, shape, self._limits)
            return _reply(
                decision if isinstance(decision, InvocationResponse) else await decide(call_id, decision)
            )

        path = f"/v1/calls/{{call_id}}/{verb}"
        return Route("POST", path, "operator", handle, summary, shape, CallRecord, audits_itself=True)


def _reply(response: InvocationResponse) -> Reply:
    """A call that was found is a 200, whatever became of it."""
    return Reply(200, encode(response)) if isinstance(response, CallRecord) else answer(response)
