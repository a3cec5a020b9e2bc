"""A gateway's search. Nothing is loaded or indexed before the first query."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..config.load import Config
from ..config.settings import EmbeddingSettings
from ..core.caller import Caller
from ..registry.registry import Registry

if TYPE_CHECKING:
    from .catalog import Catalog, Hit
    from .embeddings import Embeddings

T = TypeVar("T")

MAX_QUERY_CHARACTERS = 2_000
_WORDS_ALONE = "This search went by words alone, because the embeddings {}."


class Found(NamedTuple):
    hits: "list[Hit]"
    warnings: list[str]


class Finder:
    def __init__(self, config: Config, registry: Callable[[], Registry]) -> None:
        self._registry = registry
        self._catalog: Catalog | None = None
        # A thread of its own: calls never queue behind a search, and the catalog needs no lock.
        self._thread = ThreadPoolExecutor(1, "search")
        self._embeddings: Embeddings | None = None
        if settings := config.settings.search.embeddings:
            from . import embeddings

            with config.source.at("search", "embeddings").catching():
                given = settings if isinstance(settings, EmbeddingSettings) else EmbeddingSettings()
                self._embeddings = embeddings.Embeddings(given, config)

    async def search(self, query: str, caller: Caller, limit: int) -> Found:
        query, meaning, warnings = query[:MAX_QUERY_CHARACTERS], None, []
        if self._embeddings and query.strip():
            documents = await self._in_thread(lambda catalog: catalog.update())
            index = await self._embeddings.index_for(query)
            if any(documents) and not (meaning := await index.compare(query, documents)):
                why = "are failing; the gateway's log has the cause" if index.trouble else "aren't ready"
                warnings.append(_WORDS_ALONE.format(why))
        return Found(
            await self._in_thread(lambda catalog: catalog.rank(query, caller, limit, meaning)), warnings
        )

    async def prepare(self, query: str = "") -> None:
        """Waits, however long it takes, until the tools are indexed for queries in this one's language."""
        documents = await self._in_thread(lambda catalog: catalog.update())
        if self._embeddings and any(documents):
            index = await self._embeddings.index_for(query[:MAX_QUERY_CHARACTERS])
            while update := index.start_update(await self._in_thread(lambda catalog: catalog.update())):
                await asyncio.wait([update])

    def _in_thread(self, work: "Callable[[Catalog], T]") -> asyncio.Future[T]:
        def run() -> T:
            if self._catalog is None:
                from .catalog import Catalog

                self._catalog = Catalog(self._registry)
            return work(self._catalog)

        return asyncio.get_running_loop().run_in_executor(self._thread, run)

    def health(self) -> dict[str, Any]:
        failing = self._embeddings and any(index.trouble for index in self._embeddings.indexes.values())
        return {"status": "degraded" if failing else "ok", "embeddings": bool(self._embeddings)}

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._embeddings:
            await self._embeddings.close()
