"""`call_tool` is only another way to write a call.

The gateway unwraps it before any stage, so the call has the path of the tool that it names, and no second one
around that: no timeout, retry, ledger row or result budget of its own.
"""

from ..config.tool import ToolSpec
from ..core import jsontext, verdicts
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..core.wrapped import CALL_TOOL, fields_of

SPEC = ToolSpec(
    name=CALL_TOOL,
    description="Run a tool that search_tools found. It does whatever that tool does, which may be a change "
    "that can't be undone.",
    effect="write",
    input_schema={
        "type": "object",
        "required": ["name"],
        "properties": {
            "name": {"type": "string", "description": "The tool's exact name."},
            "arguments": {
                "type": "object",
                "additionalProperties": True,
                "description": "The tool's arguments, as its input_schema describes them.",
            },
        },
    },
)

_FIELDS = frozenset({"name", "arguments", "repeat_of"})


def unwrap(request: InvocationRequest) -> InvocationResponse | None:
    """Turns the request into the call that it holds, or gives the refusal."""
    fields = fields_of(request.arguments)
    name = fields.get("name")
    if type(name) is not str or name == SPEC.name:
        return _invalid("`name` must be the name of the tool to run.")
    if stray := fields.keys() - _FIELDS:  # dropping one, such as `dry_run`, could change what the call does
        return _invalid(f"{jsontext.excerpt(min(stray))} belongs inside `arguments`.")
    request.tool, request.arguments = name, {} if fields.get("arguments") is None else fields["arguments"]
    if fields.get("repeat_of") not in (None, ""):
        request.repeat_of = jsontext.as_text(fields["repeat_of"])[:255]
    return None


async def handler(request: InvocationRequest) -> InvocationResponse:
    """Reached only from a config that makes it a target."""
    return verdicts.refused("no_route", "call_tool can't stand in for a tool. Name that tool in the config.")


def _invalid(problem: str) -> InvocationResponse:
    advice = 'Nothing was called. Write {"name": "the_tool", "arguments": {...}}.'
    return verdicts.refused("invalid_arguments", f"{problem} {advice}")
