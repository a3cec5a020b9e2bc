"""Each provider's form of a tool list and of results."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.calls import bad_request
from .results import Result

Json = dict[str, Any]

_CHAT_DESCRIPTION_LENGTH = 1024


class Declaration(NamedTuple):
    name: str
    description: str
    schema: Any


class Provider(NamedTuple):
    tools: Callable[[list[Declaration]], list[Json]]
    results: Callable[[list[Result]], list[Json]]
    image_kinds: tuple[str, ...]  # what a tool's result may hold
    max_tools: int | None = None


def _function(tool: Declaration) -> Json:
    # Strict mode would close every object and require every field, and Responses turns it on unless told.
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": False}


def _chat_tools(tools: list[Declaration]) -> list[Json]:
    def clipped(tool: Declaration) -> Declaration:
        if len(tool.description) <= _CHAT_DESCRIPTION_LENGTH:
            return tool
        return tool._replace(description=tool.description[: _CHAT_DESCRIPTION_LENGTH - 1] + "…")

    return [{"type": "function", "function": _function(clipped(tool))} for tool in tools]


def _chat_results(results: list[Result]) -> list[Json]:
    return [{"role": "tool", "tool_call_id": r.call.id, "content": r.text} for r in results]


def _responses_tools(tools: list[Declaration]) -> list[Json]:
    return [{"type": "function", **_function(tool)} for tool in tools]


def _responses_results(results: list[Result]) -> list[Json]:
    def item(r: Result) -> Json:
        images = [
            {"type": "input_image", "image_url": f"data:{kind};base64,{data}"} for kind, data in r.images
        ]
        output = [{"type": "input_text", "text": r.text}, *images] if images else r.text
        caller = {"caller": r.call.caller} if r.call.caller else {}
        return {"type": "function_call_output", "call_id": r.call.id, "output": output, **caller}

    return [item(r) for r in results]


def _anthropic_tools(tools: list[Declaration]) -> list[Json]:
    return [{"name": t.name, "description": t.description, "input_schema": t.schema} for t in tools]


def _anthropic_results(results: list[Result]) -> list[Json]:
    def block(r: Result) -> Json:
        sources = [{"type": "base64", "media_type": kind, "data": data} for kind, data in r.images]
        images = [{"type": "image", "source": source} for source in sources]
        content = [{"type": "text", "text": r.text}, *images] if images else r.text
        return {"type": "tool_result", "tool_use_id": r.call.id, "content": content, "is_error": r.is_error}

    return [{"role": "user", "content": [block(r) for r in results]}]


def _gemini_tools(tools: list[Declaration]) -> list[Json]:
    declared = [
        {"name": t.name, "description": t.description, "parametersJsonSchema": t.schema} for t in tools
    ]
    return [{"functionDeclarations": declared}]


def _gemini_results(results: list[Result]) -> list[Json]:
    def part(r: Result) -> Json:
        # As text: in structured data Gemini would round long integers, and take a `$ref` key for a link.
        response: Json = {"name": r.call.name, "response": {"error" if r.is_error else "output": r.text}}
        if r.call.id is not None:
            response["id"] = r.call.id
        if r.images:
            response["parts"] = [{"inlineData": {"mimeType": kind, "data": data}} for kind, data in r.images]
        return {"functionResponse": response}

    return [{"role": "user", "parts": [part(r) for r in results]}]


PROVIDERS = {
    "openai": Provider(_chat_tools, _chat_results, (), max_tools=128),
    "openai-responses": Provider(_responses_tools, _responses_results, ("png", "jpeg", "gif", "webp")),
    "anthropic": Provider(_anthropic_tools, _anthropic_results, ("png", "jpeg", "gif", "webp")),
    "gemini": Provider(_gemini_tools, _gemini_results, ("png", "jpeg", "webp"), max_tools=512),
}


def provider(format: str) -> Provider:
    if format not in PROVIDERS:
        raise bad_request(f"There is no format {format[:50]!r}. Use one of {', '.join(PROVIDERS)}.")
    return PROVIDERS[format]
