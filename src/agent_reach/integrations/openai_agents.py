"""The OpenAI Agents SDK: `Agent(name="Clerk", tools=reach_tools("http://localhost:8080"))`."""

from typing import TYPE_CHECKING, Any, Unpack

from ..core.extras import from_extra
from ..core.ids import new_call_id
from .bridge import Bridge, Call, Options

with from_extra("openai-agents"):
    from agents import FunctionTool, Tool
    from agents.tool_context import ToolContext

if TYPE_CHECKING:
    from ..agent.reach import Source


def reach_tools(source: "Source", **options: Unpack[Options]) -> list[Tool]:
    """The tools as they are now. A `user` or `session_id` that is a function gets the `ToolContext`."""
    bridge = Bridge(source, **options)

    def tool(name: str, description: str, parameters: dict[str, Any], strict: bool) -> Tool:
        async def invoke(context: ToolContext[Any], arguments: str) -> str:
            return (
                await bridge.acall(Call(name, arguments, context.tool_call_id, _run_id(context), context))
            ).text

        return FunctionTool(name, description, parameters, invoke, strict_json_schema=strict)

    return [tool(**listed) for listed in bridge.tools()]


def _run_id(context: ToolContext[Any]) -> str:
    """The SDK gives a run no id, so one is kept on the only object that the whole run shares."""
    return str(vars(context.usage).setdefault("_agent_reach_run", new_call_id()))
