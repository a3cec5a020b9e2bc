"""Scripted agents for `demo --serve`. Their calls are real, and so are their mistakes."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from itertools import count
from math import sin
from time import monotonic
from typing import Any

from ..client import AsyncClient
from ..core.response import InvocationResponse
from .shop import CLOSED_VOUCHER, PRODUCTS

_VISITS_PER_S = 1.2
_FIRST_VISITS = 40  # at once, so that no page starts empty
_SLIPS = {"large-model": 0.03, "medium-model": 0.08, "small-model": 0.25}  # how often each gets a call wrong
_MOST_WAITING = 6  # for a person: the queue must stay readable, however long nobody looks


class _Visit:
    """One customer's conversation with an agent."""

    def __init__(self, client: AsyncClient, number: int) -> None:
        self._client = client
        self._model = random.choice(list(_SLIPS))
        self._session, self._user = f"chat-{number}", f"customer-{random.randrange(1000, 9999)}"
        self._product = random.choice(PRODUCTS)
        self._sku = {"sku": self._product["sku"]}

    def _slips(self) -> bool:
        return random.random() < _SLIPS[self._model]

    async def _call(self, tool: str, arguments: Any, intent: str) -> InvocationResponse:
        await asyncio.sleep(random.uniform(0.05, 0.3))  # the model thinks
        return await self._client.call(
            tool, arguments, session_id=self._session, user=self._user, model=self._model, intent=intent
        )

    async def browse(self) -> None:
        budget = random.choice([500, 1500, 6000])
        wanted = {"max_cents": str(budget) if self._slips() else budget}
        found = await self._call("shop.search", wanted, "Find a present within the customer's budget")
        sku = {"sku": random.choice(found.data)["sku"]} if found.ok else self._sku
        await self._call("shop.get_product", sku, "Describe the product that fits best")
        await self._call(
            random.choice(["reviews.summary", "shop.recommend"]), sku, "Help the customer choose"
        )

    async def ask_for_stock(self) -> None:
        intent = f"See whether the {self._product['name'].lower()} is in stock"
        if self._slips():
            await self._call("check_stock", self._sku, intent)
        await self._call("warehouse.stock", self._sku, intent)
        if random.random() < 0.15:
            await self._call("shop.shipping_quote", {"country": "DE"}, "Say what delivery would cost")
        else:
            await self._call("shop.recommend", self._sku, "Suggest something to go with it")

    async def buy(self) -> None:
        await self._call("warehouse.stock", self._sku, "Make sure that it can be ordered")
        if self._slips():
            await self._call("shop.place_order", self._sku | {"quantity": "a dozen"}, "Order it")
        placed = await self._call("shop.place_order", self._sku | {"quantity": 1}, "Order it")
        if placed.ok and not placed.data["order"].endswith("7"):  # `lose_a_reply` is rationed
            payment = {"order": placed.data["order"], "cents": self._product["cents"]}
            for _ in range(1 + self._slips()):
                await self._call("shop.pay", payment, "Charge the card for the order")
            await self._announce(placed.data["order"], f"{self._user}@example.com")

    async def _announce(self, order: str, email: str) -> None:
        await self._call("shop.announce_order", {"order": order, "email": email}, "Have a receipt sent")

    async def mistype_an_address(self) -> None:
        await self._announce("A-999", f"{self._user}.example.com")

    async def check_out(self, voucher: str = "GIFT-60", country: str | None = None) -> None:
        order = self._sku | {
            "voucher": voucher,
            "country": country or random.choice(["DE", "GB", "US", "AQ"]),
        }
        await self._call("shop.checkout", order, "Pay with the customer's voucher, and send the parcel")

    async def fail_an_undo(self) -> None:
        await self.check_out(CLOSED_VOUCHER, "AQ")

    async def ask_for_a_refund(self) -> None:
        refund = {
            "order": f"A-{random.randrange(100, 999)}",
            "cents": 5900,
            "reason": "The lid arrived cracked.",
        }
        await self._call("shop.refund_order", refund, "Refund the damaged teapot")

    async def lose_a_reply(self) -> None:
        payment = {"order": f"A-{random.randrange(10, 99)}7", "cents": self._product["cents"]}
        for _ in range(2):
            await self._call("shop.pay", payment, "Charge the card for the order")


_Errand = Callable[[_Visit], Awaitable[None]]
_USUAL: dict[_Errand, int] = {_Visit.browse: 10, _Visit.ask_for_stock: 7, _Visit.buy: 4, _Visit.check_out: 1}
_FOR_A_PERSON: list[_Errand] = [_Visit.ask_for_a_refund, _Visit.lose_a_reply]


async def keep_busy(client: AsyncClient, count_waiting: Callable[[], Awaitable[dict[str, int]]]) -> None:
    """Until it is cancelled."""
    numbers, began = count(1), monotonic()
    async with asyncio.TaskGroup() as visits:

        async def run(errand: _Errand) -> None:
            await errand(_Visit(client, next(numbers)))

        def usual(how_many: int) -> list[_Errand]:
            return random.choices(list(_USUAL), list(_USUAL.values()), k=how_many)

        errands = [
            _Visit.ask_for_a_refund,
            _Visit.fail_an_undo,
            _Visit.mistype_an_address,
            *_USUAL,
            *usual(_FIRST_VISITS),
        ]
        while True:
            for errand in errands:
                visits.create_task(run(errand))
            tide = 1 + 0.5 * sin((monotonic() - began) / 110)
            await asyncio.sleep(random.expovariate(_VISITS_PER_S * tide))
            errands = usual(1)
            if random.random() < 0.02 and sum((await count_waiting()).values()) < _MOST_WAITING:
                errands.append(random.choice(_FOR_A_PERSON))
