"""Finds a statement's verb and its `:name` parameters. What a statement may touch is the database's to
enforce; the verb only keeps out those that would step outside its transaction."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from ...core import jsontext
from ...core.binary import bytes_of, is_binary
from .settings import Engine

QUERIES = ("select", "with", "values", "table")
CHANGES = ("insert", "update", "delete", "merge", "replace")
_READS = (*QUERIES, "show", "explain", "describe", "desc")
_WRITES = (*CHANGES, "call", "do", "create", "alter", "drop", "truncate", "rename", "refresh", "comment")
_MAX_LENGTH = 100_000  # of a statement's text; values go in parameters

_STANDARD = r"""'[^']*+'?|"[^"]*+"?"""
_QUOTED = {
    "sqlite": rf"{_STANDARD}|`[^`]*+`?|\[[^\]]*+\]?",
    "postgres": rf"e'(?:[^'\\]++|\\.|'')*+'?|{_STANDARD}|(?P<tag>\$(?:[^\W\d]\w*+)?\$).*?(?:(?P=tag)|\Z)",
    "mysql": r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|`[^`]*+`?""",
}
_COMMENT = {
    "sqlite": r"--[^\n]*+|/\*.*?(?:\*/|\Z)",
    "postgres": r"--[^\r\n]*+|/\*.*?(?:\*/|\Z)",
    "mysql": r"(?:--(?!\S)|\#)[^\n]*+|/\*(?!m?!).*?(?:\*/|\Z)",  # it runs what stands in /*! */
}
_NAME = r"(?<![\w:]):([^\W\d]\w*+)"
_IS_NULL_TEST = re.compile(r"\s++is\s++(?:not\s++)?null\b", re.IGNORECASE).match
_IS_CAST_TO_ARRAY = re.compile(r"::[\w ]{1,40}\[\]").match
_TAKES_ARRAY = re.compile(r"\b(?:any|all|unnest)\s*\(\s*\Z", re.IGNORECASE).search


class Unrunnable(ValueError):
    """The statement, or a value for it, is refused before the database sees it."""


class Parameter(NamedTuple):
    name: str
    use: Literal["value", "null test", "array", "in", "not in"]


class Statement(NamedTuple):
    verb: str
    parts: list[str | Parameter]
    names: frozenset[str]
    groups: bool  # so an expression may have to match another
    is_query: bool  # so it surely returns rows

    def render(self, values: dict[str, Any], mark: Callable[[Parameter, Any], str], no_items: str) -> str:
        """The text, with what `mark` makes of each parameter and its value. One left out is NULL."""
        texts = []
        for part in self.parts:
            if isinstance(part, str):
                texts.append(part)
                continue
            value = values.get(part.name)
            if part.use in ("in", "not in"):
                items = value if isinstance(value, list) else [value]
                marks = ", ".join(mark(part, _bindable(item)) for item in items)
                empty = no_items.format(within=part.use, none="= any" if part.use == "in" else "<> all")
                texts.append(f"{part.use} ({marks})" if marks else empty)
            elif part.use == "array" and isinstance(value, list):
                texts.append(mark(part, list(map(_bindable, value))))
            else:
                texts.append(mark(part, _bindable(value)))
        return "".join(texts)


def _bindable(value: Any) -> Any:
    if isinstance(value, Decimal) and abs(value.adjusted()) > 1000:
        raise Unrunnable("A number has over 1,000 digits. Pass it as text.")
    if is_binary(value):
        try:
            return bytes_of(value)
        except ValueError as error:
            raise Unrunnable(str(error)) from None
    return jsontext.as_text(value) if isinstance(value, dict | list) else value


@cache
def _tokens(engine: Engine) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<within>(?P<negated>not\s++)?in\s*+(?:\(\s*+{_NAME}\s*+\)|{_NAME}))"
        rf"|(?P<parameter>{_NAME})|(?P<comment>{_COMMENT[engine]})"
        rf"|{_QUOTED[engine]}|(?P<word>\w[\w$]*+)|\S",
        re.IGNORECASE | re.DOTALL,
    )


@lru_cache(256)
def parse(engine: Engine, text: str, read_only: bool) -> Statement:
    """Raises `Unrunnable`."""
    if len(text) > _MAX_LENGTH or "\0" in text:
        raise Unrunnable(f"The statement is over {_MAX_LENGTH:,} characters, or holds a NUL. Use parameters.")
    tokens = [token for token in _tokens(engine).finditer(text) if token.lastgroup != "comment"]
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    opening = next((n for n, token in enumerate(tokens) if token[0] != "("), None)
    verb = "" if opening is None else tokens[opening][0].lower()
    if verb not in (allowed := _READS if read_only else (*_READS, *_WRITES)):
        if verb in _WRITES:
            raise Unrunnable(f"This tool only reads, and {verb.upper()} writes. Use one that may write.")
        raise Unrunnable(f"A statement must begin with one of {', '.join(allowed).upper()}.")
    assert opening is not None
    if verb != "create" and any(token[0] == ";" for token in tokens):  # a trigger's body has semicolons
        raise Unrunnable("This is more than one statement. Run one at a time.")
    # What stands before the verb is left out, so the database can't read another verb there.
    parts: list[str | Parameter] = ["(" * opening]
    start = tokens[opening].start()
    for token in tokens:
        if token.lastgroup in ("within", "parameter"):
            parts += text[start : token.start()], _parameter(token, engine)
            start = token.end()
    parts.append(text[start : tokens[-1].end()])
    names = frozenset(part.name for part in parts if isinstance(part, Parameter))
    words = {token[0].lower() for token in tokens}
    is_query = verb in QUERIES and words.isdisjoint(("insert", "update", "delete", "merge", "into"))
    return Statement(verb, parts, names, not words.isdisjoint(("group", "distinct")), is_query)


def _parameter(token: re.Match[str], engine: Engine) -> Parameter:
    name, text, (start, end) = token[0].partition(":")[2].rstrip(")").strip(), token.string, token.span()
    if token["within"]:
        return Parameter(name, "not in" if token["negated"] else "in")
    if engine == "postgres" and (_IS_CAST_TO_ARRAY(text, end) or _TAKES_ARRAY(text, start - 40, start)):
        return Parameter(name, "array")
    return Parameter(name, "null test" if _IS_NULL_TEST(text, end) else "value")
