"""Adds to the roll-ups the figures by which a canary is compared with its stable version."""

from time import monotonic

from ...core.handler import Handler
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...registry.tool import Tool
from ..stage import Services, Stage


def stage(tool: Tool, services: Services) -> Stage | None:
    if not tool.canaries and not tool.spec.canary:
        return None
    journal, contender = services.recorder.journal, tool.contender

    def wrap(inner: Handler) -> Handler:
        async def measure(request: InvocationRequest) -> InvocationResponse:
            response = await inner(request)
            error = response.error
            if (
                not response.replayed
                and response.status != "pending"
                and not (error and error.layer == "policy")
            ):
                journal.noted.add_version(contender, response.status, (monotonic() - request.started) * 1000)
            return response

        return measure

    return Stage("measure", "success and latency, beside the other versions", wrap)
