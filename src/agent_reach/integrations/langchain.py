"""LangChain and LangGraph: `create_agent(model, tools=reach_tools("http://localhost:8080"))`."""

from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from ..core.extras import from_extra
from .bridge import Bridge, Call, Options, Outcome

with from_extra("langchain"):
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool
    from pydantic import PrivateAttr

if TYPE_CHECKING:
    from ..agent.reach import Source


def reach_tools(source: "Source", **options: Unpack[Options]) -> list[BaseTool]:
    """The tools as they are now. A `user` or `session_id` that is a function gets the run's config."""
    bridge, tools = Bridge(source, **options), []
    for listed in bridge.tools():
        tool = _ReachTool(
            name=listed["name"], description=listed["description"], args_schema=listed["parameters"]
        )
        tool._bridge = bridge
        tools.append(tool)
    return list(tools)


class _ReachTool(BaseTool):
    _bridge: Bridge = PrivateAttr()

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As keywords, arguments such as `config` would collide with LangChain's own."""
        return (tool_input, tool_call_id), {}

    def _run(self, arguments: Any, id: str | None) -> ToolMessage | str:
        return self._message(self._bridge.call(self._call(arguments, id)), id)

    async def _arun(self, arguments: Any, id: str | None) -> ToolMessage | str:
        return self._message(await self._bridge.acall(self._call(arguments, id)), id)

    def _call(self, arguments: Any, id: str | None) -> Call:
        config = ensure_config()
        # It holds the task's id, which LangGraph derives from the checkpoint, so a resumed step has the same.
        step = config["metadata"].get("langgraph_checkpoint_ns")
        thread = config["configurable"].get("thread_id")
        return Call(self.name, arguments, id, step, config, str(thread) if thread else None)

    def _message(self, outcome: Outcome, id: str | None) -> ToolMessage | str:
        if id is None:
            return outcome.text
        answer = msgspec.to_builtins(outcome.answer)  # plain, for any checkpointer
        answer.pop("original", None)
        status = "success" if outcome.answer.ok else "error"
        return ToolMessage(outcome.text, tool_call_id=id, name=self.name, status=status, artifact=answer)
