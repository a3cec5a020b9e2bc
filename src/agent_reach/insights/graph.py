"""Which tools follow which, and which results feed which arguments."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

from msgspec import Struct

from ..core.paths import Path, spell
from ..redaction.marks import MASK
from ..telemetry.record import OK, Record

_LOOK_BACK = 5  # calls
_MOST_VALUES = 200  # of one result
_MOST_EDGES = 200
_TELLING_LENGTH = 4  # a shorter value could be the same by chance, so its names must agree too


class Link(Struct):
    path: str  # in the source's result
    argument: str
    count: int


class Edge(Struct):
    source: str
    target: str
    follows: int  # times that the target was the very next call
    feeds: int  # times that it took a value from the source's result
    links: list[Link]


@dataclass
class Pair:
    follows: int = 0
    feeds: int = 0
    links: Counter[tuple[Path, str]] = field(default_factory=Counter)
    # Of the times that it both followed and was fed: how many, and the arguments of both calls.
    at_once: int = 0
    source_names: Counter[str] = field(default_factory=Counter)
    target_names: Counter[str] = field(default_factory=Counter)
    same_values: Counter[str] = field(default_factory=Counter)


class Graph:
    """Of the calls that succeeded."""

    def __init__(self, chains: list[list[Record]]) -> None:
        self.calls: Counter[str] = Counter()
        self.pairs: defaultdict[tuple[str, str], Pair] = defaultdict(Pair)
        for chain in chains:
            self._add([record for record in chain if record.status in OK])

    def _add(self, chain: list[Record]) -> None:
        self.calls.update(record.tool for record in chain)
        for first, second in pairwise(chain):
            self.pairs[first.tool, second.tool].follows += 1
        results = [_new_values(record) for record in chain[:-1]]
        for index, record in enumerate(chain):
            fed: defaultdict[int, list[tuple[Path, str]]] = defaultdict(list)
            for name, value in arguments_of(record).items():
                if type(value) not in (str, int):
                    continue
                for earlier in range(index - 1, max(index - _LOOK_BACK, 0) - 1, -1):
                    if (path := _place(results[earlier].get(str(value), []), name, str(value))) is not None:
                        fed[earlier].append((path, name))
                        break
            for earlier, links in fed.items():
                self._feed(chain[earlier], record, links, at_once=earlier == index - 1)

    def _feed(self, source: Record, target: Record, links: list[tuple[Path, str]], *, at_once: bool) -> None:
        pair = self.pairs[source.tool, target.tool]
        pair.feeds += 1
        pair.links.update(links)
        if at_once:
            first, second = arguments_of(source), arguments_of(target)
            pair.at_once += 1
            pair.source_names.update(first.keys())
            pair.target_names.update(second.keys())
            pair.same_values.update(name for name in second if first.get(name, MASK) == second[name] != MASK)

    def edges(self) -> list[Edge]:
        edges = []
        busiest = sorted(self.pairs.items(), key=lambda item: (-item[1].follows - item[1].feeds, item[0]))
        for (source, target), pair in busiest[:_MOST_EDGES]:
            links: Counter[tuple[str, str]] = Counter()
            for (path, argument), count in pair.links.items():
                any_item = spell((0 if type(step) is int else step for step in path), "$")
                links[any_item.replace("[0]", "[*]"), argument] += count
            listed = [Link(*link, count) for link, count in links.most_common(10)]
            edges.append(Edge(source, target, pair.follows, pair.feeds, listed))
        return edges


def arguments_of(record: Record) -> dict[str, Any]:
    return record.arguments if type(record.arguments) is dict else {}


def _new_values(record: Record) -> dict[str, list[Path]]:
    """Where each value stands in a result. One that only echoes an argument was not learnt from it."""
    places: dict[str, list[Path]] = {}
    is_preview = type(record.data) is dict and record.data.get("truncated") is True  # its paths are its own
    if "data" not in record.incomplete and not is_preview:
        for path, value in _leaves(record.data):
            places.setdefault(str(value), []).append(path)
        for known in (MASK, "", *(value for _, value in _leaves(record.arguments))):
            places.pop(str(known), None)
    return places


def _leaves(whole: Any) -> Iterator[tuple[Path, str | int]]:
    pending: list[tuple[Path, Any]] = [((), whole)]
    for path, value in pending:
        if type(value) in (str, int):
            yield path, value
        elif type(value) in (dict, list) and len(pending) < _MOST_VALUES:
            items = value.items() if type(value) is dict else enumerate(value)
            pending += [((*path, step), item) for step, item in islice(items, _MOST_VALUES)]


def _place(paths: list[Path], argument: str, value: str) -> Path | None:
    for path in paths:
        name, wanted = str(path[-1] if path else "$").casefold(), argument.casefold()
        if name.endswith(wanted) or wanted.endswith(name):
            return path
    return paths[0] if paths and len(value) >= _TELLING_LENGTH else None
