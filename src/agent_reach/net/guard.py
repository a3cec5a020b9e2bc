"""The one way out: resolve a host, check each address, and dial that very address."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from ipaddress import ip_address
from time import monotonic

from ..core.renewing import Unavailable
from .addresses import Origin, as_address, authority, canonical_host, kind_of, origin_of
from .hosts import HostPattern
from .message import EgressDenied, TransportFailure
from .network import Network
from .proxy import Proxy
from .resolver import Resolver
from .tls import Pem, Tls

_LOOPBACK = [HostPattern.parse(text) for text in ("localhost", "127.0.0.0/8", "::1")]


class Guard:
    """Where one backend may connect: to its own hosts, and to `allowed`; with neither, to loopback.

    `setting` is the key that widens that, for the operator who reads a refusal.
    """

    def __init__(self, network: Network, allowed: Sequence[HostPattern], tls: Tls, setting: str) -> None:
        self._network = network
        self._allowed = allowed
        self._tls = tls
        self._setting = setting
        self._own: dict[Origin, bool] = {}  # and whether the operator vouches for it

    def declare(self, url: str, *, vouched: bool = True) -> None:
        """Adds one of the backend's own URLs. If only a stranger's word names it, it must be public."""
        self.declare_origin(origin_of(url), vouched=vouched)

    def declare_origin(self, origin: Origin, *, vouched: bool = True) -> None:
        self._own[origin] = vouched or self._own.get(origin, False)

    def sibling(self) -> "Guard":
        """A guard with the same settings for hosts that don't serve calls, such as a token issuer."""
        return Guard(self._network, self._allowed, self._tls, self._setting)

    def refusal(self, url: str, *, any_port: bool = True) -> str | None:
        """Why the backend may not use this URL, or None if it may. It does no I/O: the addresses behind
        a name are checked whenever it is dialled. Without `any_port`, the backend's own hosts count only
        on their configured ports, and on 443."""
        try:
            _, host, port = origin_of(url)
        except ValueError:
            return "it is not a plain HTTP URL"
        return self._host_refusal(host, port, any_port=any_port or port == 443)

    async def connect(
        self, host: str, port: int, timeout_s: float, address: str | None = None
    ) -> socket.socket:
        """A connection to the host, or to `address` in its place. Raises `TransportFailure`, never sent."""
        until = monotonic() + timeout_s
        addresses, proxy = await self.route(host, port, timeout_s, address)
        try:
            return await self._network.connect(canonical_host(host), addresses, port, until, proxy)
        except (OSError, Unavailable) as error:
            raise TransportFailure(error, sent=False) from None

    async def route(
        self, host: str, port: int, timeout_s: float, address: str | None = None
    ) -> tuple[list[str], Proxy | None]:
        """The addresses to try, and the proxy to go through. Raises `TransportFailure`, never sent."""
        host, proxy, resolver = canonical_host(host), self._network.proxy, self.resolver
        if refusal := self._host_refusal(host, port, any_port=True):
            raise EgressDenied(refusal)
        target = canonical_host(address) if address else host
        if proxy and not (proxy.carries(host, port) and proxy.carries(target, port)):
            proxy = None
        if proxy and proxy.resolves_names and not as_address(target) and target not in resolver.mapped:
            return [host], proxy
        try:
            return await self._permitted(host, target, port, timeout_s), proxy
        except (OSError, Unavailable) as error:
            if proxy and not proxy.resolves_names and isinstance(error, Unavailable) and error.passing:
                hint = "If only the proxy can resolve it, set egress.proxy.resolves_names"
                raise TransportFailure(f"{error}. {hint}", sent=False) from None
            raise TransportFailure(error, sent=False) from None

    async def _permitted(self, host: str, target: str, port: int, timeout_s: float) -> list[str]:
        async with asyncio.timeout(timeout_s):
            found = await self._network.resolver.resolve(target)
        refusals = {each: self._address_refusal(host, each, port) for each in found}
        permitted = [each for each, refusal in refusals.items() if not refusal]
        if not permitted:
            raise EgressDenied(refusals[found[0]] or "")
        return permitted

    async def tls(self, *, anonymous: bool = False) -> ssl.SSLContext:
        """Raises `TransportFailure`, never sent."""
        try:
            return await (self._tls.anonymous if anonymous else self._tls).context()
        except Unavailable as error:
            raise TransportFailure(str(error).removesuffix("."), sent=False) from None

    async def pem(self) -> Pem:
        """`tls`, for a library with TLS of its own. Raises `TransportFailure`, never sent."""
        return await asyncio.to_thread(self._tls.pem, await self.tls())

    @property
    def resolver(self) -> Resolver:
        return self._network.resolver

    @property
    def _patterns(self) -> Sequence[HostPattern]:
        return self._allowed if self._allowed or self._own else _LOOPBACK

    def _host_refusal(self, host: str, port: int, *, any_port: bool) -> str | None:
        is_own = any(own.host == host and (any_port or own.port == port) for own in self._own)
        if not is_own and not any(pattern.matches(host, port) for pattern in self._patterns):
            return (
                f"{authority(host, port)} is not among its hosts. An operator can add it to {self._setting}"
            )
        return self._address_refusal(host, host, port) if as_address(host) else None

    def _address_refusal(self, host: str, text: str, port: int) -> str | None:
        address = ip_address(text)
        kind, covering = kind_of(address), [p for p in self._patterns if p.covers(address, port)]
        if kind == "private":
            # A wildcard takes in names that strangers control, and they can point one anywhere.
            permitted = bool(covering) or self._is_vouched(host, port)
        else:
            permitted = kind == "public" or any(pattern.is_sensitive for pattern in covering)
        if permitted:
            return None
        subject = text if host == text else f"{host} resolves to {text}, which"
        return (
            f"{subject} is a {kind} address. If that is meant, an operator can add {text} to {self._setting}"
        )

    def _is_vouched(self, host: str, port: int) -> bool:
        return (
            host in self._network.resolver.mapped
            or any(vouched and own.host == host for own, vouched in self._own.items())
            or any(pattern.matches(host, port) and not pattern.is_wildcard for pattern in self._patterns)
        )
