"""Holds a caller to its scopes, its list of tools and its token's user."""

from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse, failure
from ..registry.tool import Tool
from .stage import Services, Stage


def stage(tool: Tool, services: Services) -> Stage:
    def wrap(inner: Handler) -> Handler:
        async def authorise(request: InvocationRequest) -> InvocationResponse:
            caller = request.caller
            if reason := tool.refusal(caller):
                name = tool.name_for(request)
                message = f"The caller {caller.name!r} may not use {name}: {reason}. Do not retry."
                wanted = caller.obtainable(tool.name, tool.spec.scopes) and tool.spec.scopes
                return failure("forbidden", message, details={"scopes": wanted} if wanted else None)
            if caller.from_token:
                if request.user and not caller.acts_for(request.user):
                    return failure("forbidden", "The token says who the user is. Leave `user` out.")
                request.user = caller.user
            return await inner(request)

        return authorise

    scopes = ", ".join(tool.spec.scopes)
    return Stage("authorise", f"needs {scopes}" if scopes else "needs no scope", wrap)
