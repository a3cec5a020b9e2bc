"""One grammar for the literals and call expressions of JSON, Python and JavaScript, however mixed."""

import re
from dataclasses import dataclass, field
from typing import Any

from ...core.jsontext import MAX_NESTING, exact_number

NAME = r"(?:\w|\\_)(?:[\w-]|\\_|[.:](?=\w))*+"
CONTROL_TOKEN = r"<[|｜][^<>\n]{1,60}>"
STUCK_TO_A_NAME = rf"(?:{CONTROL_TOKEN}(?:commentary|analysis|json)?){{0,4}}+"

_SPACE = re.compile(r"(?:\s++|\\n|(?://|#)[^\n]*+|/\*(?:[^*]|\*(?!/))*+(?:\*/|\Z))*+").match
_WORD = re.compile(rf"({NAME}){STUCK_TO_A_NAME}(\s?[(（])?").match
_KEY = re.compile(r"((?:[\w$.-]|\\_)++)\s*+(?:[:：]|=(?!=))").match
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*+)(\.[0-9]*+)?|(\.[0-9]++))([eE][-+]?[0-9]++)?(?![\w.])").match
# Such as `San Diego` or `2030-01-31`. A line break or an operator ends it, and then it is refused.
_UNQUOTED = re.compile(r"\s*+(\w++(?:(?:[ :/-]|\. )\w++){1,20}+)(?= *+[,)])").match
_UNFINISHED = re.compile(r"[-+.\w\\/*]{0,40}\s*\Z").match
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None, "nil": None}

_QUOTE = re.compile(r"""([rRuf]?)("{3}|'{3}|["'“‘]|\\"|<\|"\|>|<escape>)""").match
_BODIES = {
    quote: re.compile(pattern, re.DOTALL).match
    for quote, pattern in {
        '"': r'((?:[^"\\]++|\\.)*+)"',
        "'": r"((?:[^'\\]++|\\.|(?<=\w)'(?=\w))*+)'",  # an apostrophe inside a word ends nothing
        '"""': r'((?:[^"\\]++|\\.|"(?!""))*+)"""',
        "'''": r"((?:[^'\\]++|\\.|'(?!''))*+)'''",
        "“": r"((?:[^”\\]++|\\.)*+)”",
        "‘": r"((?:[^’\\]++|\\.|(?<=\w)’(?=\w))*+)’",
        '\\"': r'([^"\\]*+)\\"',
        '<|"|>': r'(.*?)<\|"\|>',
        "<escape>": r"(.*?)<escape>",
    }.items()
}
_ESCAPE = re.compile(
    r"\\(?:u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL
)
# After a drive and a single backslash, one that is no escape shows that none of them is.
_RAW_PATH = re.compile(r"""[A-Za-z]:(?:\\[ntrbf][^\\]*+)*+\\(?![ntrbf\\/'"]|u[0-9a-fA-F]{4})""").match
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\n": "", **{c: c for c in "\\/'\""}}


class Unreadable(Exception):
    def __init__(self, reason: str, position: int = 0) -> None:
        super().__init__(reason)
        self.position = position


class CutOff(Unreadable):
    def __init__(self, position: int) -> None:
        super().__init__("the text ends inside it", position)


@dataclass(frozen=True)
class Bare:
    """Words without quotes: perhaps text, perhaps a variable."""

    word: str


@dataclass
class Stated:
    """A call as it was written, before any tool is known."""

    name: str
    positional: list[Any] = field(default_factory=list)
    named: dict[str, Any] = field(default_factory=dict)
    action: dict[str, Any] | None = None  # the other fields, if it was written as an ActionSpec


