"""A gateway, embedded or remote, as one object that any thread and any event loop can use."""

import asyncio
import os
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar

from ..client import AsyncClient, Client
from ..models.model import in_thread

if TYPE_CHECKING:
    from ..gateway import Gateway
    from ..local import Functions, LocalToolRegistry

    Source = Gateway | LocalToolRegistry | Client | AsyncClient | str | os.PathLike[str] | Functions

T = TypeVar("T")


class Reach:
    """`source` is a gateway, a registry or a client; or a URL, a config file, a folder or functions."""

    def __init__(self, source: "Source") -> None:
        self.gateway: Gateway | None = None
        self._client: Client | None = None
        self._registry: LocalToolRegistry | None = None
        self._home = _running_loop()  # an embedded gateway's connections belong to its loop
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
            return wait(start(getattr(self.gateway, method)(*arguments, **options)))
        self.check_blocking()
        return wait(start(self.use(method, *arguments, **options)))

    def check_blocking(self) -> None:
        if self._would_block_itself() or _running_loop() is _background():
            raise RuntimeError(
                "This would block the event loop that has to run the tools. Await the async form, such as "
                "`achat`, or use a LocalToolRegistry in place of the Gateway."
            )

    def _would_block_itself(self) -> bool:
        embedded = not self._client and not self._registry
        return embedded and _running_loop() is not None and self._home in (None, _running_loop())


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs a coroutine for blocking code, whether or not that code's thread has a loop."""
    return asyncio.run_coroutine_threadsafe(work, _background())


def wait(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # as on Ctrl-C


@cache
def _background() -> asyncio.AbstractEventLoop:
    """One for all turns, since an async model client keeps its connections from one to the next."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="agent-reach", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.cache_clear)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
