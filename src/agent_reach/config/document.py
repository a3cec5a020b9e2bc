"""YAML 1.2 and JSON text as plain values.

Built on libyaml's events: PyYAML's own loader is YAML 1.1 (`no` is false, `010` is 8), keeps the
last of two equal keys in silence, and limits neither nesting nor alias expansion.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import yaml

from ..core.jsontext import exact_number, mended
from ..core.paths import Path

MAX_NESTING = 200
MAX_ALIASED_VALUES = 1_000_000

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
# A leading zero makes text: `007` is an id far more often than it is seven.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,999})|0x[0-9a-fA-F]{1,999}|0o[0-7]{1,999}").fullmatch
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]{1,4})?").fullmatch
_STARTS_LIKE_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?://|/\*|[\[{][\[{\s]*["/])').match
_STRING_OR_COMMENT = re.compile(rb'("(?:[^"\\\n]|\\.)*+"?)|(?<![:\w/*])(?://.*|/\*(?s:.*?)(?:\*/|\Z))')


class Place(NamedTuple):
    line: int
    text: str  # a scalar as it was written


class DocumentError(ValueError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def parse(content: bytes, repeats: list[str] | None = None) -> list[Any]:
    """The documents in a file. With `repeats`, a key that stands twice is noted there, and its last value
    counts: that is for files which the operator can't mend."""
    try:
        # YAML is not quite a superset of JSON: it refuses escaped emoji, for one.
        pairs = partial(_unique, repeats)
        text = mended(content)
        return [json.loads(text, parse_float=exact_number, parse_constant=str, object_pairs_hook=pairs)]
    except (ValueError, ArithmeticError, RecursionError):
        if (plain := _without_json_comments(content)) != content:
            return parse(plain, repeats)
        return _Reader(content, None, repeats).documents()


def places(content: bytes) -> dict[Path, Place]:
    """Where each value stands, by its path. The first step of a path is the document's number."""
    found: dict[Path, Place] = {}
    content = _without_json_comments(content)
    try:
        _Reader(content.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0"), found).documents()
    except DocumentError:
        return found
    return found


def _without_json_comments(content: bytes) -> bytes:
    """Editors allow `//` and `/* */` in JSON settings. The lines keep their numbers."""
    if not _STARTS_LIKE_JSON(content):
        return content
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or b"\n" * found[0].count(b"\n"), content)


def _unique(repeats: list[str] | None, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        if repeats is None:
            raise ValueError("repeated key")  # the YAML reader then names it, with its line
        repeats += [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
    return value


class _Reader:
    def __init__(
        self, content: bytes, found: dict[Path, Place] | None, repeats: list[str] | None = None
    ) -> None:
        self._repeats = repeats
        self._content = content
        self._events: Iterator[Any] = yaml.parse(content, _Loader)
        self._places = found
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._aliased = 0

    def documents(self) -> list[Any]:
        documents: list[Any] = []
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    documents.append(self._value(next(self._events), (len(documents),)))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            since = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
            nearby = self._content.splitlines()[max(line - 2, 0) : line]
            if any("\N{NO-BREAK SPACE}".encode() in text for text in nearby):
                since += ". There is a no-break space here or just above, which must be a plain one"
            elif nearby and nearby[-1].startswith(b"```"):
                since += ". Remove this line, which is Markdown's fence"
            raise DocumentError(
                f"Not valid YAML or JSON: {error.problem}{since}. Indent with spaces, close every quote and "
                "bracket, start comments with #, and quote text that contains ': ' or starts with a symbol.",
                line,
            ) from None
        except yaml.reader.ReaderError as error:
            line = self._content.count(b"\n", 0, error.position) + 1
            raise DocumentError(
                f"Not readable text ({error.reason}). Save the file as UTF-8.", line
            ) from None
        return documents

    def _value(self, event: Any, path: Path) -> Any:
        kind = type(event)
        if self._places is not None:
            line = self._places[path].line if path in self._places else _line(event)
            self._places[path] = Place(line, event.value if kind is yaml.ScalarEvent else "")
        if kind is yaml.AliasEvent:
            return self._alias(event)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise DocumentError(f"The tag {event.tag} means nothing here. Quote the value.", _line(event))
        before = self._values
        self._values += 1
        if kind is yaml.ScalarEvent:
            is_text = event.style or event.tag == "tag:yaml.org,2002:str"
            value = event.value if is_text else _scalar(event.value)
        elif len(path) > MAX_NESTING:
            raise DocumentError(f"Nested more than {MAX_NESTING} levels deep. Flatten it.", _line(event))
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(path)
        else:
            value = []
            while type(item := next(self._events)) is not yaml.SequenceEndEvent:
                value.append(self._value(item, (*path, len(value))))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _mapping(self, path: Path) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(key := next(self._events)) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise DocumentError("A key must be text. Quote a value that starts with {.", _line(key))
            if key.value in mapping:
                if self._repeats is None:
                    raise DocumentError(f"The key {key.value!r} stands twice. Remove one.", _line(key))
                self._repeats.append(key.value)
            if self._places is not None:
                self._places[*path, key.value] = Place(_line(key), "")
            value = self._value(next(self._events), (*path, key.value))
            if key.value == "<<" and not key.style:
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise DocumentError("`<<` merges mappings only. Point it at one.", _line(key))
                    merged = base | merged
            else:
                mapping[key.value] = value
        return merged | mapping if merged else mapping

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            message = f"No anchor &{event.anchor} ends before this line. Quote text that starts with *."
            raise DocumentError(message, _line(event))
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            message = f"Aliases expand to more than {MAX_ALIASED_VALUES:,} values. Use fewer of them."
            raise DocumentError(message, _line(event))
        return value


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "+-.0123456789":
        if _INTEGER(text):
            return int(text, 0)
        if _FLOAT(text):
            return exact_number(text)
    return text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
