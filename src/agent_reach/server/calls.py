"""The REST routes for calls in the ledger."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import msgspec

from ..calls import CallQuery, Decision, Resolution
from ..core.calls import stamped
from ..core.jsontext import encode
from ..core.response import CallRecord, InvocationResponse
from ..gateway import Gateway
from .exchange import Exchange, Reply, answer
from .rest import UserQuery, body_as, parsed
from .routes import Route

_MAX_WAIT_MS = 60_000


class CallList(msgspec.Struct):
    calls: list[CallRecord]


class Look(msgspec.Struct):
    user: str | None = None
    wait_ms: Annotated[int, msgspec.Meta(ge=0)] = 0


class CallRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._calls = calls = gateway.calls
        self._jobs = gateway.jobs
        self._limits = gateway.limits
        self.routes = [
            Route(
                "GET",
                "/v1/calls",
                "operator",
                self.newest,
                "List writes, newest first.",
                reply=CallList,
                query=CallQuery,
            ),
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
        query = parsed(exchange.query(), Look, strict=False)
        if isinstance(query, InvocationResponse):
            return answer(query)
        own = partial(self._calls.own, call_id, exchange.caller, query.user)
        look = partial(self._calls.show, call_id) if exchange.is_operator else own
        return record_reply(await self._calls.wait(look, min(query.wait_ms, _MAX_WAIT_MS) / 1000))

    async def cancel(self, exchange: Exchange, call_id: str) -> Reply:
        if exchange.is_operator:
            return record_reply(await self._jobs.cancel_for_operator(call_id))
        return record_reply(await self._jobs.cancel(call_id, exchange.caller, exchange.query().get("user")))

    async def call_back(self, exchange: Exchange, call_id: str, token: str) -> Reply:
        """The token in its URL is its credential."""
        read = partial(exchange.body, self._limits.request_bytes)
        refusal = await self._jobs.hear(call_id, token, exchange.headers, read)
        return answer(stamped(refusal)) if refusal else Reply(200, b"{}")

    def _decision(
        self,
        verb: str,
        decide: Callable[[str, Any], Awaitable[InvocationResponse]],
        shape: type,
        summary: str,
    ) -> Route:
        async def handle(exchange: Exchange, call_id: str) -> Reply:
            decision: Any = await body_as(exchange, shape, self._limits)
            return record_reply(
                decision if isinstance(decision, InvocationResponse) else await decide(call_id, decision)
            )

        path = f"/v1/calls/{{call_id}}/{verb}"
        return Route("POST", path, "operator", handle, summary, shape, CallRecord, audits_itself=True)


def record_reply(response: InvocationResponse) -> Reply:
    """A call that was found is a 200, whatever became of it."""
    return Reply(200, encode(response)) if isinstance(response, CallRecord) else answer(response)
