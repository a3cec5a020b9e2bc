"""The indexed tools, kept in step with the registry. One thread at a time may use it."""

import heapq
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ..core.caller import Caller
from ..registry.registry import Registry
from ..registry.tool import Tool
from .document import Document, document
from .lexical import LexicalIndex, Scope

if TYPE_CHECKING:
    from .vectors import Similarities

_WORDS_BESIDE_MEANING = 0.2  # the weight of the lexical score, where that of the cosine is 1


class Hit(NamedTuple):
    tool: Tool
    score: float
    exact: bool  # the query is its name or an alias


class Catalog:
    def __init__(self, registry: Callable[[], Registry]) -> None:
        self.documents: list[Document | None] = []  # by slot; replaced whenever one changes
        self._current = registry
        self._registry = Registry([])
        self._slots: dict[str, int] = {}
        self._index = LexicalIndex()
        self._view = lru_cache(32)(self._visible)

    def update(self) -> list[Document | None]:
        registry = self._current()
        if registry is self._registry:
            return self.documents
        tools = {tool.name: tool for tool in registry.tools if not tool.built_in}
        documents = self.documents.copy()
        for name in self._slots.keys() - tools.keys():
            self._put(documents, self._slots.pop(name), None)
        free = [slot for slot, held in enumerate(documents) if held is None]
        for name, tool in tools.items():
            if name not in self._slots:
                self._slots[name] = free.pop() if free else len(documents)
                documents += [None] * (self._slots[name] == len(documents))
            self._put(documents, self._slots[name], document(tool))
        if documents != self.documents:
            self.documents = documents
        self._registry = registry
        self._view.cache_clear()
        return self.documents

    def _put(self, documents: list[Document | None], slot: int, new: Document | None) -> None:
        if (old := documents[slot]) != new:
            if old:
                self._index.remove(slot, old)
            if new:
                self._index.add(slot, new)
            documents[slot] = new
        time.sleep(0)  # hands the interpreter to the event loop, which would otherwise wait 5 ms for it

    def _visible(self, caller: Caller) -> tuple[dict[int, Tool], Scope]:
        tools = {self._slots[t.name]: t for t in self._registry.visible_to(caller) if not t.built_in}
        return tools, Scope(tools)

    def rank(self, query: str, caller: Caller, limit: int, meaning: "Similarities | None") -> list[Hit]:
        """The caller's best tools. Among equals, the one that was declared first wins."""
        documents = self.update()
        tools, scope = self._view(caller)
        counted, scale = self._index.scores(query, scope)
        scores: list[int] | list[float] = counted
        if meaning and meaning.documents is documents:
            scores, scale = meaning.plus(counted, _WORDS_BESIDE_MEANING * scale), 1
        best = heapq.nlargest(limit, tools, scores.__getitem__)
        hits = [Hit(tools[slot], round(scores[slot] * scale, 4), False) for slot in best if scores[slot] > 0]
        named = self._registry.find(name := query.strip())
        if (
            not named
            or named.refusal(caller)
            or name not in (named.name, named.wire_name, *named.spec.aliases)
        ):
            return hits
        top = max([1.0, *(hit.score for hit in hits)])
        return [Hit(named, top, True), *(hit for hit in hits if hit.tool.name != named.name)][:limit]
