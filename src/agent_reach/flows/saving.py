"""Stores a run between its steps. A large result is set aside once, so that no later step writes it again."""

import asyncio
from typing import Any

from msgspec.structs import replace

from ..core.jsontext import encode
from ..work.item import Item, never_run
from ..work.queue import WorkQueue
from .run import Run

_LARGE_BYTES = 4096
_KEPT_S = 365 * 86_400  # for a process that takes the run over, however long after a crash


class Saving:
    def __init__(self, work: WorkQueue) -> None:
        self._work = work
        self._results = work.register("flow-result", list[Any], never_run)

    async def save(self, item: Item[Run]) -> None:
        run, large = item.state, []
        for step in run.steps:
            if step.data is not None and step.aside is None:
                step.aside = f"{run.id} {item.row.epoch} {step.id}" if _is_large(step.data) else ""
                large += [self._results.new(step.aside, [step.data], keep_s=_KEPT_S)] if step.aside else []
        if large:
            await self._work.add_all(large)
        item.state = replace(run, steps=[replace(s, data=None) if s.aside else s for s in run.steps])
        try:
            await item.save(run.state)
        finally:
            item.state = run

    async def restore(self, run: Run) -> None:
        for step in run.steps:
            if step.aside and step.data is None and (kept := await self._results.get(step.aside)):
                [step.data] = kept.state

    async def save_whole(self, item: Item[Run]) -> None:
        """For a run that has come to rest, and that others will read."""
        ids = [step.aside for step in item.state.steps if step.aside]
        for step in item.state.steps:
            step.aside = None
        await item.save(item.state.state)
        await asyncio.gather(*map(self._results.remove, ids))


def _is_large(data: Any) -> bool:
    return len(encode(data)) > _LARGE_BYTES
