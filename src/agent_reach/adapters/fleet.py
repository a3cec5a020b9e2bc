"""Keeps a backend's instances current: the leases of those that register, and health probes of all."""

import asyncio
import logging
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Protocol
from urllib.parse import quote

from msgspec import Meta, convert, json

from ..cluster.board import CutOff
from ..cluster.cluster import RETURNED, Cluster
from ..config.settings import Positive, Section, Text
from ..config.source import SpecError
from ..net.message import URL_SYNTAX, HttpRequest
from ..resilience.instances import Instance

log = logging.getLogger("agent_reach")

_MAX_LEASES = 1000


class HealthCheck(Section, kw_only=True):
    path: Text
    """The path that is probed, with no credential."""
    interval_ms: Positive = 30_000
    """How often each instance is probed."""
    timeout_ms: Positive = 2_000
    """How long a probe may take."""

    def request(self) -> HttpRequest:
        path, _, query = quote(self.path, URL_SYNTAX).partition("?")
        return HttpRequest("GET", f"/{path.lstrip('/')}", [query] if query else [])


class Registration(Section, kw_only=True):
    url: Annotated[str, Meta(min_length=1, max_length=2000)]
    weight: Annotated[int, Meta(ge=1, le=10_000)] = 1


class NotAllowed(Exception):
    """The backend doesn't allow this address."""


class Members(Protocol):
    """The adapter's side."""

    name: str
    cluster: Cluster
    instances: list[Instance] | None

    def open_instance(self, id: str, registration: Registration) -> Instance:
        """Raises `SpecError` or `NotAllowed`."""

    def close_instance(self, instance: Instance) -> None:
        """Calls in flight to it still finish."""

    async def probe(self, instance: Instance, check: HealthCheck) -> bool: ...


class _Lease(NamedTuple):
    registration: Registration
    instance: Instance
    timer: asyncio.TimerHandle


class Fleet:
    def __init__(self, backend: Members, lease_ms: int, check: HealthCheck | None) -> None:
        self.lease_ms = lease_ms
        self._backend = backend
        self._check = check
        self._leases: dict[str, _Lease] = {}
        self._probing: asyncio.Task[None] | None = None
        self._cluster = backend.cluster
        self._key, self._topic = ("instances", backend.name), f"instance of {backend.name}"

    async def start(self) -> None:
        if self._cluster.is_shared:
            self._cluster.on(self._topic, self._hear)
            self._cluster.on(RETURNED, self._restore)
            with suppress(CutOff):
                await self._catch_up()
        if self._check and not self._probing:
            self._probing = asyncio.create_task(self._keep_probing(self._check))

    async def register(self, id: str, registration: Registration | None) -> None:
        """On every process; None removes it. Raises `SpecError` or `NotAllowed`."""
        if registration:
            self._renew(id, registration)
        else:
            self._leave(id)
        if self._cluster.is_shared:
            with suppress(CutOff):
                await self._post(id, registration)
                await self._cluster.announce(self._topic, [id, registration])

    async def _post(self, id: str, registration: Registration | None) -> None:
        """For the processes that start later. It holds no time, since their clocks may disagree."""
        entry = json.encode(registration) if registration else None
        await self._cluster.board.write(self._key, {id: entry}, self.lease_ms)

    def _hear(self, message: list[Any]) -> None:
        id, registration = message
        if registration:
            self._adopt(id, convert(registration, Registration))
        else:
            self._leave(id)

    async def _catch_up(self) -> set[str]:
        [entries] = await self._cluster.board.read(self._key)
        for id, entry in entries.items():
            if id not in self._leases:
                self._adopt(id, json.decode(entry, type=Registration))
        return set(entries)

    async def _restore(self, _: None) -> None:
        """The board may have come back empty."""
        posted = await self._catch_up()
        for id, lease in list(self._leases.items()):
            if id not in posted:
                await self._post(id, lease.registration)

    def _lapse(self, id: str) -> None:
        # Its renewals may have gone to another process, which could not pass them on.
        if self._cluster.board.was_cut_off(within_s=self.lease_ms / 1000):
            self._renew(id, self._leases[id].registration)
            return
        self._leave(id)
        if self._cluster.is_shared:
            self._cluster.soon(self._post(id, None))

    def _renew(self, id: str, registration: Registration) -> None:
        """Registers an instance, or extends its lease. At the same URL it keeps its breaker and health."""
        lease = self._leases.get(id)
        if lease and lease.registration.url == registration.url:
            lease.timer.cancel()
            instance = lease.instance
            instance.full_weight = registration.weight
        elif not lease and len(self._leases) >= _MAX_LEASES:
            raise SpecError(
                f"A backend takes {_MAX_LEASES} instances at most. Remove some, or let them lapse."
            )
        else:
            instance = self._backend.open_instance(id, registration)
            self._leave(id)
            self._backend.instances = [*(self._backend.instances or ()), instance]
        timer = asyncio.get_running_loop().call_later(self.lease_ms / 1000, self._lapse, id)
        self._leases[id] = _Lease(registration, instance, timer)

    def _leave(self, id: str) -> None:
        if lease := self._leases.pop(id, None):
            lease.timer.cancel()
            self._backend.instances = [i for i in self._backend.instances or () if i is not lease.instance]
            self._backend.close_instance(lease.instance)

    def take_over(self, earlier: "Fleet") -> None:
        """When a reload replaces a backend, its instances needn't wait for their next heartbeat."""
        for id, lease in earlier._leases.items():
            self._adopt(id, lease.registration)

    def _adopt(self, id: str, registration: Registration) -> None:
        try:
            self._renew(id, registration)
        except (NotAllowed, SpecError) as error:
            log.warning("The instance %s is dropped: %s", id, error)

    async def _keep_probing(self, check: HealthCheck) -> None:
        while True:
            await asyncio.gather(
                *(self._probe(instance, check) for instance in self._backend.instances or ())
            )
            await asyncio.sleep(check.interval_ms / 1000)

    async def _probe(self, instance: Instance, check: HealthCheck) -> None:
        healthy, now = await self._backend.probe(instance, check), asyncio.get_running_loop().time()
        before = instance.state(now)
        instance.probed(healthy)
        if (after := instance.state(now)) != before:
            log.warning("The instance %s of %s is now %s", instance.id, self._backend.name, after)

    async def close(self) -> None:
        self._cluster.off(self._topic, self._hear)
        self._cluster.off(RETURNED, self._restore)
        for id in list(self._leases):
            self._leave(id)
        if self._probing:
            self._probing.cancel()
            await asyncio.wait([self._probing])
            self._probing = None
