"""What operators have published through the API: numbered revisions, laid over the config.

Each revision is whole and never changes, so rolling back is publishing an earlier one again.
"""

import os
import sqlite3
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..core.jsontext import encode
from ..core.state import create_whole, make_state_dir
from ..store.database import StoreUnavailable, pending
from ..store.store import Store
from .settings import Count, Section

_MIGRATIONS = [["CREATE TABLE revisions (number INTEGER NOT NULL UNIQUE, content BLOB NOT NULL)"]]
_ADD = "INSERT INTO revisions VALUES (?, ?) ON CONFLICT DO NOTHING"


class Revision(Section, kw_only=True):
    format: Literal[1] = 1
    number: Count = 0
    undoes_to: Count = 0  # where a rollback goes from here
    at: str = ""
    note: str = ""
    tools: list[Any] = msgspec.field(default_factory=list)
    changes: dict[str, Any] = msgspec.field(default_factory=dict)  # by `name` or `name@version`

    def as_file(self) -> bytes:
        return msgspec.json.format(encode(self)) + b"\n"


class Published:
    """As files in the state folder. Its methods block."""

    unknown: StoreUnavailable | None = None  # why the latest revision has never been seen

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "published"

    def numbers(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.json") if path.stem.isdecimal())

    def latest(self) -> int:
        return max(self.numbers(), default=0)

    def path(self, number: int) -> Path:
        return self._folder / f"{number}.json"

    def read(self, number: int) -> bytes:
        """Raises `FileNotFoundError`."""
        return self.path(number).read_bytes()

    def save(self, revision: Revision) -> bool:
        """False if another process has just taken this number."""
        make_state_dir(self._folder.parent)
        self._folder.mkdir(exist_ok=True)
        return create_whole(self.path(revision.number), revision.as_file())

    def as_databases(self) -> dict[str, sqlite3.Connection]:
        """In the form that a move into PostgreSQL takes."""
        if not (numbers := self.numbers()):
            return {}
        database = sqlite3.connect(":memory:")
        for statement in [*pending("", _MIGRATIONS, 0), f"PRAGMA user_version = {len(_MIGRATIONS)}"]:
            database.execute(statement)
        database.executemany(_ADD, [(number, self.read(number)) for number in numbers])
        return {"published": database}


class SharedPublished(Published):
    """In PostgreSQL. A copy of the latest stays in the state folder, so a node can start during an outage."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.folder)
        self._engine = store.engine("published", _MIGRATIONS, serial=False)
        self._copy = store.folder / "last-published.json"
        self._in_turn = threading.Lock()  # so that a slow look can't bring an older revision back
        self._last: tuple[int, bytes] | None = None

    def numbers(self) -> list[int]:
        return [number for (number,) in self._select("SELECT number FROM revisions ORDER BY number")]

    def latest(self) -> int:
        """The last that is known, while PostgreSQL can't be asked."""
        try:
            with self._in_turn:
                number = self._select("SELECT max(number) FROM revisions")[0][0] or 0
                if not self._last or self._last[0] != number:
                    self._remember(number, self._fetch(number) if number else Revision().as_file())
        except StoreUnavailable as error:
            if not self._last:
                try:
                    content = self._copy.read_bytes()
                    self._last = msgspec.json.decode(content)["number"], content
                except (OSError, ValueError):
                    self.unknown = error
        return self._last[0] if self._last else 0

    def path(self, number: int) -> Path:
        return Path(f"published revision {number}.json")  # only a name, for faults

    def read(self, number: int) -> bytes:
        last = self._last
        return last[1] if last and last[0] == number else self._fetch(number)

    def save(self, revision: Revision) -> bool:
        row = revision.number, revision.as_file()
        with self._in_turn:
            if saved := self._engine.write(lambda connection: connection.execute(_ADD, row).rowcount == 1):
                self._remember(*row)
        return saved

    def _fetch(self, number: int) -> bytes:
        for (content,) in self._select("SELECT content FROM revisions WHERE number = ?", number):
            return bytes(content)
        raise FileNotFoundError(number)

    def _select(self, query: str, *values: int) -> list[Any]:
        return self._engine.read(lambda connection: connection.execute(query, values).fetchall())

    def _remember(self, number: int, content: bytes) -> None:
        self._last, self.unknown = (number, content), None
        with suppress(OSError):  # a read-only folder costs only that start
            with tempfile.NamedTemporaryFile(dir=make_state_dir(self._copy.parent), delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, self._copy)


def published_in(store: Store) -> Published:
    return SharedPublished(store) if store.shared else Published(store.folder)


def replaces(new: dict[str, Any], old: dict[str, Any]) -> bool:
    """Whether a published tool takes another's place, or stands beside it as another version."""
    if new.get("name") != old.get("name"):
        return False
    if new.get("version") is None or old.get("version") is None:
        return bool(new.get("canary")) == bool(old.get("canary"))
    return str(new["version"]) == str(old["version"])
