"""Reads a document's values, any of which may have the wrong type."""

from typing import Any

from ...core.jsontext import as_text

Json = dict[str, Any]


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def listing(value: Any) -> list[Any]:
    """A lone value counts as a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: Any) -> str:
    return "" if value is None or isinstance(value, dict | list) else as_text(value).strip()


def texts(value: Any) -> list[str]:
    return list(dict.fromkeys(filter(None, map(text, listing(value)))))


def is_true(value: Any) -> bool:
    return value is True or value == "true"
