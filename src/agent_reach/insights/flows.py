"""Pairs of calls that agents make by rote, and the flow that would make each a single call."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from ..core.jsontext import encode
from ..core.paths import Path, spell
from ..registry.registry import Registry
from ..registry.tool import Tool
from .graph import Graph, Pair
from .snippets import as_yaml

_LEAST_TIMES = 5
_LEAST_SHARE = 0.5  # of the first tool's calls
_ALWAYS = 0.9


class FlowAdvice(Struct):
    source: str
    target: str
    count: int
    advice: str
    yaml: str


def flows(graph: Graph, registry: Registry) -> Iterator[FlowAdvice]:
    for (source, target), pair in sorted(graph.pairs.items(), key=lambda item: -item[1].at_once):
        first, second = registry.find(source), registry.find(target)
        # Where the place in the result varies, the model was choosing, and a flow can't do that for it.
        fed = {name: path for (path, name), count in pair.links.items() if count >= _ALWAYS * pair.feeds}
        # A write that follows only sometimes was the model's decision, and a flow would always make it.
        share = _LEAST_SHARE if second and second.effect == "read" else _ALWAYS
        is_habit = pair.at_once >= max(_LEAST_TIMES, share * graph.calls[source])
        if (
            not (first and second and fed and is_habit)
            or first is second
            or first.built_in
            or second.built_in
        ):
            continue
        flow = _flow(first, second, pair, fed)
        if registry.find(flow["name"]):
            continue
        advice = (
            f"After {pair.at_once} of {graph.calls[source]} calls of {source}, the next was {target}, with "
            f"{' and '.join(fed)} from its result. A flow would save the model a turn."
        )
        if second.effect != "read":
            advice += f" {target} is a write, and the flow makes it each time that {source} succeeds."
        if first.effect != "read" and first.spec.compensation is None:
            advice += f" Give {source} a `compensation`, so that it is undone if {target} fails."
        yield FlowAdvice(source, target, pair.at_once, advice, as_yaml({"flows": [flow]}))


def _flow(first: Tool, second: Tool, pair: Pair, fed: dict[str, Path]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    required: list[str] = []

    def take(tool: Tool, name: str, known_as: str) -> str:
        schema = tool.input_schema.get("properties", {}).get(name, {})
        fields.setdefault(known_as, {} if b'"$ref"' in encode(schema) else schema)  # its step checks the rest
        if name in tool.validator.outline.required and known_as not in required:
            required.append(known_as)
        return spell([known_as], "$.input")

    ones = {name: take(first, name, name) for name in _names(first, pair.source_names)}
    twos = {name: spell(path, "$.steps.first") for name, path in fed.items()}
    for name in _names(second, pair.target_names):
        if name not in fed:
            is_own = name in ones and pair.same_values[name] < _ALWAYS * pair.at_once
            twos[name] = take(second, name, f"second_{name}" if is_own else name)
    area = first.name.rpartition(".")[0]
    return {
        "name": f"{first.name}_then_{second.name.removeprefix(f'{area}.')}",
        "description": " Then: ".join(
            tool.spec.description or f"Call {tool.name}." for tool in (first, second)
        ),
        "input_schema": {"type": "object", "required": required, "properties": fields},
        "steps": [
            {"id": "first", "tool": first.name, "arguments": ones},
            {"id": "second", "tool": second.name, "arguments": twos},
        ],
    }


def _names(tool: Tool, seen: dict[str, int]) -> list[str]:
    """The arguments that agents have used, and those that they must."""
    outline = tool.validator.outline
    names = dict.fromkeys([*sorted(outline.required), *seen])
    return [name for name in names if name in outline.declared or not outline.closed]
