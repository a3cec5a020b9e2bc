"""Lays the graph of tools out in columns, so that most calls lead from left to right."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from math import sqrt
from statistics import fmean
from typing import NamedTuple

from ...insights.graph import Edge

WIDTH, HEIGHT = 176, 36  # of a tool's box

_COLUMN, _ROW, _LANE, _MARGIN = 290, 76, 28, 16
_MOST_EDGES = 24

# A tool, or the place where an edge passes through a column.
_Place = str | tuple[int, int]


class Arrow(NamedTuple):
    edge: Edge
    path: str
    weight: float


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: list[tuple[str, int, float]]
    arrows: list[Arrow]


def draw(edges: list[Edge]) -> Drawing | None:
    """`edges` come with the busiest first."""
    edges = [edge for edge in edges if edge.source != edge.target][:_MOST_EDGES]
    if not edges:
        return None
    column: dict[_Place, int] = dict(_ranks(edges).items())
    routes: list[list[_Place]] = []
    for index, edge in enumerate(edges):
        left, right = sorted((edge.source, edge.target), key=column.__getitem__)
        passes: dict[_Place, int] = {(index, n): n for n in range(column[left] + 1, column[right])}
        column |= passes
        routes.append([left, *passes, right])
    middle, height = _heights(column, routes)
    busiest = max(max(edge.follows, edge.feeds) for edge in edges)
    arrows = []
    for edge, route in zip(edges, routes, strict=True):
        is_back = route[0] != edge.source
        # An edge that leads back runs a little lower, so that it doesn't hide its opposite.
        points = [
            (_MARGIN + column[p] * _COLUMN + x, middle[p] + 9 * is_back) for p in route for x in (0, WIDTH)
        ][1:-1]
        weight = 1.2 + 4 * sqrt(max(edge.follows, edge.feeds) / busiest)
        arrows.append(Arrow(edge, _curve(points[::-1] if is_back else points), round(weight, 1)))
    boxes = [
        (p, _MARGIN + n * _COLUMN, middle[p] - HEIGHT / 2) for p, n in column.items() if isinstance(p, str)
    ]
    return Drawing(max(column.values()) * _COLUMN + WIDTH + 2 * _MARGIN, height, boxes, arrows)


def _ranks(edges: list[Edge]) -> dict[str, int]:
    """The longest path to each tool. An edge that would close a circle counts the other way round."""
    before: defaultdict[str, set[str]] = defaultdict(set)

    def leads(start: str, end: str) -> bool:
        return start == end or any(leads(start, earlier) for earlier in before[end])

    for edge in edges:
        first, second = (
            (edge.target, edge.source) if leads(edge.target, edge.source) else (edge.source, edge.target)
        )
        before[second].add(first)
    ranks: dict[str, int] = {}
    for name in TopologicalSorter({name: sorted(earlier) for name, earlier in before.items()}).static_order():
        ranks[name] = max((ranks[earlier] + 1 for earlier in before[name]), default=0)
    return ranks


def _heights(column: dict[_Place, int], routes: list[list[_Place]]) -> tuple[dict[_Place, float], float]:
    """Each place goes level with those that lead to it, or as near below as there is room."""
    middle: dict[_Place, float] = {}
    steps = [step for route in routes for step in pairwise(route)]
    for number in range(max(column.values()) + 1):
        wanted = {
            place: fmean([middle[a] for a, b in steps if b == place] or [0])
            for place in column
            if column[place] == number
        }
        free = 0.0
        for place in sorted(wanted, key=wanted.__getitem__):
            half = (_ROW if isinstance(place, str) else _LANE) / 2
            middle[place] = max(wanted[place], free + half)
            free = middle[place] + half
    return middle, max(middle.values()) + _ROW / 2


def _curve(points: Sequence[tuple[float, float]]) -> str:
    """It stops short of the box, where the arrow's head begins."""
    (before, _), (x, y) = points[-2:]
    points = [*points[:-1], (x - 9 if before < x else x + 9, y)]
    bends = (
        f"C{(ax + bx) / 2:g} {ay:g} {(ax + bx) / 2:g} {by:g} {bx:g} {by:g}"
        for (ax, ay), (bx, by) in pairwise(points)
    )
    return f"M{points[0][0]:g} {points[0][1]:g}{''.join(bends)}"
