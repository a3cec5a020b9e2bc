"""What search knows of a tool. A tool is indexed again only if this changes."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ..registry.tool import Tool
from ..schema.outline import referenced
from .terms import spaced

_MAX_SCHEMAS = 100
_MAX_VALUES = 200


class Document(NamedTuple):
    names: tuple[str, ...]  # the name, then the aliases
    description: str
    tags: tuple[str, ...]
    parameters: tuple[str, ...]
    explanations: tuple[str, ...]  # of the parameters
    values: tuple[str, ...]  # of their enums
    examples: tuple[str, ...]

    @property
    def summary(self) -> str:
        """For an embedding model, which reads only the start."""
        names = ", ".join(map(spaced, self.names))
        return " ".join([f"{names}: {self.description}", *self.tags, *self.explanations])


def document(tool: Tool) -> Document:
    spec = tool.spec
    parts = list(islice(_parts(tool.input_schema), _MAX_SCHEMAS))
    values = (value for _, part in parts if isinstance(part.get("enum"), list) for value in part["enum"])
    return Document(
        (tool.name, *spec.aliases),
        spec.description,
        (*spec.tags, *([spec.group] if spec.group else ())),
        tuple(name for name, _ in parts if name),
        tuple(text for _, part in parts[1:] if isinstance(text := part.get("description"), str)),
        tuple(value for value in islice(values, _MAX_VALUES) if isinstance(value, str)),
        tuple(spec.examples),
    )


def _parts(root: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each part of a schema, outermost first, with its field's name if it has one. A backend's schema
    may be malformed."""
    queue: list[tuple[str, Any]] = [("", root)]
    followed = set()
    for name, schema in queue:
        if not isinstance(schema, dict):
            continue
        yield name, schema
        if isinstance(fields := schema.get("properties"), dict):
            queue += fields.items()
        for key in ("items", "allOf", "anyOf", "oneOf"):
            if inner := schema.get(key):
                queue += [("", part) for part in (inner if isinstance(inner, list) else [inner])]
        if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
            followed.add(reference)
            queue.append(("", referenced(schema, root)))
