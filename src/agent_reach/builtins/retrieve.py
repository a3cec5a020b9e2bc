"""`retrieve_result_data`: the rest of a result that was cut to fit a model's budget."""

import asyncio
import re
from typing import Any

from ..config.source import SpecError
from ..config.tool import ToolSpec
from ..core import verdicts
from ..core.handler import Handler
from ..core.patterns import TooCostly
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..mapping.selector import MISSING, Selector
from ..results.preview import BYTES_PER_TOKEN, Preview, head, window
from ..results.store import ResultStore

SPEC = ToolSpec(
    name="retrieve_result_data",
    description="Read more of a result that had `truncated: true`: page through it, or select a part.",
    effect="read",
    timeout_ms=30_000,
    input_schema={
        "type": "object",
        "required": ["handle"],
        "properties": {
            "handle": {"type": "string", "description": "The `handle` of the truncated result."},
            "path": {
                "type": "string",
                "maxLength": 500,
                "description": "A JSONPath such as $.items, $.items[*].id or $.items[?@.price < 10].",
            },
            "offset": {
                "type": "integer",
                "minimum": 0,
                "maximum": 2**31,
                "description": "The first item, field or character to return.",
            },
            "limit": {"type": "integer", "minimum": 1, "description": "The most to return."},
        },
    },
)

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_PATTERN_ARGUMENT = re.compile(r",\s*\)")  # of `match` or `search`, once its quoted text is gone
_ENVELOPE_BYTES = 120


def handler(results: ResultStore) -> Handler:
    async def retrieve(request: InvocationRequest) -> InvocationResponse:
        arguments = request.arguments
        stored = await results.open(request, arguments["handle"])
        if stored is None:
            message = "No stored result of yours has this handle; it may have expired. Read the data again."
            return verdicts.refused("not_found", message)
        path = arguments.get("path") or "$"
        try:
            selected = await asyncio.to_thread(_selector(path).select_in_time, stored.value)
        except SpecError as error:
            return verdicts.refused("invalid_arguments", f"path: {error}")
        except TooCostly as error:
            return verdicts.refused("invalid_arguments", f"path: {error}. Use a simpler one.")
        if selected is MISSING:
            message = (
                f"The result has nothing at {path}. Start from $, which is the `result` that you were shown."
            )
            return verdicts.refused("invalid_arguments", message)
        budget = (request.max_tokens or stored.max_tokens) * BYTES_PER_TOKEN - _ENVELOPE_BYTES - len(path)
        offset, limit = int(arguments.get("offset", 0)), int(arguments.get("limit", budget))
        return verdicts.applied(_page(selected, path, offset, min(limit, max(budget, 1)), budget))

    return retrieve


def _selector(path: str) -> Selector:
    """A model wrote this path, so the forms whose cost can outgrow the data are refused."""
    syntax = _PATTERN_ARGUMENT.sub(")", _QUOTED.sub("", path))
    if "," in syntax or syntax.count("..") > 1 or syntax.count("$") > 1:
        raise SpecError(
            "Use at most one `..` and one `$`, and no comma in brackets. Make several simple calls instead."
        )
    return Selector(path)


def _page(value: Any, path: str, offset: int, limit: int, budget: int) -> dict[str, Any]:
    if not isinstance(value, list | dict | str):
        return {"path": path, "data": value}
    wanted = window(value, offset, limit)
    shown, cut = head(wanted, budget), {}
    if wanted and not shown:
        preview = Preview(window(wanted, 0, 1), budget, path)
        if isinstance(value, list):
            preview = Preview(wanted[0], budget, f"{path}[{offset}]")
            preview.value = [preview.value]
        shown, cut = preview.value, {"omitted": preview.omitted}
    end = offset + max(len(shown), 1)
    next_offset = end if end < len(value) else None
    return {
        "path": path,
        "offset": offset,
        "total": len(value),
        "next_offset": next_offset,
        "data": shown,
        **cut,
    }
