"""The contract between the vector index and a source of embeddings."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]


class EncoderError(Exception):
    """The message is for the operator's log."""


class Encoder(Protocol):
    batch: int  # the most texts to hand over at once

    async def open(self) -> str:
        """Makes it ready, again after a failure. Gives a text that changes whenever its vectors would."""

    async def encode(self, texts: Sequence[str]) -> Array:
        """A row for each text."""

    async def close(self) -> None: ...
