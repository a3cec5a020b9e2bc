"""What all of a gateway's connections share: the resolver, the dialler and the proxy."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import TypeVar

from ..core.renewing import Unavailable
from .message import describe
from .proxy import Proxy
from .resolver import Resolver

T = TypeVar("T")


class Network:
    """It checks nothing, so only a `Guard` uses it."""

    def __init__(self, resolver: Resolver, proxy: Proxy | None) -> None:
        self.resolver = resolver
        self.proxy = proxy

    async def dial(self, address: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        connection = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        try:
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, (address, port))
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError) and error.errno:  # the loop's own words leave the reason out
                error.strerror = os.strerror(error.errno)
            raise
        return connection

    async def connect(
        self, host: str, addresses: list[str], port: int, until: float, proxy: Proxy | None = None
    ) -> socket.socket:
        open = partial(self._tunnel, proxy, until=until) if proxy else self.dial
        return await first_to_open(
            self.resolver, host, [(a, partial(open, a, port)) for a in addresses], until
        )

    async def _tunnel(self, proxy: Proxy, target: str, port: int, until: float) -> socket.socket:
        _, host, proxy_port = proxy.origin
        try:
            connection = await self.connect(host, [*await self.resolver.resolve(host)], proxy_port, until)
        except (OSError, Unavailable) as error:
            raise OSError(f"the proxy {proxy.origin} can't be reached ({describe(error)})") from None
        try:
            await proxy.tunnel(connection, target, port)
        except BaseException:
            connection.close()
            raise
        return connection


async def first_to_open(
    resolver: Resolver, host: str, ways: Sequence[tuple[str, Callable[[], Awaitable[T]]]], until: float
) -> T:
    """Tries each address's way in turn. One that stays silent gets half of the time that is left."""
    failure = OSError("it has no address")
    for number, (address, way) in enumerate(ways, 1):
        try:
            async with asyncio.timeout((until - monotonic()) / (1 if number == len(ways) else 2)):
                connection = await way()
        except OSError as error:
            failure = error
            continue
        resolver.answered(host, address)
        return connection
    resolver.answered(host, None)
    raise failure
