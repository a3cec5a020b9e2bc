"""A config value in which strings that start with `$.` select from the data. Data is never evaluated."""

import re
from collections.abc import Callable
from typing import Any

from ..config.source import SpecError, under
from ..core.nearest import did_you_mean
from .selector import MISSING, Selector

_NAME = re.compile(r"[^\W\d][\w-]*")
_FIRST_NAME = re.compile(r"""\$(?:\.([^.\[*]+)|\[['"](.*?)['"]\])""")


def is_path(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$.", "$['", '$["'))


class Template:
    def __init__(self, written: Any) -> None:
        self.names: set[str] = set()  # the top-level fields that it reads
        self.aliases: list[tuple[str, str]] = []  # each field, and the last name in its path
        self.fill = self._compile(written)

    def _compile(self, written: Any) -> Callable[[Any], Any]:
        """A path that finds nothing gives MISSING, and its field or item is left out."""
        if is_path(written):
            if first := _FIRST_NAME.match(written):
                self.names.add(first[1] or first[2])
            return Selector(written).select
        if isinstance(written, dict):
            fields = {}
            for key, item in written.items():
                if is_path(item):
                    self.aliases += [(key, name) for name in _NAME.findall(item)[-1:]]
                with under(key):
                    fields[key] = self._compile(item)
            return lambda data: {key: v for key, fill in fields.items() if (v := fill(data)) is not MISSING}
        if isinstance(written, list):
            items = [self._compile(item) for item in written]
            return lambda data: [v for fill in items if (v := fill(data)) is not MISSING]
        return lambda data: written


def check_names(used: set[str], known: frozenset[str] | None, fix: str = "") -> None:
    """A name that no argument can have would leave its place empty on every call."""
    if known is not None and (unknown := sorted(used - known)):
        if fix:
            raise SpecError(f"There is no {unknown[0]!r} here. {fix}")
        hint = did_you_mean(unknown[0], sorted(known)) or " Add it to input_schema."
        raise SpecError(f"The tool has no argument {unknown[0]!r}.{hint}")
