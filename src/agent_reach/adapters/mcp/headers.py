"""The stateless revision repeats parts of a request in HTTP headers, for proxies to route by."""

import base64
from collections.abc import Iterator
from typing import Any

from ...core.jsontext import as_text
from ...core.paths import value_at
from ...core.peer import Json
from ...net.message import is_header_name

# The parameter that the header Mcp-Name repeats.
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
NAMED_BY |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")

Mirrors = list[tuple[str, tuple[str, ...]]]  # a header, and the path of its argument


def mirrors(schema: Any, path: tuple[str, ...] = ()) -> Mirrors:
    """The arguments that an input schema marks with `x-mcp-header`."""
    found: Mirrors = []
    properties = schema.get("properties")
    for name, inner in properties.items() if isinstance(properties, dict) else ():
        if isinstance(inner, dict):
            header = inner.get("x-mcp-header")
            if isinstance(header, str) and is_header_name(header):
                found.append((f"mcp-param-{header.lower()}", (*path, name)))
            found += mirrors(inner, (*path, name))
    return found


def mirrored(marked: Mirrors, arguments: Any) -> Iterator[tuple[str, str | None]]:
    """Each header, with its text; None where it must be absent."""
    for header, path in marked:
        value = value_at(arguments, path)
        yield header, None if value is None or isinstance(value, dict | list) else as_text(value)


def routing(method: str, params: Json, marked: Mirrors) -> dict[str, str]:
    headers = {"mcp-method": method}
    if method in NAMED_BY:
        headers["mcp-name"] = wrap(params[NAMED_BY[method]])
    if marked:
        headers |= {k: wrap(v) for k, v in mirrored(marked, params.get("arguments")) if v is not None}
    return headers


def wrap(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def unwrap(value: bytes | None) -> str | None:
    """None for a header that is absent or malformed."""
    try:
        if value and value[:9] == b"=?base64?" and value[-2:] == b"?=":
            value = base64.b64decode(value[9:-2], validate=True)
        return None if value is None else value.decode()
    except ValueError:
        return None
