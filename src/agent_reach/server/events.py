"""The REST routes for subscribers and dead letters."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from ..calls import Decision
from ..core.response import InvocationResponse
from ..events.letters import DeadLetter, LetterQuery, Replay, SubscriberView, Sweep, Swept
from ..gateway import Gateway
from .exchange import Exchange, Reply, answer
from .flows import reply_with
from .rest import body_as, parsed
from .routes import Route

_LETTERS = "/v1/dead-letters"


class LetterList(msgspec.Struct):
    dead_letters: list[DeadLetter]


class SubscriberList(msgspec.Struct):
    subscribers: list[SubscriberView]


class EventRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._letters = letters = gateway.events.dead_letters
        self._limits = gateway.limits
        subscribers = "List the subscribers to events, and what waits for each."
        self.routes = [
            Route("GET", "/v1/subscribers", "operator", self.subscribers, subscribers, reply=SubscriberList),
            Route(
                "GET",
                _LETTERS,
                "operator",
                self.newest,
                "List dead letters.",
                reply=LetterList,
                query=LetterQuery,
            ),
            Route("GET", _LETTERS + "/{id}", "operator", self.show, "A dead letter.", reply=DeadLetter),
            self._decision("{id}/replay", letters.replay, Replay, DeadLetter, "Deliver a dead letter again."),
            self._decision("{id}/discard", letters.discard, Decision, DeadLetter, "Discard a dead letter."),
            self._decision("replay", letters.replay_all, Sweep, Swept, "Replay all of one subscriber's."),
            self._decision("discard", letters.discard_all, Sweep, Swept, "Discard all of one subscriber's."),
        ]

    async def subscribers(self, exchange: Exchange) -> Reply:
        async def listed() -> SubscriberList:
            return SubscriberList(await self._letters.subscribers())

        return await reply_with(listed())

    async def newest(self, exchange: Exchange) -> Reply:
        async def listed(query: LetterQuery) -> LetterList:
            return LetterList(await self._letters.newest(query))

        query = parsed(exchange.query(), LetterQuery, strict=False)
        return answer(query) if isinstance(query, InvocationResponse) else await reply_with(listed(query))

    async def show(self, exchange: Exchange, id: str) -> Reply:
        return await reply_with(self._letters.show(id))

    def _decision(
        self, path: str, decide: Callable[..., Awaitable[Any]], body: type[Decision], reply: Any, summary: str
    ) -> Route:
        async def handle(exchange: Exchange, *id: str) -> Reply:
            decision = await body_as(exchange, body, self._limits)
            if isinstance(decision, InvocationResponse):
                return answer(decision)
            return await reply_with(decide(*id, decision))

        return Route(
            "POST", f"{_LETTERS}/{path}", "operator", handle, summary, body, reply, audits_itself=True
        )
