"""Embeddings from an endpoint in OpenAI's form."""

from collections.abc import Sequence

import msgspec
import numpy as np

from ..core import jsontext
from ..credentials.secrets import Secret, Secrets, SecretUnavailable
from ..net.client import HttpClient
from ..net.guard import Guard
from ..net.message import HttpRequest, TransportFailure
from .encoder import Array, EncoderError

_TIMEOUT_S = 60
_MAX_REPLY_BYTES = 32 * 2**20


class _Item(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Item]


class RemoteEncoder:
    batch = 10  # the lowest limit among the usual services

    def __init__(self, url: str, model: str, guard: Guard, secrets: Secrets, key: Secret | None) -> None:
        self._url = url.rstrip("/").removesuffix("/embeddings")
        self._model = model
        self._http = HttpClient(self._url, guard)
        self._secrets = secrets
        self._key = key

    async def open(self) -> str:
        """A server may put another model under the same name, which mostly shows in the length."""
        self._secrets.refresh()
        return f"{self._url} {self._model} {(await self.encode(['tools'])).shape[1]}"

    async def encode(self, texts: Sequence[str]) -> Array:
        headers = {"content-type": "application/json"}
        body = jsontext.encode({"model": self._model, "input": texts, "encoding_format": "float"})
        try:
            if self._key:
                headers["authorization"] = f"Bearer {await self._key.fetch()}"
            request = HttpRequest("POST", "/embeddings", [], headers, body)
            reply = await self._http.send(request, _TIMEOUT_S, _MAX_REPLY_BYTES, is_write=True)
            if reply.status != 200:
                said = self._secrets.scrub(reply.body)[:200].decode(errors="replace")
                raise ValueError(f"it answered HTTP {reply.status}: {said!r}")
            items = sorted(msgspec.json.decode(reply.body, type=_Reply).data, key=lambda item: item.index)
            vectors = np.array([item.embedding for item in items], np.float32)
            if len(items) != len(texts) or not vectors.size:
                raise ValueError("it did not give one vector for each text")
        except (TransportFailure, SecretUnavailable, ValueError) as error:
            raise EncoderError(f"The endpoint {self._url} can't be used: {error}") from None
        return vectors

    async def close(self) -> None:
        await self._http.close()
