"""The state folder, and the key files in it."""

import os
import secrets
import tempfile
from pathlib import Path

CALLER_KEY_FILE = "caller.key"
OPERATOR_KEY_FILE = "operator.key"
MOVED_FILE = "moved-to-postgresql"
STORED_KEYS_FILE = "access.db"


def make_state_dir(folder: Path) -> Path:
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def read_key(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig").strip() or None
    except OSError:
        return None


def new_key() -> str:
    return f"ar_{secrets.token_urlsafe(32)}"


def ensure_key(path: Path) -> str:
    """The key in this file, made first if there is none. Processes that start together get the same one."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=make_state_dir(path.parent)) as draft:
            print(new_key(), file=draft, flush=True)
            os.fsync(draft.fileno())
            try:  # noqa: SIM105
                os.link(draft.name, path)
            except FileExistsError:
                pass
    if key := read_key(path):
        return key
    raise OSError(f"{path} is empty or can't be read. Delete it, and a new key is made.")
