"""The configured embedding models, and which of them reads a query."""

import asyncio
import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..config.load import Config
from ..config.settings import EmbeddingSettings
from ..config.source import SpecError, under
from ..credentials.outbound import Outbound

if TYPE_CHECKING:
    from .encoder import Encoder
    from .vectors import VectorIndex

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_LOCAL_NEEDS = ("numpy", "onnx", "onnxruntime", "tokenizers", "safetensors", "huggingface_hub")


class Embeddings:
    """Making one checks the settings and loads nothing. Raises `SpecError`."""

    def __init__(self, settings: EmbeddingSettings, config: Config) -> None:
        if not all(map(find_spec, _LOCAL_NEEDS[:1] if settings.url else _LOCAL_NEEDS)):
            raise SpecError("Embeddings need the extra `embeddings`. Install it, or remove this key.")
        if settings.url and not settings.model:
            raise SpecError("An endpoint needs the name of its model. Add `model`.", "url")
        if settings.api_key and not settings.url:
            raise SpecError("A key is for an endpoint. Add `url`, or remove the key.", "api_key")
        self._settings, self._state_dir = settings, config.state_dir
        self._english = settings.model or ENGLISH_MODEL
        self._other = settings.multilingual_model or settings.model or MULTILINGUAL_MODEL
        maker = _remote if settings.url else _local
        self._makers: dict[str, Callable[[], Encoder]] = {}
        for key, model in (("model", self._english), ("multilingual_model", self._other)):
            if model not in self._makers:
                self._makers[model] = maker(key, model, settings, config)
        self.indexes: dict[str, VectorIndex] = {}

    async def index_for(self, query: str) -> "VectorIndex":
        """An English model is the better one for English, and misleads on other scripts."""
        model = self._english if _is_latin(query) else self._other
        if model not in self.indexes:
            vectors = await asyncio.to_thread(import_module, ".vectors", __package__)
            if model not in self.indexes:
                self.indexes[model] = vectors.VectorIndex(
                    self._makers[model](), self._settings, self._state_dir
                )
        return self.indexes[model]

    async def close(self) -> None:
        await asyncio.gather(*(index.close() for index in self.indexes.values()))


def _is_latin(text: str) -> bool:
    """A few Chinese characters say as much as a line of English, so a small share of them decides."""
    letters = [] if text.isascii() else [character for character in text if character.isalpha()]
    return 10 * sum(letter > "\u024f" for letter in letters) <= len(letters)


def _local(key: str, model: str, settings: EmbeddingSettings, config: Config) -> "Callable[[], Encoder]":
    folder = config.folder / os.path.expanduser(model)
    if folder.is_dir():
        model = str(folder)
    elif model.startswith((".", "~")) or os.path.isabs(model) or model.count("/") > 1:
        raise SpecError(
            f"There is no folder {folder}. Correct it, or name a model like {ENGLISH_MODEL}.", key
        )

    def make() -> "Encoder":
        from .local import LocalEncoder

        return LocalEncoder(model)

    return make


def _remote(key: str, model: str, settings: EmbeddingSettings, config: Config) -> "Callable[[], Encoder]":
    outbound, url = Outbound.of(config), settings.url or ""
    secrets = outbound.secrets()
    with under("url"):
        guard = outbound.guard(url)
    with under("api_key"):
        api_key = secrets.reference(settings.api_key) if settings.api_key else None

    def make() -> "Encoder":
        from .remote import RemoteEncoder

        return RemoteEncoder(url, model, guard, secrets, api_key)

    return make
