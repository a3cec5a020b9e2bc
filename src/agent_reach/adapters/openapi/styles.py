"""How a value is written in a path, a query, a header, a cookie or a form."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from ...core.jsontext import as_text, encode
from ..http import wire
from .loose import Json, is_true, text

Escape = Callable[[str], str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "pipes": "|", "tsv": "\t"}
# What would end the value, or change it, is still escaped.
keep_reserved: Escape = partial(quote, safe=":/?@!$'()*,[]")
escape_cookie: Escape = partial(quote, safe="!#$&'()*+/:<=>?@[]^`{|}")


class Style(NamedTuple):
    name: str  # also `json` and `text`, for a value that is described by `content`
    explode: bool = False
    delimiter: str = ","

    @classmethod
    def of(cls, declared: Json, default: str, *, is_swagger: bool) -> "Style":
        if is_swagger:
            format = text(declared.get("collectionFormat"))
            explode = format == "multi" or declared.get("type") != "array"
            return cls(default, explode and default == "form", _DELIMITERS.get(format, ","))
        name = text(declared.get("style")) or default
        explode = is_true(declared.get("explode", name in ("form", "cookie")))
        return cls(name, explode, _DELIMITERS.get(name, ","))

    def pairs(self, name: str, value: Any, escape: Escape) -> list[tuple[str, str]]:
        """Escaped names and values. An empty list or object has none."""
        if self.name == "json":
            return [(escape(name), escape(encode(value).decode()))]
        if value is None:
            return []
        if not isinstance(value, dict | list) or self.name == "text":
            return [(escape(name), escape(as_text(value)))]
        if self.name == "deepObject":
            members = value.items() if isinstance(value, dict) else enumerate(value)
            return [pair for key, item in members for pair in self.pairs(f"{name}[{key}]", item, escape)]
        if self.explode and isinstance(value, dict):
            return [pair for key, item in value.items() for pair in self._nested(key, item, escape)]
        if self.explode:
            return [(escape(name), escape(as_text(item))) for item in value if item is not None]
        return [(escape(name), self._joined(name, value, escape))] if value else []

    def _nested(self, name: str, value: Any, escape: Escape) -> list[tuple[str, str]]:
        return (Style("deepObject") if isinstance(value, dict) else self).pairs(name, value, escape)

    def single(self, name: str, value: Any, escape: Escape) -> str:
        """The value as one piece of text, for a path or a header."""
        if self.name == "matrix":
            return "".join(f";{key}={item}" for key, item in self.pairs(name, value, escape))
        prefix = "." * (self.name == "label")
        if self.name == "json":
            return escape(encode(value).decode())
        if not isinstance(value, dict | list) or self.name == "text":
            return prefix + escape(as_text(value))
        if self.explode and isinstance(value, dict):
            return prefix + (prefix or ",").join(
                f"{escape(k)}={escape(as_text(v))}" for k, v in value.items()
            )
        if self.explode and prefix:
            return "".join(prefix + escape(as_text(item)) for item in value)
        return prefix + self._joined(name, value, escape)

    def _joined(self, name: str, value: Json | list[Any], escape: Escape) -> str:
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        parts = [escape(as_text(item)) for item in items if item is not None]
        if self.delimiter == ",":
            return ",".join(parts)
        delimiter = escape(self.delimiter)
        if any(delimiter in part for part in parts):  # it would arrive as two items
            raise wire.Unsendable(
                f"The items of {name} are separated by {self.delimiter!r}, so none may hold it."
            )
        return delimiter.join(parts)
