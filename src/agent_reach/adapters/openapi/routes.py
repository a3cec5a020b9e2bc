"""The keys under `paths`, which documents stretch to hold queries and to tell twins apart."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from ...net.message import URL_SYNTAX
from ..described.origins import Unimportable

_PLACEHOLDER = re.compile(r"\{((?:[^{}]|\{[^{}]*\})+)\}")
_QUERY_EXPANSION = re.compile(r"\{[?&][^{}]*\}")


class Route(NamedTuple):
    """Each template has encoded text at its even places, and parameter names at its odd ones."""

    path: list[str]
    query: dict[str, list[str]]  # by the name of the pair

    @classmethod
    def of(cls, key: str, base_path: str, declared: set[str]) -> "Route":
        """`declared` names the path parameters."""
        key = _QUERY_EXPANSION.sub("", key.strip())
        key = re.sub(r"(?<=/):(\w+)", lambda m: f"{{{m[1]}}}" if m[1] in declared else m[0], key)
        names = iter(_name(written, declared) for written in _PLACEHOLDER.findall(key))
        # What follows `#` only makes the key unique.
        path, _, query = _PLACEHOLDER.sub("\0", key).partition("#")[0].partition("?")
        if "{" in path or "}" in path:
            raise Unimportable("Its path has an unmatched brace. Correct it.")

        def template(text: str) -> list[str]:
            first, *rest = (quote(literal, safe=URL_SYNTAX) for literal in text.split("\0"))
            return [first, *(part for literal in rest for part in (next(names), literal))]

        if not {".", ".."}.isdisjoint(unquote(path).split("/")):
            raise Unimportable("Its path has a '.' or '..' segment, which could leave the backend's URL.")
        return cls(
            template(base_path + (path if path.startswith("/") or not path else f"/{path}")),
            {unquote(pair.partition("=")[0]): template(pair) for pair in query.split("&") if pair},
        )


def _name(written: str, declared: set[str]) -> str:
    """Frameworks leave their own syntax in: `{+name}`, `{proxy+}`, `{id:[0-9]+}`, `{name=files/*}`."""
    return written if written in declared else re.split("[:=]", written)[0].strip("+*? ") or written
