"""Names to addresses: the operator's mappings, then a cache, the system's resolver and a backup."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from ipaddress import ip_address
from time import monotonic

from msgspec import Struct

from ..config.settings import DnsSettings
from ..config.source import SpecError
from ..core.renewing import Lease, Renewing, Unavailable
from .addresses import as_address, canonical_host
from .hosts import HostPattern

_MAX_NAMES = 4_096
_STALE_S = 600  # for how long the last answer stands in when no resolver gives one
_BACKUP_TIMEOUT_S = 3


class Figures(Struct):
    """Counters since the start. Only `lookups` reach a resolver, and only they are timed."""

    requests: int = 0
    lookups: int = 0
    failures: int = 0
    backup_answers: int = 0
    total_ms: float = 0
    max_ms: float = 0


class Resolver:
    def __init__(self, settings: DnsSettings) -> None:
        self.figures = Figures()
        self.mapped: dict[str, list[str]] = {}
        self._settings = settings
        self._cache: dict[str, Renewing[list[str]]] = {}
        for name, given in settings.hosts.items():
            try:
                addresses = map(ip_address, [given] if isinstance(given, str) else given)
                self.mapped[canonical_host(name)] = [canonical_host(str(address)) for address in addresses]
            except ValueError:
                raise SpecError("Map a name to IP addresses, like db: 10.0.0.5.", "hosts", name) from None
        self._backups = [_name_server(text, index) for index, text in enumerate(settings.backup)]
        if self._backups and not find_spec("dns"):
            raise SpecError("A backup resolver needs dnspython. Install the extra `dns`.", "backup")

    async def resolve(self, host: str) -> list[str]:
        """In the order to try them. Raises `Unavailable`."""
        if as_address(host):
            return [host]
        if host in self.mapped:
            return self.mapped[host]
        self.figures.requests += 1
        self._cache[host] = entry = self._cache.pop(host, None) or Renewing(partial(self._look_up, host))
        if len(self._cache) > _MAX_NAMES:
            del self._cache[next(iter(self._cache))]
        return await entry.get()

    def answered(self, host: str, address: str | None) -> None:
        """Notes which address took a connection, to try it first. If none did, the host may have moved."""
        entry = self._cache.get(host)
        if address is not None:
            (self.mapped.get(host) or (entry and entry.value) or []).sort(key=address.__ne__)
        elif entry:
            entry.doubt()

    async def ask_system(self, host: str) -> list[str]:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return [str(entry[4][0]) for entry in found]

    async def _look_up(self, host: str) -> Lease[list[str]]:
        figures, started, fresh_s = self.figures, monotonic(), self._settings.cache_ms / 1000
        try:
            addresses = await self._ask(host)
        except OSError as error:
            figures.failures += 1
            raise Unavailable(f"{host} can't be resolved ({error.strerror or error})", passing=True) from None
        finally:
            took_ms = (monotonic() - started) * 1000
            figures.lookups += 1
            figures.total_ms = round(figures.total_ms + took_ms, 3)
            figures.max_ms = round(max(figures.max_ms, took_ms), 3)
        return Lease(list(dict.fromkeys(map(canonical_host, addresses))), fresh_s, fresh_s + _STALE_S)

    async def _ask(self, host: str) -> list[str]:
        system = asyncio.ensure_future(self.ask_system(host))
        system.add_done_callback(lambda _: system.cancelled() or system.exception())
        if self._backups:
            await asyncio.wait([system], timeout=self._settings.backup_after_ms / 1000)
            if (not system.done() or system.exception()) and (addresses := await self._ask_backup(host)):
                system.cancel()
                self.figures.backup_answers += 1
                return addresses
        return await system

    async def _ask_backup(self, host: str) -> list[str]:
        await asyncio.to_thread(import_module, "dns.asyncresolver")
        from dns.asyncresolver import Resolver as Backup
        from dns.exception import DNSException
        from dns.nameserver import Do53Nameserver

        backup = Backup(configure=False)
        backup.nameservers = [Do53Nameserver(*server) for server in self._backups]
        backup.timeout = _BACKUP_TIMEOUT_S / (len(self._backups) + 1)
        with suppress(DNSException):
            return list((await backup.resolve_name(f"{host}.", lifetime=_BACKUP_TIMEOUT_S)).addresses())
        return []


def _name_server(text: str, index: int) -> tuple[str, int]:
    with suppress(ValueError):
        hosts, port = HostPattern.parse(text)
        if not isinstance(hosts, str) and hosts.num_addresses == 1:
            return str(hosts[0]), port or 53
    raise SpecError("A name server is an IP address, like 10.0.0.2 or 10.0.0.2:5353.", "backup", index)
