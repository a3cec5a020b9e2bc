"""The dashboard at /ui. All but this file is imported at its first visit.

Every page is one level below /ui, and every link is relative, so it works behind a proxy's prefix too.
"""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from ...access.authenticator import Authenticator
from ...gateway import Gateway
from ..audit import Auditor
from ..exchange import Exchange, Reply
from ..routes import Route

if TYPE_CHECKING:
    from .site import Site


class Dashboard:
    """Its routes are open to anyone, since a browser has no key. `Site` asks for a session."""

    def __init__(
        self, gateway: Gateway, authenticator: Authenticator, auditor: Auditor, rest: list[Route]
    ) -> None:
        self._parts = gateway, authenticator, auditor, rest
        self._site: Site | None = None
        self.routes = [
            Route("GET", "/", "anyone", self._enter, "Leads to the dashboard."),
            Route("GET", "/ui", "anyone", self._enter, "Leads to the dashboard."),
            Route("GET", "/ui/", "anyone", self._serve, "The dashboard's overview."),
            Route("GET", "/ui/{page}", "anyone", self._serve, "A page of the dashboard."),
            Route("POST", "/ui/{action}", "anyone", self._serve, "A form of the dashboard."),
        ]

    async def _enter(self, exchange: Exchange) -> Reply:
        return Reply(303, b"", ((b"location", b"ui/"),))

    async def _serve(self, exchange: Exchange, name: str = "") -> Reply:
        if self._site is None:
            module = await asyncio.to_thread(import_module, ".site", __name__)
            self._site = self._site or module.Site(*self._parts)
        return await self._site.serve(exchange, name)

    async def close(self) -> None:
        if self._site:
            await self._site.close()
