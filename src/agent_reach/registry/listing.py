"""Tools as a caller sees them."""

from typing import Any

from .tool import Tool


def describe(tool: Tool) -> dict[str, Any]:
    spec = tool.spec
    optional = {
        "aliases": spec.aliases,
        "examples": spec.examples,
        "tags": spec.tags,
        "group": spec.group,
        "owner": spec.owner,
        "version": spec.version,
        "output_schema": spec.output_schema,
    }
    return {
        "name": tool.name,
        "description": spec.description,
        "input_schema": tool.exported_schema,
        "effect": tool.effect,
        **{key: value for key, value in optional.items() if value},
    }
