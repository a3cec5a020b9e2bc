"""`search_tools`, which also answers every other interface's search."""

from typing import Any

from ..config.tool import ToolSpec
from ..core import jsontext, verdicts
from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..registry.listing import describe, each
from ..registry.tool import Tool
from ..search.finder import Finder

SPEC = ToolSpec(
    name="search_tools",
    description="Find the tools for a task. Many more tools exist than are listed, so search before you say "
    "that something can't be done. Results are only the nearest ones: read them, and if none fits, search "
    "with other words. Run one with call_tool.",
    effect="read",
    timeout_ms=60_000,
    input_schema={
        "type": "object",
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "One task in plain words, such as 'refund an order'."},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100, "description": "Default: 5."},
        },
    },
)

_BRIEF_CHARACTERS = 400
_BRIEF_SCHEMA_BYTES = 1_500


def handler(finder: Finder) -> Handler:
    async def search_tools(request: InvocationRequest) -> InvocationResponse:
        query, limit = request.arguments["query"], int(request.arguments.get("limit", 5))
        hits, warnings = await finder.search(query, request.caller, limit)
        if request.for_model:
            tools = await each(hits, lambda hit: _brief(hit.tool))
        else:
            tools = await each(hits, lambda hit: jsontext.copied(describe(hit.tool)))
            for entry, hit in zip(tools, hits, strict=True):
                entry |= {"score": hit.score, "exact": hit.exact}
        response = verdicts.applied({"tools": tools})
        response.warnings = warnings
        return response

    return search_tools


def _brief(tool: Tool) -> dict[str, Any]:
    """A small schema comes along, which spares the model a turn."""
    text, schema = tool.spec.description, tool.listed.for_mcp
    entry: dict[str, Any] = {"name": tool.wire_name, "description": text, "effect": tool.effect}
    if len(text) > _BRIEF_CHARACTERS or len(schema) > _BRIEF_SCHEMA_BYTES:
        entry["description"] = text[:_BRIEF_CHARACTERS] + "…" * (len(text) > _BRIEF_CHARACTERS)
        return entry | {"before_calling": "Get its arguments from describe_tool."}
    return entry | {"input_schema": jsontext.copied(schema)}
