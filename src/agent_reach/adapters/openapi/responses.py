"""The fields that an operation's responses mark as sensitive. Nothing else of their schemas is imported."""

from contextlib import suppress
from typing import Any

from ...config.tool import is_sensitive
from ..described.origins import Unimportable
from .document import Document
from .loose import Json, listing, mapping

Use = tuple[str, str]  # a reference, and the name of the field that holds it


class ResponseMarks:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._found: dict[Use, tuple[set[str], set[Use]]] = {}

    def of(self, operation: Json) -> list[str]:
        """In the form of a tool's `sensitive`."""
        if not self._document.may_mark:
            return []
        schemas = []
        for written in mapping(operation.get("responses")).values():
            with suppress(Unimportable):  # a request can be made without knowing its reply
                response = self._document.follow(written)
                media = map(self._document.follow, mapping(response.get("content")).values())
                schemas += [each.get("schema") for each in (response, *media)]
        marks, pending = self._scan(schemas, "")
        seen = set(pending)
        while pending:
            if (use := pending.pop()) not in self._found:
                self._found[use] = self._scan([self._document.target(use[0])], use[1])
            more, uses = self._found[use]
            marks |= more
            pending |= uses - seen
            seen |= uses
        return sorted(marks)

    def _scan(self, schemas: list[Any], name: str) -> tuple[set[str], set[Use]]:
        """The marks that these schemas hold themselves, and the references that they use."""
        marks, uses = set(), set()
        pending = [(schema, "", name) for schema in schemas]
        for written, parent, name in pending:
            schema = whole = mapping(written)
            if isinstance(reference := schema.get("$ref"), str):
                with suppress(Unimportable):
                    whole = self._document.follow(schema)
                    uses.add((reference, name))
            if name and is_sensitive(whole):
                marks.add(f"{parent}.{name}" if parent else name)
            pending += [(part, name, field) for field, part in mapping(schema.get("properties")).items()]
            pending += [
                (part, parent, name)
                for key in ("allOf", "anyOf", "oneOf", "prefixItems")
                for part in listing(schema.get(key))
            ]
            if "items" in schema:
                pending.append((schema["items"], parent, name))
            if others := mapping(schema.get("additionalProperties")):
                # A map's keys are unknown, so they can't stand as a parent.
                pending.append((others, parent, name) if is_sensitive(others) else (others, "", ""))
        return marks, uses
