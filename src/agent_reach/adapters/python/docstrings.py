"""A function's description, and those of its parameters, from a docstring in Google's or Sphinx's style."""

import inspect
import re
from typing import Any

_SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n(?=[ \t]))+))", re.MULTILINE)
_ENTRY = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
_FIELD = re.compile(r"^:param (?:.*? )??(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


def described(function: Any) -> tuple[str, dict[str, str]]:
    text = inspect.getdoc(function) or ""
    found = _FIELD.findall(text)
    for section in _SECTION.findall(text):
        found += [(name, words) for _, name, words in _ENTRY.findall(section)]
    rest = re.sub(r"\n{3,}", "\n\n", _FIELD.sub("", _SECTION.sub("", text)))
    return rest.strip(), {name: " ".join(words.split()) for name, words in found}
