"""Goes on looking for the outcome of a call that is unknown, or open at another call or backend."""

from contextlib import suppress

from ..core.caller import Caller
from ..core.response import InvocationResponse
from ..ledger.row import NEVER, Row
from ..store.database import StoreUnavailable
from .lookups import Reconciler
from .stage import Services

_MAX_LOOKUP_PAUSE_S = 3600
_MAX_PENDING_PAUSE_S = 30


async def look_up(services: Services, row: Row) -> None:
    """Starts the call's lookups, and sets the time of the next."""
    ledger = services.ledger
    if row.state == "linked":
        if (await ledger.follow(row)).state == "linked":
            await ledger.store.swap(ledger.steps.amend(row, due=ledger.clock() + 60))
        return
    tool = services.registry().find(row.tool)
    caller, now = await services.callers.restore(row.caller, row.user, row.caller_grant), ledger.clock()
    longest = _MAX_LOOKUP_PAUSE_S if row.state == "unknown" else _MAX_PENDING_PAUSE_S
    pause = min(max(now - row.updated, 1), longest)
    due = NEVER if tool and not (tool.spec.reconcile or tool.adapter.follows) else now + pause
    if not await ledger.store.swap(ledger.steps.amend(row, due=due)):
        return
    services.keeper.watch(_follow(services, row))
    if tool and tool.spec.reconcile and caller and row.state == "unknown":
        services.keeper.watch(_reconcile(services, Reconciler(tool, services), row, caller))


async def _follow(services: Services, row: Row) -> None:
    with suppress(StoreUnavailable):
        await services.ledger.follow(row)


async def _reconcile(services: Services, reconciler: Reconciler, row: Row, caller: Caller) -> None:
    if found := await reconciler.look_up(row, caller):
        with suppress(StoreUnavailable):
            await settle(services, row, found, "a lookup found its effect")


async def settle(services: Services, row: Row, answer: InvocationResponse, why: str) -> Row | None:
    if tool := services.registry().find(row.tool):
        await services.cache.clear(tool.areas)
    return await services.ledger.settle(row, answer, why)
