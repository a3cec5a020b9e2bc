"""Tool names, and the form of them that every model provider takes."""

import re
from hashlib import sha256

from ..config.source import SpecError

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")


def check_name(name: str) -> None:
    if re.search(r"[\s/\\]", name) or not name.isprintable() or len(name) > 255 or not name.strip("."):
        raise SpecError(f"{name!r} can't be a name. Use up to 255 characters, without spaces or slashes.")


def wire_name(name: str, max_length: int) -> str:
    """`library.find_book` becomes `library_find_book`. It depends on the name alone, so it is stable."""
    safe = _UNSAFE.sub("_", name.replace(".", "_"))
    if not (safe[0].isalpha() or safe[0] == "_"):
        safe = f"_{safe}"
    if name.isascii() and len(safe) <= max_length:
        return safe
    # Text was lost, so a digest keeps such names apart.
    stem = safe.strip("_")[: max_length - 9]
    return f"{stem if stem[:1].isalpha() else 'tool'}_{sha256(name.encode()).hexdigest()[:8]}"
