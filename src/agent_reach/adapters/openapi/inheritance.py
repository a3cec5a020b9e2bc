"""`allOf` and `discriminator`, which documents use to mean inheritance.

Read to the letter, they often refuse everything: a base with `additionalProperties: false` forbids its
subtype's fields, and a base that lists its subtypes contains itself. So the parts become one schema.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import Any

from ..described.origins import Unimportable
from .document import Document, is_reference
from .loose import Json, listing, mapping, text, texts

UNIONS = ("oneOf", "anyOf")

_ANNOTATIONS = {
    *("title", "description", "summary", "default", "example", "examples", "deprecated", "externalDocs"),
    *("nullable", "readOnly", "writeOnly", "xml", "$comment", "$id", "$schema", "$anchor", "$defs"),
}


def is_annotation(key: str) -> bool:
    return key in _ANNOTATIONS or key.startswith("x-")


def reference_of(raw: Json) -> str | None:
    reference = raw.get("$ref") or raw.get("$dynamicRef")
    return reference if isinstance(reference, str) else None


class Inheritance:
    def __init__(self, document: Document) -> None:
        self._document = document

    def alias(self, raw: Json) -> tuple[str, Json] | None:
        """If the schema only annotates a reference: that reference, and the annotations."""
        parts = [*map(mapping, listing(raw.get("allOf"))), raw]
        references = [reference for part in parts if (reference := reference_of(part))]
        if len(references) != 1 or any("allOf" in part for part in parts[:-1]):
            return None
        own = {k: v for part in parts for k, v in self._own(part).items()}
        if own.get("type") == "object" or isinstance(own.get("required"), bool):
            own = {k: v for k, v in own.items() if (k, v) not in (("type", "object"), ("required", True))}
        return (references[0], own) if all(map(is_annotation, own)) else None

    def _own(self, raw: Json) -> Json:
        """What a schema says itself, apart from the schemas that it includes."""
        ignored = reference_of(raw) and not self._document.applies_siblings
        return {
            key: value
            for key, value in raw.items()
            if key not in ("$ref", "$dynamicRef", "allOf") and (not ignored or is_annotation(key))
        }

    def parts(self, raw: Json, seen: dict[int, Json] | None = None) -> list[Json]:
        """The schema and all that it includes, bases first."""
        seen = {} if seen is None else seen
        if id(raw) in seen:
            return []
        seen[id(raw)] = raw
        included = listing(raw.get("allOf"))
        if reference := reference_of(raw):
            included = [self._document.target(reference), *included]
        return [
            *(part for base in included if isinstance(base, dict) for part in self.parts(base, seen)),
            raw,
        ]

    def merged(self, raw: Json) -> Json:
        """One schema with the fields of all the parts. Constraints that can't merge stay in `allOf`."""
        if "allOf" not in raw and not reference_of(raw):
            return raw
        parts = self.parts(raw)
        merged: Json = {}
        unmerged = []
        for part in parts:
            own = self._own(part)
            if part is not raw:
                # A subtype is not the union of its base's subtypes.
                members = (self.member(m) for union in UNIONS for m in listing(own.get(union)))
                if any(member is other for member in members for other in parts):
                    own = {key: value for key, value in own.items() if key not in UNIONS}
                if own.keys().isdisjoint(UNIONS):
                    own.pop("discriminator", None)
            if own.get("additionalProperties") is False and merged.get("additionalProperties"):
                del own["additionalProperties"]
            for key, value in own.items():
                if key == "properties":
                    merged[key] = _both(merged.get(key, {}), mapping(value))
                elif key == "required":
                    merged[key] = merged.get(key, []) + (texts(value) if isinstance(value, list) else [])
                elif key not in merged or is_annotation(key) or key in ("additionalProperties", "format"):
                    merged[key] = value
                elif key == "items":
                    merged[key] = {"allOf": [merged[key], value]}
                elif value != merged[key]:
                    unmerged.append({key: value})
        return merged | {"allOf": unmerged} if unmerged else merged

    def member(self, raw: Any) -> Any:
        """The schema that a member of a union names."""
        reference = reference_of(mapping(raw))
        return self._document.target(reference) if reference else raw

    def tags(self, discriminator: Any) -> dict[str, list[str]]:
        """For each reference in a discriminator's mapping, the values that choose it."""
        found = defaultdict(list)
        for tag, target in mapping(mapping(discriminator).get("mapping")).items():
            reference = text(target) if is_reference(text(target)) else self._named(text(target))
            with suppress(Unimportable):
                self._document.target(reference)
                found[reference].append(tag)
        return found

    def subtypes(self, base: Json) -> list[str]:
        return self._subtypes.get(id(base), [])

    @cached_property
    def _subtypes(self) -> dict[int, list[str]]:
        found = defaultdict(list)
        for name, raw in self._document.component("schemas", "definitions").items():
            with suppress(Unimportable):
                parts = self.parts(mapping(raw))
                own = self._document.follow(raw) if "allOf" not in mapping(raw) else raw
                for part in parts:
                    if part is not own and part is not raw and "discriminator" in part:
                        found[id(part)].append(self._named(name))
        return found

    def _named(self, name: str) -> str:
        home = (
            "definitions" if name in mapping(self._document.root.get("definitions")) else "components/schemas"
        )
        return f"#/{home}/{name.replace('~', '~0').replace('/', '~1')}"


def _both(earlier: Json, later: Json) -> Json:
    return earlier | {
        name: {"allOf": [earlier[name], schema]} if earlier.get(name, schema) != schema else schema
        for name, schema in later.items()
    }
