"""A name for each operation. It doesn't depend on their order, so it never moves to another one."""

import re
from collections import Counter
from hashlib import sha256

_MAX_LENGTH = 160


def operation_names(operations: list[tuple[str, str, str]]) -> list[str]:
    """From the operationId, the method and the path of each. They differ in the form that models see, too."""
    declared = [_legal(id) for id, _, _ in operations]
    routes = [_legal(f"{method.lower()} {_words(path)}") for _, method, path in operations]
    digests = [sha256(f"{method} {path}".encode()).hexdigest()[:8] for _, method, path in operations]

    counts = Counter(map(_as_seen, declared))
    kept = [bool(name) and counts[_as_seen(name)] == 1 and len(name) <= _MAX_LENGTH for name in declared]
    names = [
        name if keep else f"{name}_{route}".lstrip("_")[:_MAX_LENGTH]
        for name, keep, route in zip(declared, kept, routes, strict=True)
    ]
    counts = Counter(map(_as_seen, names))
    return [
        name if keep or counts[_as_seen(name)] == 1 else f"{name}_{digest}"
        for name, keep, digest in zip(names, kept, digests, strict=True)
    ]


def _words(path: str) -> str:
    return re.sub(r"\W+", " ", path.replace("{", " by ").removesuffix(".json"))


def _legal(name: str) -> str:
    return "_".join(re.findall(r"[\w.-]+", name)).strip(".")


def _as_seen(name: str) -> str:
    return name.replace(".", "_").lstrip("_")
