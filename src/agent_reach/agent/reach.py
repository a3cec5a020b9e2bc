"""A gateway, embedded or remote, as one object that any thread and any event loop can use."""

import asyncio
import os
from typing import TYPE_CHECKING, Any

from ..client import AsyncClient, Client
from ..core.waiting import background_loop, in_background, in_thread, result_of, running_loop

if TYPE_CHECKING:
    from ..gateway import Gateway
    from ..local import Functions, LocalToolRegistry

    Source = Gateway | LocalToolRegistry | Client | AsyncClient | str | os.PathLike[str] | Functions


class Reach:
    """`source` is a gateway, a registry or a client; or a URL, a config file, a folder or functions."""

    def __init__(self, source: "Source") -> None:
        self.gateway: Gateway | None = None
        self._client: Client | None = None
        self._registry: LocalToolRegistry | None = None
        self._home = running_loop()  # an embedded gateway's connections belong to its loop
        if isinstance(source, str) and "://" in source:
            self._client = Client(source)
        elif isinstance(source, Client | AsyncClient):
            self._client = source if isinstance(source, Client) else source.blocking()
        else:
            self._embed(source)

    def _embed(self, source: Any) -> None:
        from ..gateway import Gateway
        from ..intent.parser import IntentParser
        from ..local import LocalToolRegistry

        source = LocalToolRegistry(source) if isinstance(source, str | os.PathLike | list | tuple) else source
        if isinstance(source, LocalToolRegistry):
            self._registry, source = source, source.gateway
        if not isinstance(source, Gateway):
            raise TypeError(
                f"A {type(source).__name__} has no tools to give. Pass a LocalToolRegistry, a Gateway, a "
                "Client, a gateway's URL, the path of a config or a list of functions."
            )
        self.gateway, self._parser = source, IntentParser(source)

    async def use(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method that clients and gateways both have."""
        if self._client:
            client = self._client
            return await asyncio.wrap_future(
                in_thread(lambda: getattr(client, method)(*arguments, **options))
            )
        work = getattr(self._parser if method == "parse" else self.gateway, method)(*arguments, **options)
        if self._registry:
            return await self._registry.arun(work)
        self._home = self._home or asyncio.get_running_loop()
        if self._home is asyncio.get_running_loop():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._home))

    def use_blocking(self, method: str, *arguments: Any, **options: Any) -> Any:
        if self._client:
            return getattr(self._client, method)(*arguments, **options)
        if method == "tools" and self._would_block_itself():  # a listing touches no connection
            return result_of(in_background(getattr(self.gateway, method)(*arguments, **options)))
        self.check_blocking()
        return result_of(in_background(self.use(method, *arguments, **options)))

    def check_blocking(self) -> None:
        if self._would_block_itself() or running_loop() is background_loop():
            raise RuntimeError(
                "This would block the event loop that has to run the tools. Await the async form, such as "
                "`achat`, or use a LocalToolRegistry in place of the Gateway."
            )

    def _would_block_itself(self) -> bool:
        embedded = not self._client and not self._registry
        return embedded and running_loop() is not None and self._home in (None, running_loop())