class Reader:
    """Reads forward only. Each method raises `Unreadable`."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.position = position

    def value(self, depth: int = 0) -> Any:
        if depth > MAX_NESTING:
            raise Unreadable(f"it is nested more than {MAX_NESTING} levels deep", self.position)
        first = self._peek()
        if first == "{":
            return self._object(depth + 1)
        if first in "[(":
            return self._sequence("]" if first == "[" else ")", depth + 1)
        if quote := _QUOTE(self.text, self.position):
            text = self._string(quote)
            if self.text.startswith("(", self.position) and re.fullmatch(NAME, text):  # 'f'(a=1)
                self.position += 1
                return self._arguments(Stated(text), depth + 1)
            return text
        if number := _NUMBER(self.text, self.position):
            return self._number(number)
        if self.text.startswith("...", self.position):
            self.position += 3
            return Bare("...")
        word = _WORD(self.text, self.position)
        if word is None:
            raise self._expected("a value")
        self.position = word.end()
        if not word[2]:
            return _CONSTANTS.get(word[1].lower(), Bare(word[1]))
        call = self._arguments(Stated(word[1]), depth + 1)
        return call.named if call.name == "dict" and not call.positional else call

    def _object(self, depth: int) -> Any:
        self.position += 1
        if self._peek() == "{":  # doubled braces, as in a prompt's template
            inner = self.value(depth)
            if not self._takes("}"):
                raise self._expected("}")
            return inner
        fields: dict[str, Any] = {}
        while not self._takes("}"):
            key = self._key()
            if key is None:
                raise self._expected("a field's name and a colon")
            self._put(fields, key, self.value(depth))
            if not (self._peek() == '"' and self.text[self.position - 1].isspace()):  # a forgotten comma
                self._separator("}")
        return fields

    def _sequence(self, closer: str, depth: int) -> Any:
        self.position += 1
        items, comma = [], False
        while not self._takes(closer):
            items.append(self.value(depth))
            comma = self._separator(closer)
        return items[0] if closer == ")" and len(items) == 1 and not comma else items

    def _arguments(self, call: Stated, depth: int) -> Stated:
        while not self._takes(")）"):
            if self.text.startswith("**", self.position):
                self.position += 2
                if not isinstance(fields := self.value(depth), dict):
                    raise Unreadable("** is followed by no object", self.position)
                for name, value in fields.items():
                    self._put(call.named, name, value)
            elif (key := self._key()) is not None:
                self._put(call.named, key, self._unquoted() or self.value(depth))
            elif call.named:  # `amount=1,500` is not two arguments
                raise self._expected("an argument's name")
            else:
                call.positional.append(self.value(depth))
            self._separator(")）")
        return call

    def _unquoted(self) -> Bare | None:
        if words := _UNQUOTED(self.text, self.position):
            self.position = words.end()
        return Bare(words[1]) if words else None

    def _key(self) -> str | None:
        start = self.position
        if quote := _QUOTE(self.text, start):
            key = self._string(quote)
            if self._takes(":：="):
                return key
            self.position = start
        elif bare := _KEY(self.text, start):
            self.position = bare.end()
            return bare[1]
        return None

    def _put(self, fields: dict[str, Any], key: str, value: Any) -> None:
        if key in fields and repr(fields[key]) != repr(value):
            raise Unreadable(f"{key[:60]!r} is given twice, with different values", self.position)
        fields[key] = value

    def _string(self, quote: re.Match[str]) -> str:
        body = _BODIES[quote[2]](self.text, quote.end())
        if body is None:
            raise CutOff(len(self.text))
        self.position, text = body.end(), body[1]
        if quote[1] == "f" and "{" in text:
            raise Unreadable("an f-string is not evaluated", self.position)
        if "\\" not in text or quote[1] in ("r", "R") or quote[2][0] == "<" or _RAW_PATH(text):
            return text
        text = _ESCAPE.sub(_unescaped, text)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # joins the pairs

    def _number(self, number: re.Match[str]) -> Any:
        self.position = number.end()
        try:
            return exact_number(number[0]) if number.lastindex else int(number[0])
        except (ValueError, ArithmeticError):
            raise Unreadable("a number is too large", self.position) from None

    def _separator(self, closers: str) -> bool:
        comma = self._takes(",，")
        if not comma and self._peek() not in closers:
            raise self._expected(f"a comma or {closers[0]}")
        return comma

    def _takes(self, marks: str) -> bool:
        found = self._peek() in marks
        self.position += found
        return found

    def _peek(self) -> str:
        mark = self.text[self.position : self.position + 1]
        if mark in "\\/#" or mark.isspace():
            if space := _SPACE(self.text, self.position):
                self.position = space.end()
            mark = self.text[self.position : self.position + 1]
        if not mark:
            raise CutOff(self.position)
        return mark

    def _expected(self, what: str) -> Unreadable:
        found = self.text[self.position : self.position + 20]
        if len(self.text) - self.position < 80 and _UNFINISHED(self.text, self.position):
            return CutOff(len(self.text))
        return Unreadable(f"{what} is expected at {found!r}", self.position)


def whole_value(text: str) -> Any:
    """The one value that the text is."""
    reader = Reader(text)
    value = reader.value()
    if text[reader.position :].strip():
        raise Unreadable(f"more follows its value, at {text[reader.position :][:20]!r}")
    return value


def _unescaped(escape: re.Match[str]) -> str:
    """An unknown escape keeps its backslash, as the pattern or path that holds it needs."""
    code = escape[0][1:]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, escape[0])
