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


def create_whole(path: Path, content: bytes) -> bool:
    """Nobody ever sees a part of the file. False if another process has made it first."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return False
    return True


def ensure_key(path: Path) -> str:
    """The key in this file, made first if there is none. Processes that start together get the same one."""
    if not path.exists():
        make_state_dir(path.parent)
        create_whole(path, f"{new_key()}\n".encode())
    if key := read_key(path):
        return key
    raise OSError(f"{path} is empty or can't be read. Delete it, and a new key is made.")
