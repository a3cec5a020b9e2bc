"""Calls written as XML-like elements. Models escape nothing in them, so an XML parser would refuse most."""

import re
from dataclasses import dataclass
from typing import Any

from .literals import CutOff, Reader, Stated, Unreadable

NAMESPACE = r"(?:\w{1,20}:|[|｜]\w{1,20}[|｜])?"
ARGUMENT_KEYS = (
    "arguments", "args", "parameters", "params", "input", "inputs", "kwargs", "action_input", "tool_input",
    "tool_args", "tool_arguments", "function_args", "function_arguments", "parameter", "argument",
)  # fmt: skip

_TAG = re.compile(r"\s*+<(/?)([^\s<>=/]++)((?:[^<>/\"]|/(?!>)|\"[^\"<]*+\")*+)(/?)>").match
_ATTRIBUTE = re.compile(r"""(?<![\w.-])([\w.-]*+)\s?=\s?(?:"([^"]*+)"|'([^']*+)'|([^\s"']++))""")
_OBJECT = re.compile(r"\s*+(?:```\w*+\s*+)?(?=\{)").match
_FENCE_END = re.compile(r"(?:\s*+```)?").match
_UNFINISHED = re.compile(r"\s*+(?:<[^>]*+|`{1,3}\w*+\s*+)?\Z").match
_PARAMETER = re.compile(rf"{NAMESPACE}(?:parameter|param|argument|arg)").fullmatch
_EDGES = re.compile(r"\A\r?\n|\r?\n[ \t]*+\Z")


@dataclass(frozen=True)
class Untyped:
    """An element's text. The tool's schema says whether `007` or `[1]` is a string."""

    text: str


def attributes(text: str) -> dict[str, str]:
    """The value in `<function=f>` has the empty name."""
    return {found[1]: found[2] or found[3] or found[4] or "" for found in _ATTRIBUTE.finditer(text)}


def read_body(reader: Reader, call: Stated, *, wrapped: bool = False) -> Stated:
    """Reads arguments up to the tag that closes the call. Without that tag, more might have followed."""
    text = reader.text
    while True:
        if start := _OBJECT(text, reader.position):
            reader.position = start.end()
            call.positional.append(reader.value())
            if fence := _FENCE_END(text, reader.position):
                reader.position = fence.end()
            if not wrapped and not call.named and not _TAG(text, reader.position):
                return call  # an object shows its own end
            continue
        closing, name, rest, empty = _next_tag(reader)
        if closing:
            return call
        given = attributes(rest)
        key = given.get("name") or given.get("") if _PARAMETER(name) else None
        if key is None and name in ("arguments", "parameters", "args", "params") and not wrapped:
            return call if empty else read_body(reader, call, wrapped=True)
        value = "" if empty else _text(reader, name)
        if name == "arg_key":
            key, (_, name, _, _) = value.strip(), _next_tag(reader)
            value = _text(reader, name)
        if (key := key or name) in call.named:
            raise Unreadable(f"{key[:60]!r} is given twice", reader.position)
        call.named[key] = value if given.get("string") == "true" else Untyped(value)


def read_children(text: str) -> list[tuple[str, Any]]:
    """The elements that make up the text of an array or an object."""
    reader, children = Reader(text.rstrip()), []
    while reader.position < len(reader.text):
        _, name, _, empty = _next_tag(reader)
        children.append((name, Untyped("" if empty else _text(reader, name))))
    return children


def _next_tag(reader: Reader) -> tuple[str, ...]:
    if tag := _TAG(reader.text, reader.position):
        reader.position = tag.end()
        return tag.groups()
    if _UNFINISHED(reader.text, reader.position):
        raise CutOff(len(reader.text))
    found = reader.text[reader.position : reader.position + 20]
    raise Unreadable(f"a tag is expected at {found!r}", reader.position)


def _text(reader: Reader, name: str) -> str:
    text, start = reader.text, reader.position
    literal = text.startswith("<![CDATA[", start)
    closer = f"]]></{name}>" if literal else f"</{name}>"
    if (end := text.find(closer, start)) < 0:
        raise CutOff(len(text))
    reader.position, value = end + len(closer), text[start:end]
    if literal:
        return value.removeprefix("<![CDATA[")
    if any(f"<{name}{mark}" in value for mark in " =>"):
        raise Unreadable(f"<{name[:60]}> is opened again before it is closed", reader.position)
    return _EDGES.sub("", value)
