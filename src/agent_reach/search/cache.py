"""Vectors on disk, by model and text, so that a restart embeds only what has changed."""

import logging
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

import numpy as np

from ..core.state import make_state_dir
from .encoder import Array

log = logging.getLogger("agent_reach")

_KEPT_DAYS = 30


class VectorCache:
    """Its methods block. If the file can't be used, search goes on without it."""

    def __init__(self, state_dir: Path, model: str) -> None:
        self._path = state_dir / "vectors.db"
        self._model = model
        self._warned = False

    def read(self, texts: Sequence[str]) -> dict[str, Array]:
        found, today = {}, _today()
        with self._optional(), closing(self._connect()) as db, db:
            for text in texts:
                key = self._key(text)
                if row := db.execute("select vector, used from vectors where key = ?", [key]).fetchone():
                    found[text] = np.frombuffer(row[0], np.float32)
                    if row[1] != today:
                        db.execute("update vectors set used = ? where key = ?", [today, key])
            db.execute("delete from vectors where used < ?", [today - _KEPT_DAYS])
        return found

    def write(self, vectors: Mapping[str, Array]) -> None:
        rows = [(self._key(text), _today(), vector.tobytes()) for text, vector in vectors.items()]
        with self._optional(), closing(self._connect()) as db, db:
            db.executemany("replace into vectors values (?, ?, ?)", rows)

    def _connect(self) -> sqlite3.Connection:
        make_state_dir(self._path.parent)
        db = sqlite3.connect(self._path)
        db.execute("create table if not exists vectors (key blob primary key, used integer, vector blob)")
        return db

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if not self._warned:
                log.warning(
                    "Vectors are not being cached in %s (%s). It is safe to delete.", self._path, error
                )
            self._warned = True

    def _key(self, text: str) -> bytes:
        return sha256(f"{self._model}\0{text}".encode(errors="replace")).digest()


def _today() -> int:
    return int(time.time() // 86_400)
