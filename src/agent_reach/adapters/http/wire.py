"""Values as parts of a request. A caller's text stays text: it can't change the route or add a header."""

import re
from typing import Any
from urllib.parse import quote

from ...config.source import SpecError
from ...core.jsontext import as_text
from ...core.request import HOPS_HEADER
from ...net.message import has_control_character, is_header_name

MAX_URL_LENGTH = 60_000

_is_unreserved = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch
SECRET_HEADERS = {"authorization", "proxy-authorization", "x-api-key", "api-key", "x-auth-token"}
FRAMING_HEADERS = {"connection", "content-length", "host", "te", "transfer-encoding", "upgrade"}


class Unsendable(ValueError):
    """The arguments passed the schema, but have no safe form in this request."""


def escape(text: str) -> str:
    return text if (text.isalnum() and text.isascii()) or _is_unreserved(text) else quote(text, safe="")


def path_value(name: str, value: Any) -> str:
    if value is None or value == "" or isinstance(value, dict | list):
        raise Unsendable(f"{name} is part of the URL path, so it is required and must be text or a number.")
    return escape(as_text(value))


def checked_path(path: str) -> str:
    if "/." in path and not {".", ".."}.isdisjoint(path.split("/")):
        raise Unsendable("A path value must not be '.' or '..'.")
    return path


def pairs(name: str, value: Any) -> list[str]:
    """`name=value` for a query or a form: a list repeats the name, and an object uses `name[key]`."""
    kind = type(value)
    if kind is str or kind is int:
        return [f"{escape(name)}={escape(value) if kind is str else value}"]
    if kind is list:
        indexed = ((f"{name}[{i}]" if isinstance(v, dict | list) else name, v) for i, v in enumerate(value))
        return [pair for key, item in indexed for pair in pairs(key, item)]
    if kind is dict:
        return [pair for key, item in value.items() for pair in pairs(f"{name}[{key}]", item)]
    return [] if value is None else [f"{escape(name)}={escape(as_text(value))}"]


def header_value(name: str, value: Any) -> str:
    text = ",".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
    if has_control_character(text):
        raise Unsendable(
            f"The value for the header {name} must not hold a line break or a control character."
        )
    return text


def hops_header(hops: tuple[str, ...], backend: str) -> dict[str, str]:
    return {HOPS_HEADER: ",".join(map(escape, (*hops, backend)))}


def check_header(name: str, literal: Any = None) -> None:
    """Checks a header that a config declares, and its value if that is written out."""
    if not is_header_name(name) or name.lower() in FRAMING_HEADERS:
        raise SpecError(f"{name!r} is not a header that can be set. Remove it.", name)
    if literal is None:
        return
    if name.lower() in SECRET_HEADERS or as_text(literal).startswith(("env:", "file:", "vault:")):
        raise SpecError(
            f"Headers are plain text, and {name} holds a secret. "
            f"Use credential: {{type: api_key, header: {name}, secret: env:NAME}} on the backend.",
            name,
        )
    if has_control_character(as_text(literal)):
        raise SpecError(f"The value of {name} holds a line break. Remove it.", name)
