"""Pydantic AI: `Agent(model, toolsets=[reach_toolset("http://localhost:8080")])`."""

from typing import TYPE_CHECKING, Any, Unpack

from ..core.extras import from_extra
from .bridge import Bridge, Call, Options

with from_extra("pydantic-ai"):
    from pydantic_ai import RunContext, ToolDefinition
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolReturn
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
    from pydantic_core import SchemaValidator, core_schema

if TYPE_CHECKING:
    from ..agent.reach import Source

_ANY_ARGUMENTS = SchemaValidator(core_schema.any_schema())  # the gateway validates, and repairs


def reach_toolset(source: "Source", **options: Unpack[Options]) -> AbstractToolset[Any]:
    """Lists the tools at each step. A `user` or `session_id` that is a function gets the `RunContext`."""
    return _ReachToolset(Bridge(source, **options))


class _ReachToolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = {}
        for listed in await self._bridge.atools():
            name, schema = listed["name"], listed["parameters"]
            definition = ToolDefinition(
                name=name, description=listed["description"], parameters_json_schema=schema, strict=False
            )
            tools[name] = ToolsetTool(
                toolset=self, tool_def=definition, max_retries=3, args_validator=_ANY_ARGUMENTS
            )
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        # A resumed run has a new id, but the response that made the call keeps the id of its own.
        response = next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
        step = f"{response.run_id}/{response.timestamp.timestamp()}" if response else None
        text, answer = await self._bridge.acall(
            Call(name, tool_args, ctx.tool_call_id, step, ctx, ctx.conversation_id)
        )
        if answer.status == "failed":
            raise ToolFailed(text)  # `ModelRetry` would add "try again", even where the text forbids it
        return ToolReturn(text, metadata={"status": answer.status, "call_id": answer.call_id})
