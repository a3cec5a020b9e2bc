"""Hands a call that will outlive its request to the work queue. The package `jobs` takes it from there."""

from functools import partial
from time import monotonic
from typing import Any

from msgspec import Struct

from ..config.settings import JobSettings
from ..core.acceptance import Acceptance
from ..core.caller import wildcards
from ..core.peer import Json, Peer
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..work.queue import WorkQueue
from .backlog import Backlog

# The kinds of work. An item's id is its call's.
JOB, DEFERRED, POLL, WEBHOOK, FLOW = "job", "deferred", "poll", "job-webhook", "flow"


class Job(Struct, kw_only=True):
    """What a later run needs, beside the call's row in the ledger."""

    fields: dict[str, Any]  # of its request
    expires: float  # if it has not been sent by then
    capabilities: Json = {}
    takes_tasks: bool = False

    @classmethod
    def of(cls, request: InvocationRequest, expires: float) -> "Job":
        fields = {name: getattr(request, name) for name in ("step", "background", "hops")}
        job = cls(fields=fields, expires=expires)
        if request.peer:
            job.capabilities, job.takes_tasks = request.peer.capabilities, request.peer.takes_tasks
        return job


class Poll(Struct, kw_only=True):
    accepted: Any  # the backend's first reply
    acceptance: Acceptance
    trace: dict[str, Any]
    gives_up: float
    refusals: int = 0  # in a row
    cancel_sent: bool = False


class Notice(Struct):
    call_id: str
    told: str = ""  # the last status that the webhook took


class Attendant:
    """An MCP client that is still waiting in its request, and so can be asked there."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.last_input = monotonic()  # infinite while it is being asked


class Enrolment:
    def __init__(self, work: WorkQueue, settings: JobSettings) -> None:
        self.settings = settings
        self.attendants: dict[str, Attendant] = {}  # by call
        self._work = work
        self._backlogs = {kind: Backlog(settings.max_waiting) for kind in (JOB, DEFERRED)}
        self._webhooks = [
            (name, wildcards(hook.tools).fullmatch, wildcards(hook.callers).fullmatch)
            for name, hook in settings.webhooks.items()
        ]

    async def queue(
        self, request: InvocationRequest, kind: str, job: Job, lane: str, after_s: float = 0
    ) -> InvocationResponse | None:
        """`add`, for a call that has not been sent and so can still be refused."""
        add = partial(self.add, request, kind, job, lane, after_s)
        return await self._backlogs[kind].admit(self._work.kinds[kind], lane, add)

    async def add(
        self, request: InvocationRequest, kind: str, state: Job | Poll, lane: str, after_s: float = 0
    ) -> None:
        """With an item for each webhook that will hear of the end. Raises `StoreUnavailable`."""
        id, kinds = request.call_id, self._work.kinds
        items = [kinds[kind].new(id, state, lane=lane, status=lane, after_s=after_s)]
        items += [
            kinds[WEBHOOK].new(f"{id} {name}", Notice(id), lane=name)
            for name, tools, callers in self._webhooks
            if tools(request.tool) and callers(request.caller.name)
        ]
        await self._work.add_all(items)
