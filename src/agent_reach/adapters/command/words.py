"""A tool's arguments as a program's words. Each value stays in its word, and never becomes an option."""

import os
import re
from collections.abc import Sequence
from typing import Any

from ...config.source import SpecError, under
from ...core.jsontext import as_text, excerpt
from ...mapping.selector import MISSING
from ...mapping.template import Template, is_path
from .scripts import is_code
from .settings import Conditional, Words

_PLACEHOLDER = re.compile(r"\{\{([^\W\d][\w-]*)\}\}|\{([^\W\d][\w-]*)\}")
_OPTION_BEGUN = re.compile(r"-|--[\w-]*").fullmatch
_SHORT_OPTIONS = re.compile(r"-\w+").fullmatch
_MEANS_NOTHING_TO_A_SHELL = re.compile(r"[\w@%+=:,./][\w@%+=:,./-]*").fullmatch


class Unsendable(ValueError):
    """The arguments passed the schema, but have no safe form as words."""


class Absent(Unsendable):
    pass


class Word:
    """Fixed text, a JSONPath, or text with `{name}` in it."""

    def __init__(self, written: str, *, past_options: bool, is_remote: bool) -> None:
        self._written, self._past_options, self._is_remote = written, past_options, is_remote
        self._path = Template(written) if is_path(written) else None
        found = [match for match in _PLACEHOLDER.finditer(written) if match[2]]
        self.names = self._path.names if self._path else {match[2] for match in found}
        self.is_fixed = not self._path and not found
        self.lead = lead = written[: found[0].start()] if found else ""
        if _OPTION_BEGUN(lead):
            raise SpecError("The caller would choose the option here. Use {when: $.NAME, args: [...]}.")
        self._leads = not self.is_fixed and not lead  # the caller's text begins the word

    def fill(self, arguments: dict[str, Any]) -> list[str]:
        if self._path:
            value = self._path.fill(arguments)
            name = self._written.removeprefix("$.")
            words = [self._text(name, item) for item in (value if type(value) is list and value else [value])]
        else:
            words = [
                _PLACEHOLDER.sub(
                    lambda m: self._text(m[2], arguments.get(m[2])) if m[2] else f"{{{m[1]}}}", self._written
                )
            ]
        for word in words if self._leads and not self._past_options else ():
            if word.startswith("-"):
                names = " or ".join(sorted(self.names))
                raise Unsendable(f"{names} must not begin with '-': {excerpt(word)} would be an option.")
        if words == [self.lead] and _SHORT_OPTIONS(self.lead):
            raise Unsendable(f"{min(self.names)} must not be empty: {self.lead} would take the next word.")
        return words

    def _text(self, name: str, value: Any) -> str:
        if value is None or value is MISSING or value == []:
            raise Absent(f"{name} is a word of the command, so it is required.")
        if "\0" in (text := as_text(value)):
            raise Unsendable(f"{name} must not hold a NUL character.")
        if self._is_remote and not _MEANS_NOTHING_TO_A_SHELL(text):
            raise Unsendable(
                f"{name} goes through ssh to a shell, so it must be letters, digits and @%+=:,./- alone, "
                "with no '-' first."
            )
        return text


class Line:
    """A tool's `args`. Words in a list of their own are given together, or not at all: were one left out
    alone, the next would take its place."""

    def __init__(self, command: Sequence[str], written: Words) -> None:
        self.names: set[str] = set()
        self._groups: list[tuple[Template | None, bool, list[Word]]] = []
        before, past_options = list(command), False
        for index, entry in enumerate(written):
            when, words = None, []
            group = entry.args if isinstance(entry, Conditional) else entry
            with under(index):
                if isinstance(entry, Conditional):
                    if not is_path(entry.when):
                        raise SpecError("`when` names an argument. Write it like $.all.", "when")
                    self.names |= (when := Template(entry.when)).names
                for text in map(str, group if isinstance(group, list) else [group]):
                    is_remote = any(os.path.basename(each) == "ssh" for each in before)
                    words.append(word := Word(text, past_options=past_options, is_remote=is_remote))
                    if word.is_fixed:  # after `--`, a fixed word may be a program with options of its own
                        past_options = text == "--"
                    elif is_code(before, word.lead):
                        raise SpecError(
                            "The caller's text would be run as code here. Pass it as a later word."
                        )
                    self.names |= word.names
                    before.append(text)
            if isinstance(group, list) and "--" in group:  # it may be left out
                past_options = False
            self._groups.append((when, isinstance(entry, list), words))

    def fill(self, arguments: dict[str, Any]) -> list[str]:
        """Raises `Unsendable`."""
        line = []
        for when, is_optional, words in self._groups:
            if when is None or when.fill(arguments) is True:
                try:
                    line += [text for word in words for text in word.fill(arguments)]
                except Absent:
                    if not is_optional:
                        raise
        return line
