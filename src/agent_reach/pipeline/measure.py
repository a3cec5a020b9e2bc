"""Keeps the figures by which a canary is compared with its stable version."""

from time import monotonic

from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..registry.tool import Tool
from .stage import Services, Stage


def stage(tool: Tool, services: Services) -> Stage | None:
    if not tool.canaries and not tool.spec.canary:
        return None
    track = services.tracks[tool.revision]

    def wrap(inner: Handler) -> Handler:
        async def measure(request: InvocationRequest) -> InvocationResponse:
            response = await inner(request)
            if not response.replayed and not (response.error and response.error.layer == "policy"):
                now = monotonic()
                track.add(now, response.status == "succeeded", (now - request.started) * 1000)
            return response

        return measure

    return Stage("measure", "success and latency, beside the other versions", wrap)
