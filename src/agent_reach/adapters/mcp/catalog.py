"""A server's tool definitions: what changed, what is pinned, and the operations that they make."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...core import jsontext
from ...core.caller import wildcards
from ...core.handler import Effect
from ...core.peer import Json
from ...core.state import make_state_dir
from ...schema.validation import InvalidSchema, Schema
from ..importing import Operation
from .protocol import part
from .settings import McpSettings

# All that a model reads, or that decides how a tool is called.
_PINNED_KEYS = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")


class Catalog:
    """The definitions last accepted are kept in the state folder, so a change shows across a restart."""

    def __init__(
        self, backend: str, settings: McpSettings, state_dir: Path, warn: Callable[[str], None]
    ) -> None:
        self._backend = backend
        self._file = state_dir / "mcp" / f"{quote(backend, safe='')}.json"
        self._accept = settings.accept
        self._pins = bool(settings.pin)
        self._pinned = wildcards(["*"] if settings.pin is True else settings.pin or []).fullmatch
        self._warn = warn
        self._accepted: dict[str, Json] | None = None  # None until the first listing ever
        self.served: dict[str, Json] = {}
        self.withheld: list[str] = []

    def recall(self) -> None:
        try:
            self.served = self._accepted = dict(_usable(jsontext.decode(self._file.read_bytes(), 300)))
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError) as error:
            if self._pins:
                self._accepted = {}
                self._warn(f"The pins in {self._file} can't be read ({error}). Restore or delete the file.")

    def update(self, listed: list[Any]) -> None:
        before, served, withheld = self._accepted, {}, []
        for name, definition in _usable(listed, self._warn):
            old = before.get(name) if before is not None else definition
            if old != definition:
                keys = [key for key in _PINNED_KEYS if old and old.get(key) != definition.get(key)]
                news = f"The tool {name!r} of {self._backend!r} "
                news += f"has changed its {' and '.join(keys)}" if old else "is new"
                if self._is_pinned(name) and (mark := digest(definition)) not in self._accept:
                    withheld.append(name)
                    self._warn(
                        f"{news}, so it is withheld. To serve it, add {mark!r} to "
                        f"backends.{self._backend}.accept. It now reads: {jsontext.excerpt(definition, 2000)}"
                    )
                    continue
                if old:
                    self._warn(f"{news}.")
            served[name] = definition
        self.served, self.withheld = served, withheld
        self._accepted = {name: old for name, old in (before or {}).items() if self._is_pinned(name)} | served
        if self._accepted != before:
            self._save(list(self._accepted.values()))

    def _is_pinned(self, name: str) -> bool:
        return bool(self._pinned(name) or self._pinned(f"{self._backend}.{name}"))

    def _save(self, definitions: list[Json]) -> None:
        try:
            make_state_dir(self._file.parent.parent)
            self._file.parent.mkdir(exist_ok=True)
            draft = self._file.with_suffix(f".{os.getpid()}")
            draft.write_bytes(jsontext.encode(definitions))
            draft.replace(self._file)
        except OSError as error:
            if self._pins:
                self._warn(f"The pins won't survive a restart: {error}. Make state_dir writable.")

    def effect(self, name: str) -> Effect:
        hints = part(self.served.get(name, {}), "annotations")
        return "read" if hints.get("readOnlyHint") is True else "write"

    def operations(self) -> Iterator[Operation]:
        for name, definition in self.served.items():
            keys = {
                "description": str(definition.get("description") or definition.get("title") or ""),
                "input_schema": part(definition, "inputSchema"),
                "request": {"tool": name},
            }
            if output_schema := part(definition, "outputSchema"):
                with suppress(InvalidSchema):  # it only warns, so a bad one must not stop the calls
                    Schema(output_schema)
                    keys["output_schema"] = output_schema
            legal = re.sub(r"[\s/\\]+", "_", name)
            if legal != name and legal in self.served:
                legal += f"_{sha256(name.encode()).hexdigest()[:8]}"
            yield Operation(legal, self.effect(name), keys, (name,))


def digest(definition: Json) -> str:
    return "sha256:" + sha256(json.dumps(definition, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _usable(listed: list[Any], warn: Callable[[str], None] = lambda _: None) -> Iterator[tuple[str, Json]]:
    for entry in listed:
        name = entry.get("name") if isinstance(entry, dict) else None
        if not (isinstance(name, str) and name.strip(". ") and name.isprintable()):
            warn(f"A tool without a usable name is left out: {jsontext.excerpt(entry)}")
        elif part(entry, "execution").get("taskSupport") != "required":  # which no plain call can run
            yield name, {key: entry[key] for key in _PINNED_KEYS if entry.get(key) is not None}
