"""`background`: answers as soon as a call is safely queued. Its run passes the whole path again."""

import asyncio
from time import monotonic

from ...adapters.mcp.protocol import MISSING_CAPABILITY, NEEDS_TASKS, TASKS
from ...config.tool import Background
from ...core.handler import Handler
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse, failure
from ...ledger import answers, jobs
from ...ledger.row import Row
from ...registry.tool import Tool
from ...store.database import StoreUnavailable
from ..enrolment import JOB, Attendant, Job
from ..entry import Entry
from ..stage import Services, Stage


def _becomes_job(request: InvocationRequest) -> bool:
    return request.background is not False and request.entry.row.state == "claimed"


def waiting_stage(tool: Tool, services: Services) -> Stage | None:
    settings = tool.spec.background
    if not isinstance(settings, Background) or not (settings.after_ms or settings.needs_tasks):
        return None
    after_s, attendants, ledger = settings.after_ms / 1000, services.enrolment.attendants, services.ledger

    async def wait(request: InvocationRequest, call_id: str, attendant: Attendant | None) -> Row | None:
        """The time starts again when the client has answered a question."""
        while True:
            since = attendant.last_input if attendant else request.started
            left_s = min(since + after_s, request.deadline) - monotonic()
            row = await ledger.wait(
                call_id, lambda row: not jobs.is_job(answers.current(row)), min(left_s, after_s)
            )
            if row is None or left_s <= 0 or ledger.changes.closed or not jobs.is_job(answers.current(row)):
                return row

    def wrap(inner: Handler) -> Handler:
        async def waiting(request: InvocationRequest) -> InvocationResponse:
            if request.resumed or request.background is False:
                return await inner(request)
            if settings.needs_tasks and request.peer and not request.peer.takes_tasks:
                message = (
                    f"{tool.name_for(request)} runs only as a task. Use a client with the extension {TASKS}."
                )
                return failure(
                    "invalid_request", message, details={"rpc_code": MISSING_CAPABILITY, "body": NEEDS_TASKS}
                )
            own_id, attendant = request.call_id, Attendant(request.peer) if request.peer else None
            if attendant and after_s:
                attendants[own_id] = attendant
            try:
                response = await inner(request)
                if (
                    after_s
                    and jobs.is_job(response)
                    and (row := await wait(request, response.call_id, attendant))
                ):
                    replayed, response = response.replayed, answers.current(row)
                    response.replayed = replayed
            except StoreUnavailable:
                pass  # the pending answer is still true
            finally:
                attendants.pop(own_id, None)
            return response

        return waiting

    return Stage("wait", f"up to {settings.after_ms} ms for the job, and then answers pending", wrap)


def enrolling_stage(tool: Tool, services: Services) -> Stage | None:
    if not tool.spec.background:
        return None
    enrolment = services.enrolment

    def wrap(inner: Handler) -> Handler:
        async def enrol(request: InvocationRequest) -> InvocationResponse:
            if _becomes_job(request):
                job = Job.of(request, services.ledger.clock() + enrolment.settings.queue_ms / 1000)
                job.fields["background"] = True
                if request.approved:  # a person's decision is not refused for want of room
                    await enrolment.add(request, JOB, job, tool.name)
                elif refusal := await enrolment.queue(request, JOB, job, tool.name):
                    return refusal
            return await inner(request)

        return enrol

    return Stage("enrol", "the job is on disk before its caller hears of it", wrap)


def stage(tool: Tool, services: Services) -> Stage | None:
    if not tool.spec.background:
        return None

    async def stoppable(request: InvocationRequest, inner: Handler) -> InvocationResponse:
        try:
            async with asyncio.timeout(None) as limit:
                request.entry.stop = lambda: limit.reschedule(0)
                return await inner(request)
        except TimeoutError:
            return jobs.cancelled("its caller")
        finally:
            request.entry.stop = None

    def wrap(inner: Handler) -> Handler:
        async def background(request: InvocationRequest) -> InvocationResponse:
            entry: Entry = request.entry
            assert entry.row is not None
            if _becomes_job(request):
                entry.queues = True
                return jobs.pending(entry.row, "queued")
            return await (stoppable(request, inner) if tool.effect == "read" else inner(request))

        return background

    return Stage("background", "answers pending; the rest runs as a job", wrap)
