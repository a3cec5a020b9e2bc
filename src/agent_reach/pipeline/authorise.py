"""Holds a caller to its scopes and its list of tools."""

from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse, failure
from ..registry.tool import Tool
from .stage import Services, Stage


def stage(tool: Tool, services: Services) -> Stage:
    def wrap(inner: Handler) -> Handler:
        async def authorise(request: InvocationRequest) -> InvocationResponse:
            if reason := tool.refusal(request.caller):
                caller, name = request.caller.name, tool.name_for(request)
                message = f"The caller {caller!r} may not use {name}: {reason}. Do not retry."
                return failure("forbidden", message)
            return await inner(request)

        return authorise

    scopes = ", ".join(tool.spec.scopes)
    return Stage("authorise", f"needs {scopes}" if scopes else "needs no scope", wrap)
