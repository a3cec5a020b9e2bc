"""What operators have published through the API: numbered files in the state folder, laid over the config.

Each revision is whole and never changes, so rolling back is publishing an earlier one again.
"""

import os
import tempfile
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..core.jsontext import encode
from ..core.state import make_state_dir
from .settings import Count, Section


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
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "published"

    def numbers(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.json") if path.stem.isdecimal())

    def latest(self) -> int:
        return max(self.numbers(), default=0)

    def path(self, number: int) -> Path:
        return self._folder / f"{number}.json"

    def save(self, revision: Revision) -> bool:
        """False if another process has just taken this number."""
        make_state_dir(self._folder.parent)
        self._folder.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder) as draft:
            draft.write(revision.as_file())
            draft.flush()
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, self.path(revision.number))
            except FileExistsError:
                return False
        return True


def replaces(new: dict[str, Any], old: dict[str, Any]) -> bool:
    """Whether a published tool takes another's place, or stands beside it as another version."""
    if new.get("name") != old.get("name"):
        return False
    if new.get("version") is None or old.get("version") is None:
        return bool(new.get("canary")) == bool(old.get("canary"))
    return str(new["version"]) == str(old["version"])
