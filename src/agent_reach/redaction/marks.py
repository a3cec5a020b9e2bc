"""Which fields of a tool are sensitive."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from ..config.tool import JsonSchema, ToolSpec, is_sensitive
from ..core.jsontext import encode
from ..core.paths import Path
from ..credentials.scrubber import MASK as MASK
from ..schema.outline import Outline
from ..schema.validation import Problem

_ANY = "*"
_MAY_MARK = re.compile(rb'"writeOnly":true|"format":"password"|"x-sensitive":true').search

Mark = tuple[str, str]  # the name of the field around it, or `_ANY`, and its own


class Marks:
    """A mark holds in arguments and results alike, at any depth, and in any case or punctuation:
    a field that is misplaced, misspelt or echoed is no less sensitive."""

    def __init__(self, marks: Iterable[Mark] = ()) -> None:
        self._marks = frozenset(marks)
        self._names = {name for _, name in self._marks}
        self._everything = _ANY in self._names

    @classmethod
    def of(cls, spec: ToolSpec) -> "Marks":
        found = {
            mark for schema in (spec.input_schema, spec.output_schema) for mark in _in_schema(schema or {})
        }
        found.update(map(_written, spec.sensitive))
        exempt = set(map(_written, spec.not_sensitive))
        marks = cls(mark for mark in found if mark not in exempt and (_ANY, mark[1]) not in exempt)
        for steps in (spec.transform.request, spec.transform.response):
            if steps and (steps.rename or steps.nest or steps.unnest):
                nested = [
                    member for name, members in steps.nest.items() if marks.names(name) for member in members
                ]
                marks = marks.joined(cls((_ANY, _fold(name)) for name in nested)).through(
                    steps.rename.items()
                )
        return marks

    @classmethod
    def masked_in(cls, arguments: dict[str, Any]) -> "Marks":
        """The marks that stored arguments were masked by."""
        found = []
        pending: list[tuple[str, str, Any]] = [(_ANY, _ANY, arguments)]
        for parent, name, value in pending:
            if type(value) is dict:
                pending += [(name, key, item) for key, item in value.items()]
            elif type(value) is list:
                pending += [(parent, name, item) for item in value]
            elif value == MASK:
                found.append((_fold(parent), _fold(name)))
        return cls(found)

    @classmethod
    def named(cls, names: Iterable[str]) -> "Marks":
        return cls((_ANY, _fold(name)) for name in names)

    def joined(self, other: "Marks") -> "Marks":
        return Marks(self._marks | other._marks)

    def through(self, aliases: Iterable[tuple[str, str]]) -> "Marks":
        """For fields that are renamed and moved: a mark holds for both names, wherever they stand."""
        renamed = [_fold(name) for pair in aliases if any(map(self.names, pair)) for name in pair]
        return Marks((_ANY, name) for name in (*self._names, *renamed))

    def __iter__(self) -> Iterator[Mark]:
        return iter(self._marks)

    def __bool__(self) -> bool:
        return bool(self._marks)

    def __str__(self) -> str:
        return ", ".join(
            sorted(name if parent == _ANY else f"{parent}.{name}" for parent, name in self._marks)
        )

    def names(self, name: str) -> bool:
        """Whether a field of this name is marked anywhere."""
        return _fold(name) in self._names

    def _covers(self, parent: str, name: str) -> bool:
        name = _fold(name)
        if name in self._names:
            return (_ANY, name) in self._marks or (_fold(parent), name) in self._marks
        return False

    def mask_arguments(self, arguments: dict[str, Any], taken: list[Any]) -> Any:
        if self._everything:
            taken += arguments.values()
            return dict.fromkeys(arguments, MASK)
        return self.mask(arguments, taken)

    def mask(self, value: Any, taken: list[Any], parent: str = "") -> Any:
        """A copy without the marked fields' values, which are added to `taken`."""
        if type(value) is list:
            return [self.mask(item, taken, parent) for item in value]
        if type(value) is not dict:
            return value
        masked = {}
        for name, item in value.items():
            if self._covers(parent, name) and item not in (None, ""):
                taken.append(item)
                masked[name] = MASK
            else:
                masked[name] = self.mask(item, taken, name) if type(item) in (dict, list) else item
        return masked

    def discreet(self, problem: Problem) -> Problem:
        """A validation problem that quotes nothing that is, or may hold, a marked value."""
        is_whole = problem.got[:1] in "[{" or "object" in problem.wanted or "array" in problem.wanted
        if problem.got and (is_whole or self._on(problem.path)):
            return replace(problem, got="not (its value is sensitive)")
        return problem

    def _on(self, path: Path) -> bool:
        names = ["", *(step for step in path if isinstance(step, str))]
        return self._everything or any(map(self._covers, names, names[1:]))


def _fold(name: str) -> str:
    return _fold_short(name) if len(name) < 200 else name


@lru_cache(4096)
def _fold_short(name: str) -> str:
    return name if name == _ANY else "".join(filter(str.isalnum, name)).casefold() or name


def _written(dotted: str) -> Mark:
    """`card.number`, and `$.cards[*].number` too."""
    *_, parent, name = [_ANY, *re.sub(r"^\$\.+|\[(\*|\d*)\]", "", dotted).split(".")]
    return _fold(parent), _fold(name)


def _in_schema(schema: JsonSchema) -> Iterator[Mark]:
    if not _MAY_MARK(encode(schema)):
        return
    # A shared definition is visited once for each pair of names that leads to it, so cycles end.
    pending = [(Outline([schema], schema), _ANY, _ANY, _ANY)]
    seen = set(pending)
    for outline, parent, name, inside in pending:
        if any(map(is_sensitive, outline.parts)):
            yield _fold(parent), _fold(name)
            continue
        children = [(outline.field(field), inside, field, field) for field in outline.declared]
        # A list is seen through. The keys of a map are unknown, so they can't stand as a parent.
        is_list = "object" not in (outline.types or ["object"])
        children.append((outline.any_entry, parent, name, inside if is_list else _ANY))
        for child in children:
            if child[0].parts and child not in seen:
                seen.add(child)
                pending.append(child)
