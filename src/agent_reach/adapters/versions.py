"""The files that a backend was made from, so that a reload can tell when it is outdated."""

from pathlib import Path


class FileVersions:
    """Its methods block."""

    def __init__(self) -> None:
        self._seen: dict[Path, tuple[int, ...]] = {}

    def note(self, *paths: Path) -> None:
        self._seen |= {path: _version(path) for path in paths}

    def have_changed(self) -> bool:
        return any(_version(path) != version for path, version in self._seen.items())


def _version(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino
