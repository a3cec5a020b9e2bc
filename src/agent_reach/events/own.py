"""The gateway's own events. They hold names and ids, and never a call's arguments or result."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec import Struct

from ..adapters.base import Adapter
from ..core.clock import timestamp
from ..core.event_types import OWN
from ..core.response import CallFailed
from ..ledger.row import Row
from ..pipeline.stage import Services
from ..registry.registry import Registry
from ..resilience.instances import Instance
from ..store.database import StoreUnavailable
from ..work.item import Item, Outcome, done
from .event import Envelope, depth
from .outbox import Outbox

log = logging.getLogger("agent_reach")

TYPES = (
    "reach.registry.changed",
    *(f"reach.breaker.{change}" for change in ("opened", "closed")),
    *(f"reach.approval.{change}" for change in ("requested", "approved", "denied")),
)

Data = dict[str, Any]


class Intent(Struct):
    event: Envelope
    call_id: str
    step: tuple[float, str]  # of the call's timeline


class OwnEvents:
    def __init__(self, services: Services, outbox: Outbox, wrap: Callable[..., Envelope]) -> None:
        self._services, self._outbox, self._wrap = services, outbox, wrap
        self._registry: Registry | None = None
        self._intents = services.work.register("event-intent", Intent, self._publish_if_made)
        services.ledger.swap_approval = self._swap_approval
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

    async def _swap_approval(self, row: Row) -> bool:
        """The event is stored before the change, and published once the ledger shows that it was made."""
        change = {"held": "requested", "claimed": "approved"}.get(row.state, "denied")
        is_over, type = asyncio.Event(), f"{OWN}approval.{change}"
        try:
            with _logged(type):
                if event := await self._event(type, partial(_approval, row)):
                    intent = Intent(event, row.id, row.timeline()[-1])
                    await self._intents.run(event.event_id, intent, context=is_over)
            return await self._services.ledger.store.swap(row)
        finally:
            is_over.set()

    async def _publish_if_made(self, item: Item[Intent]) -> Outcome:
        if item.context:
            await item.context.wait()
        row = await self._services.ledger.store.get(item.state.call_id)
        if row and item.state.step in row.timeline():
            await self._outbox.publish(item.state.event)
        return done()

    def _tell(self, name: str, facts: Callable[[], Data | None]) -> None:
        type = OWN + name

        async def publish(hops: int) -> None:
            with _logged(type):
                if event := await self._event(type, facts, hops):
                    await self._outbox.publish(event)

        if self._outbox.may_be_wanted(type):
            self._services.work.spawn(publish(depth()))  # here, the event that has led to this is known

    async def _event(self, type: str, facts: Callable[[], Data | None], hops: int = 0) -> Envelope | None:
        """None if nobody subscribes, or there is nothing to tell."""
        if any(wants(type) for wants in (await self._outbox.audience()).values()) and (data := facts()):
            return self._wrap(type, data | {"node": self._services.cluster.id}, hops=hops)
        return None


@contextmanager
def _logged(type: str) -> Iterator[None]:
    try:
        yield
    except (StoreUnavailable, CallFailed) as error:
        log.warning("%s is not published: %s", type, error)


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
