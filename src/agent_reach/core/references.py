"""References to secrets, and those that are read on this machine: `env:NAME` and `file:PATH`."""

import os
from pathlib import Path

from .renewing import Unavailable


def read_reference(reference: str, folder: Path) -> str:
    """It blocks. Raises `Unavailable`, whose message names the reference and never a value."""
    kind, _, name = (part.strip() for part in reference.partition(":"))
    if kind == "env":
        if value := os.environ.get(name, "").strip():
            return value
        raise Unavailable(f"The environment variable {name} is not set, or is empty.")
    try:
        if value := (folder / os.path.expanduser(name)).read_text("utf-8-sig").strip():
            return value
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise Unavailable(f"The secret file {name} can't be read: {reason}.") from None
    raise Unavailable(f"The secret file {name} is empty.")


def is_reference(text: str) -> bool:
    return text.startswith(("env:", "file:", "vault:")) and not text.startswith("file://")
