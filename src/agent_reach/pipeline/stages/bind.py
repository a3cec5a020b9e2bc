"""Fills the arguments that a caller left out from the session's earlier steps."""

from ...config.source import under
from ...core.handler import Handler
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...mapping.template import check_names
from ...registry.tool import Tool
from ..stage import Services, Stage


def stage(tool: Tool, services: Services) -> Stage | None:
    if not tool.spec.bind:
        return None
    with under("bind"):
        check_names(set(tool.spec.bind), tool.argument_names)
    sources, skip_own = tool.bindings, tool.effect != "read"

    def wrap(inner: Handler) -> Handler:
        async def bind(request: InvocationRequest) -> InvocationResponse:
            given = request.arguments or {}
            if type(given) is not dict or request.resumed:  # a call that has waited runs as it was saved
                return await inner(request)
            wanting = {name: source for name, source in sources.items() if given.get(name) in (None, "")}
            found = await services.sessions.recall(request, wanting, skip_own=skip_own)
            request.arguments = given | found
            response = await inner(request)
            if response.error and response.error.code == "invalid_arguments":
                for name in (name for name in wanting if name not in found):
                    response.warnings.append(
                        f"{name} comes from {tool.spec.bind[name]}, which this session lacks."
                    )
            return response

        return bind

    return Stage("bind", ", ".join(f"{name} from {source}" for name, source in tool.spec.bind.items()), wrap)
