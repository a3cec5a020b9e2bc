"""The scenes of the demo. Each is a real call, and the demo fails if one goes differently."""

import asyncio
import json
import tempfile
import textwrap
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from ..client import AsyncClient
from ..config.load import Config
from ..core.response import InvocationResponse
from ..gateway import Gateway
from ..server.listener import listen
from .shop import Shop
from .traffic import keep_busy


async def run_demo(
    port: int, verbose: bool, keep_serving: Callable[[Config, str], Awaitable[None]] | None
) -> None:
    """`keep_serving` takes the gateway's config and URL, and ends when the demo should."""
    with Shop() as shop, tempfile.TemporaryDirectory(prefix="agent-reach-demo-") as folder:
        threading.Thread(target=shop.serve_forever, args=(0.05,), daemon=True).start()
        config = _write_config(Path(folder), shop)
        try:
            async with (
                Gateway.from_config(config, verbose=verbose) as gateway,
                listen(gateway, port=port) as (url, *_),
                AsyncClient(url) as client,
            ):
                click.echo(f"A shop service runs at {shop.url}, and Agent-Reach in front of it at {url}.")
                await _Tour(client, shop).run()
                if keep_serving:
                    shop.opened = time.monotonic()
                    agents = asyncio.create_task(keep_busy(client, gateway.calls.count_waiting))
                    await keep_serving(gateway.config, url)
                    agents.cancel()
                    with suppress(asyncio.CancelledError):
                        await agents
                else:
                    click.echo(
                        "\nNext: `agent-reach demo --serve` shows the dashboard under traffic, and "
                        "`agent-reach init` writes a config for a service of your own."
                    )
        finally:
            shop.shutdown()


def _write_config(folder: Path, shop: Shop) -> Path:
    config = folder / "reach-config.yaml"
    config.write_text(files(__package__).joinpath(config.name).read_text().replace("SHOP_URL", shop.url))
    return config


class _Tour:
    def __init__(self, client: AsyncClient, shop: Shop) -> None:
        self._client = client
        self._shop = shop
        self._scenes = 0

    async def run(self) -> None:
        self._scene("A good call")
        await self._call("shop.get_product", {"sku": "TEA-1"}, expect="succeeded")

        self._scene("A repaired call: the model sent numbers as text, and a field of its own")
        await self._call(
            "shop.search", {"max_cents": "1500", "limit": "2", "colour": "green"}, expect="succeeded"
        )

        self._scene("A refused call: the model is told what to change, and nothing is sent")
        await self._call("shop.place_order", {"sku": "TEA-1", "quantity": 500}, expect="invalid_arguments")
        await self._call("shop.order", {"sku": "TEA-1", "quantity": 5}, expect="tool_not_found")
        self._count("Orders that reached the shop", len(self._shop.orders), expect=0)

        self._scene("A flaky backend survived: a read is safe to retry")
        await self._call("shop.shipping_quote", {"country": "DE"}, expect="succeeded")
        self._count("Requests that the shop saw", self._shop.shipping_requests, expect=3)

        self._scene("A payment whose reply is lost: the model tries again, and the card is charged once")
        for _ in range(2):
            await self._call("shop.pay", {"order": "A-17", "cents": 2250}, expect="outcome_unknown")
        self._count("Charges on the card", len(self._shop.payments), expect=1)

        self._scene("A checkout whose last step fails: the steps before it are undone, the last one first")
        order = {"sku": "POT-3", "voucher": "GIFT-60", "country": "AQ"}
        await self._call("shop.checkout", order, expect="flow_failed")
        self._count("Reservations and redemptions that the shop made", next(self._shop.numbers) - 1, expect=2)
        self._count("Those that remain", len(self._shop.reservations | self._shop.redemptions), expect=0)

    def _scene(self, title: str) -> None:
        self._scenes += 1
        click.secho(f"\n{self._scenes}. {title}", bold=True)

    async def _call(self, tool: str, arguments: Any, *, expect: str) -> InvocationResponse:
        _say(f"> {tool} {json.dumps(arguments)}")
        answer = await self._client.call(tool, arguments)
        outcome = answer.error.code if answer.error else answer.status
        retries = f" after {answer.retries} retries" if answer.retries else ""
        said = answer.error.message if answer.error else json.dumps(answer.data)
        if answer.replayed:
            said = "(the earlier answer again; nothing was sent)"
        _say(f"< {outcome}{retries}: {said}", "green" if answer.ok else "yellow")
        for warning in answer.warnings:
            _say(f"  warning: {warning}")
        _require(outcome, expect)
        return answer

    def _count(self, what: str, count: int, *, expect: int) -> None:
        _say(f"{what}: {count}")
        _require(count, expect)


def _say(text: str, colour: str | None = None) -> None:
    click.secho(textwrap.fill(text, 100, initial_indent="   ", subsequent_indent="     "), fg=colour)


def _require(seen: object, expected: object) -> None:
    if seen != expected:
        raise click.ClickException(f"The demo expected {expected} here, but saw {seen}.")
