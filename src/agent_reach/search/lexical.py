"""BM25F over the fields of each tool.

A tool's weights depend on that tool alone, and a term's rarity is counted among the caller's own tools.
So one tool can change without the rest, and tools that a caller may not use have no effect on its scores.
"""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache
from math import log

from .document import Document
from .terms import strength, terms

# For each field of a document: its weight, its usual number of terms, and how far more of them dilute it.
_FIELDS = {
    "names": (2, 6, 0.5),
    "description": (1, 24, 0.5),
    "tags": (1.5, 8, 0.5),
    "parameters": (0.4, 12, 0.65),
    "explanations": (0.4, 60, 0.65),
    "values": (0.6, 12, 0.65),
    "examples": (0.5, 80, 0.75),
}
_SATURATION = 1.2
_MAX_FIELD_CHARACTERS = 4_000
_STEPS = 255  # weights are whole numbers up to this
_COMMON = 200  # a term of more tools than this is scored for all tools at once


class Scope:
    """The slots of the tools that one caller may use."""

    def __init__(self, slots: Collection[int]) -> None:
        self.slots = slots
        self.counts: dict[str, int] = {}  # how many of them have each term


class LexicalIndex:
    def __init__(self) -> None:
        self._postings: dict[str, array[int]] = {}  # slot, weight, slot, weight, …
        self._size = self._width = 0
        self._column = lru_cache(256)(self._pack)

    def add(self, slot: int, document: Document) -> None:
        for term, weight in _weights(document).items():
            if term not in self._postings:
                self._postings[term] = array("I")
            self._postings[term].extend((slot, weight))
        self._size, self._width = self._size + 1, max(self._width, slot + 1)
        self._column.cache_clear()

    def remove(self, slot: int, document: Document) -> None:
        for term in _weights(document):
            postings = self._postings[term]
            place = 2 * postings[::2].index(slot)
            del postings[place : place + 2]
            if not postings:
                del self._postings[term]
        self._size -= 1
        self._column.cache_clear()

    def scores(self, query: str, scope: Scope) -> tuple[list[int], float]:
        """Each slot's score, and the factor that brings a good match of one rare word to about 1."""
        size, columns, rare = len(scope.slots), 0, []
        for term, repeats in Counter(terms(query)).items():
            if postings := self._postings.get(term):
                count = self._count(term, scope)
                rarity = log(1 + (size - count + 0.5) / (count + 0.5))
                factor = round(100 * rarity * strength(term) * 3 * repeats / (repeats + 2)) or 1
                if len(postings) > 2 * _COMMON:
                    columns += factor * self._column(term)
                else:
                    rare.append((factor, iter(postings)))
        scores = array("I", columns.to_bytes(4 * self._width, sys.byteorder)).tolist()
        for factor, pairs in rare:
            for slot, weight in zip(pairs, pairs, strict=True):
                scores[slot] += factor * weight
        return scores, 1 / (100 * _STEPS * log(2 + size))

    def _count(self, term: str, scope: Scope) -> int:
        if len(scope.slots) == self._size:
            return len(self._postings[term]) // 2
        if term not in scope.counts:
            scope.counts[term] = sum(map(scope.slots.__contains__, self._postings[term][::2]))
        return scope.counts[term]

    def _pack(self, term: str) -> int:
        """The term's weights as one long integer, 32 bits a slot. Python multiplies and adds such integers
        in C, which does the work of an array library. No query is long enough for a sum to spill over."""
        column, pairs = array("I", bytes(4 * self._width)), iter(self._postings[term])
        for slot, weight in zip(pairs, pairs, strict=True):
            column[slot] = weight
        return int.from_bytes(column, sys.byteorder)


def _weights(document: Document) -> dict[str, int]:
    found: defaultdict[str, float] = defaultdict(float)
    for field, (weight, usual, dilution) in _FIELDS.items():
        if text := getattr(document, field):
            counts = Counter(
                terms((text if isinstance(text, str) else "\n".join(text))[:_MAX_FIELD_CHARACTERS])
            )
            each = weight / (1 - dilution + dilution * counts.total() / usual)
            for term, count in counts.items():
                found[term] += each * count
    return {term: round(_STEPS * amount / (amount + _SATURATION)) or 1 for term, amount in found.items()}
