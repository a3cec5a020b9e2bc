"""The tools' vectors under one model. They are made in the background, and no query waits long for them."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..config.settings import EmbeddingSettings
from .cache import VectorCache
from .document import Document
from .encoder import Array, Encoder, EncoderError

log = logging.getLogger("agent_reach")

Documents = list[Document | None]

_MAX_CHARACTERS = 1_000
_MAX_EXAMPLES = 20
_OWN_WEIGHT = 2  # a tool's own text counts as much as this many of its examples
_MAX_LATE = 3  # queries in a row, which then count as a failure
_REST_S = 30  # after a failure


class Similarities(NamedTuple):
    """A query beside these documents. The work is done by `plus`, in the thread that ranks."""

    documents: Documents
    matrix: Array
    query: Array

    def plus(self, scores: list[int], weight: float) -> list[float]:
        # Row by row, since a matrix product would wake a thread on every core.
        total: list[float] = (np.vecdot(self.matrix, self.query) + weight * np.array(scores)).tolist()
        return total


class VectorIndex:
    def __init__(self, encoder: Encoder, settings: EmbeddingSettings, state_dir: Path) -> None:
        self.trouble: str | None = None
        self._encoder = encoder
        self._settings = settings
        self._state_dir = state_dir
        self._cache: VectorCache | None = None  # while the encoder is open
        self._documents: Documents = []
        self._matrix: Array = np.zeros((0, 0), np.float32)
        self._update: asyncio.Task[None] | None = None
        self._waited_until = self._rests_until = 0.0
        self._late = 0

    async def compare(self, query: str, documents: Documents) -> Similarities | None:
        """None if the vectors aren't ready in time, or the model is failing."""
        wait_s = self._settings.wait_ms / 1000
        if update := self.start_update(documents):
            await asyncio.wait([update], timeout=max(0, self._waited_until - time.monotonic()))
        if self._documents is not documents:
            return None
        matrix = self._matrix
        try:
            async with asyncio.timeout(wait_s):
                [vector] = await self._encode([self._settings.query_prefix + query[:_MAX_CHARACTERS]])
            if len(vector) != matrix.shape[1]:
                raise EncoderError("The model's vectors have changed their length.")
        except TimeoutError:
            self._late += 1
            if self._late >= _MAX_LATE:
                self._fail(EncoderError("The model keeps taking longer than search.embeddings.wait_ms."))
            return None
        except EncoderError as error:
            self._fail(error)
            return None
        self._late = 0
        return Similarities(documents, matrix, vector)

    def start_update(self, documents: Documents) -> asyncio.Task[None] | None:
        """The update that is under way, if one is needed."""
        if self._update and not self._update.done():
            return self._update
        if documents is self._documents or time.monotonic() < self._rests_until:
            return None
        self._waited_until = time.monotonic() + self._settings.wait_ms / 1000
        self._update = asyncio.create_task(self._embed(documents))
        return self._update

    async def _embed(self, documents: Documents) -> None:
        try:
            if self._cache is None:
                self._cache = VectorCache(self._state_dir, await self._encoder.open())
            cache = self._cache
            kept, wanted = await asyncio.to_thread(self._plan, documents)
            known = await asyncio.to_thread(cache.read, wanted)
            missing = [text for text in wanted if text not in known]
            for start in range(0, len(missing), self._encoder.batch):
                texts = missing[start : start + self._encoder.batch]
                made = dict(zip(texts, await self._encode(texts), strict=True))
                await asyncio.to_thread(cache.write, made)
                known |= made
            self._matrix = await asyncio.to_thread(self._assemble, documents, kept, known)
            self._documents, self.trouble = documents, None
        except (EncoderError, OSError, ValueError) as error:
            self._fail(error)

    def _plan(self, documents: Documents) -> tuple[dict[int, Array], list[str]]:
        """The rows that stay, and the texts of the rest."""
        pairs = enumerate(zip(documents, self._documents, self._matrix, strict=False))
        kept = {slot: row for slot, (new, old, row) in pairs if new is old}
        changed = (document for slot, document in enumerate(documents) if document and slot not in kept)
        return kept, list(dict.fromkeys(text for document in changed for text in self._texts(document)))

    def _texts(self, document: Document) -> list[str]:
        """Its own text, then its examples, which read like queries."""
        time.sleep(0)  # hands the interpreter to the event loop
        examples = [self._settings.query_prefix + text for text in document.examples[:_MAX_EXAMPLES] if text]
        return [text[:_MAX_CHARACTERS] for text in (self._settings.tool_prefix + document.summary, *examples)]

    def _assemble(self, documents: Documents, kept: dict[int, Array], known: dict[str, Array]) -> Array:
        width = len(next(iter((known or kept).values()), ()))
        matrix = np.zeros((len(documents), width), np.float32)
        for slot, document in enumerate(documents):
            if slot in kept:
                matrix[slot] = kept[slot]
            elif document:
                own, *examples = (known[text] for text in self._texts(document))
                matrix[slot] = _unit(sum(examples, _OWN_WEIGHT * own))
        return matrix

    async def _encode(self, texts: Sequence[str]) -> Array:
        return _unit(await self._encoder.encode(texts))

    def _fail(self, error: Exception) -> None:
        if time.monotonic() >= self._rests_until:
            log.warning("Search goes by words alone for now. %s", error)
        self.trouble, self._rests_until = str(error), time.monotonic() + _REST_S
        self._cache, self._documents = None, []  # it may come back as another model

    async def close(self) -> None:
        if self._update:
            self._update.cancel()
            with suppress(asyncio.CancelledError):
                await self._update
        await self._encoder.close()


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
