"""Keeps a backend's instances current: the leases of those that register, and health probes of all."""

import asyncio
import logging
from typing import Annotated, NamedTuple, Protocol

from msgspec import Meta

from ..config.settings import Positive, Section, Text
from ..config.source import SpecError
from ..resilience.instances import Instance

log = logging.getLogger("agent_reach")

_MAX_LEASES = 1000


class HealthCheck(Section, kw_only=True):
    path: Text
    interval_ms: Positive = 30_000
    timeout_ms: Positive = 2_000


class Registration(Section, kw_only=True):
    url: Annotated[str, Meta(min_length=1, max_length=2000)]
    weight: Annotated[int, Meta(ge=1, le=10_000)] = 1


class NotAllowed(Exception):
    """The backend doesn't allow this address."""


class Members(Protocol):
    """The adapter's side."""

    name: str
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

    def start(self) -> None:
        if self._check and not self._probing:
            self._probing = asyncio.create_task(self._keep_probing(self._check))

    def renew(self, id: str, registration: Registration) -> None:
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
            self.leave(id)
            self._backend.instances = [*(self._backend.instances or ()), instance]
        timer = asyncio.get_running_loop().call_later(self.lease_ms / 1000, self.leave, id)
        self._leases[id] = _Lease(registration, instance, timer)

    def leave(self, id: str) -> None:
        if lease := self._leases.pop(id, None):
            lease.timer.cancel()
            self._backend.instances = [i for i in self._backend.instances or () if i is not lease.instance]
            self._backend.close_instance(lease.instance)

    def take_over(self, earlier: "Fleet") -> None:
        """When a reload replaces a backend, its instances needn't wait for their next heartbeat."""
        for id, lease in earlier._leases.items():
            try:
                self.renew(id, lease.registration)
            except NotAllowed as error:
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
        for id in list(self._leases):
            self.leave(id)
        if self._probing:
            self._probing.cancel()
            await asyncio.wait([self._probing])
            self._probing = None
