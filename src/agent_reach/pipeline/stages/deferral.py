"""`deferred_sync`: the fallback that saves a write which was never sent, until its backend is back."""

from ...config.source import SpecError
from ...config.tool import DEFERRED_SYNC, Substitute
from ...core.handler import Handler
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...ledger import answers, jobs
from ...registry.tool import Tool
from ...store.database import StoreUnavailable
from ..enrolment import DEFERRED, Job
from ..entry import Entry
from ..handover import is_outage
from ..stage import Services, Stage

FIRST_TRY_S = 0.5


def check(tool: Tool, index: int) -> None:
    entry = tool.spec.fallback[index]
    written = Substitute(tool=entry) if isinstance(entry, str) else entry
    if written.tool != DEFERRED_SYNC:
        if written.expires_ms:
            raise SpecError(f"`expires_ms` is for {DEFERRED_SYNC} alone. Remove it.", "expires_ms")
    elif tool.effect == "read":
        raise SpecError(
            f"{DEFERRED_SYNC} is for writes, and this tool is a read. Remove it, or set `effect`."
        )
    elif index != len(tool.spec.fallback) - 1:
        raise SpecError(f"Nothing after {DEFERRED_SYNC} would be tried. Make it the last fallback.")
    elif written.arguments is not None:
        raise SpecError("A deferred call keeps its arguments. Remove these.", "arguments")


async def defer(
    services: Services, tool: Tool, request: InvocationRequest, outage: InvocationResponse
) -> InvocationResponse:
    entry: Entry = request.entry
    assert entry.row is not None and outage.error is not None
    own_ms = getattr(tool.spec.fallback[-1], "expires_ms", None)
    expires = services.ledger.clock() + (own_ms or services.enrolment.settings.defer_ms) / 1000
    job = Job.of(request, expires)
    try:
        if refusal := await services.enrolment.queue(request, DEFERRED, job, tool.adapter.name, FIRST_TRY_S):
            return refusal
    except StoreUnavailable as error:
        return answers.store_unavailable(error)
    entry.queues = True
    return jobs.deferred(entry.row, outage.error.code, expires)


def stage(tool: Tool, services: Services) -> Stage | None:
    if not tool.outlives_request:
        return None

    def wrap(inner: Handler) -> Handler:
        async def keep_queued(request: InvocationRequest) -> InvocationResponse:
            entry: Entry = request.entry
            before, response = entry.row, await inner(request)
            if before and before.state == "queued" and response.error:
                unstored = response.error.code == "store_unavailable" and entry.row is before
                if unstored or (entry.delivers and is_outage(response)):
                    entry.queues, entry.retry_after_ms = True, response.error.retry_after_ms
                    return answers.current(before)
            return response

        return keep_queued

    return Stage("keep_queued", "a saved call that still can't be sent waits on", wrap)
