"""The gateway's own events. They hold names and ids, and never a call's arguments or result."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from ..adapters.base import Adapter
from ..core.clock import timestamp
from ..core.event_types import OWN
from ..core.response import CallFailed
from ..ledger.row import Row
from ..pipeline.stage import Services
from ..registry.registry import Registry
from ..resilience.instances import Instance
from ..store.database import StoreUnavailable
from .event import Envelope
from .outbox import Outbox

log = logging.getLogger("agent_reach")

TYPES = (
    "reach.registry.changed",
    *(f"reach.breaker.{change}" for change in ("opened", "closed")),
    *(f"reach.approval.{change}" for change in ("requested", "approved", "denied")),
)

Data = dict[str, Any]


class OwnEvents:
    def __init__(self, services: Services, outbox: Outbox, wrap: Callable[[str, Data], Envelope]) -> None:
        self._services, self._outbox, self._wrap = services, outbox, wrap
        self._registry: Registry | None = None
        services.ledger.listeners.append(self._call_changed)
        services.on_trip.append(self._breaker_opened)

    def tools_changed(self) -> None:
        before, self._registry = self._registry, self._services.registry()
        if before and not self._services.cluster.worker:  # all of a node's workers see the same change
            self._tell("registry.changed", partial(_difference, before, self._registry))

    def _breaker_opened(self, backend: Adapter, instance: Instance) -> None:
        def facts() -> Data:
            return {"backend": backend.name, "instance": backend.secrets.scrub_text(instance.id)}

        instance.breaker.on_close = partial(self._tell, "breaker.closed", facts)
        self._tell("breaker.opened", facts)

    def _call_changed(self, before: Row, after: Row) -> None:
        if (before.state == "held") != (after.state == "held"):
            change = {"held": "requested", "claimed": "approved"}.get(after.state, "denied")
            self._tell(f"approval.{change}", partial(_approval, after))

    def _tell(self, name: str, facts: Callable[[], Data | None]) -> None:
        if self._outbox.may_be_wanted(type := OWN + name):
            try:
                # Wrapped here, where the event that has led to this one is known.
                self._services.work.spawn(self._publish(self._wrap(type, {}), facts))
            except CallFailed as refusal:
                log.warning("%s is not published: %s", type, refusal)

    async def _publish(self, event: Envelope, facts: Callable[[], Data | None]) -> None:
        try:
            wanted = any(wants(event.type) for wants in (await self._outbox.audience()).values())
            if wanted and (data := facts()):
                event.data = self._wrap(event.type, data | {"node": self._services.cluster.id}).data
                await self._outbox.publish(event)
        except (StoreUnavailable, CallFailed) as error:
            log.warning("%s is not published: %s", event.type, error)


def _approval(row: Row) -> Data:
    facts = {"call_id": row.id, "tool": row.tool, "caller": row.caller, "user": row.user}
    return facts | {"expires_at": timestamp(row.due)} if row.state == "held" else facts


def _difference(before: Registry, after: Registry) -> Data | None:
    old, new = ({tool.versioned_name: tool for tool in each.every_version} for each in (before, after))
    changed = [
        name
        for name, tool in new.items()
        if (was := old.get(name))
        and was is not tool
        and (was.spec, was.revision) != (tool.spec, tool.revision)
    ]
    difference = {"added": new.keys() - old.keys(), "removed": old.keys() - new.keys(), "changed": changed}
    return {key: sorted(names) for key, names in difference.items()} if any(difference.values()) else None
