"""The forms in which one tool's schema is listed. Each is made on first use, and kept as JSON text."""

from collections.abc import Callable, Mapping
from functools import cached_property

from msgspec import Raw

from ..core.jsontext import encode
from .portable import portable
from .root import Json

_NOT_AT_THE_TOP = frozenset({"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"})


class ListedSchemas:
    def __init__(
        self, schema: Json, output: Json | None, shown: Callable[[], Mapping[str, str]], budget: int
    ) -> None:
        self._schema = schema
        self._output = output
        self._shown = shown
        self._budget = budget

    @cached_property
    def for_providers(self) -> Raw:
        return Raw(portable(self._schema, self._budget, self._shown()))

    @cached_property
    def for_mcp(self) -> Raw:
        """As declared where that is safe: an MCP client hands the schema to some provider as it is."""
        plain_top = "properties" in self._schema and _NOT_AT_THE_TOP.isdisjoint(self._schema)
        return self.for_programs if plain_top and not self._shown() else self.for_providers

    @cached_property
    def for_programs(self) -> Raw:
        """As declared if it fits, and always under the original names."""
        if len(text := encode(self._schema)) <= self._budget:
            return Raw(text)
        return Raw(portable(self._schema, self._budget, {})) if self._shown() else self.for_providers

    @cached_property
    def output(self) -> Raw | None:
        if not self._output:
            return None
        text = encode(self._output)
        return Raw(
            text if len(text) <= self._budget else portable(self._output, self._budget, {}, arguments=False)
        )
