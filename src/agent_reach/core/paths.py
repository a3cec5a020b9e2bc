"""Places inside a JSON value."""

import json
from collections.abc import Iterable, Mapping

Step = str | int
Path = tuple[Step, ...]


def spell(path: Iterable[Step], root: str = "") -> str:
    """`items[0].sku`, which is a JSONPath when the root is `$`."""
    text = root
    for step in path:
        if isinstance(step, str) and step.isidentifier():
            text += f".{step}" if text else step
        else:
            text += f"[{json.dumps(step, ensure_ascii=False)}]" if text or isinstance(step, int) else step
    return text


def renamed(path: Path, names: Mapping[str, str]) -> Path:
    return tuple(names.get(step, step) if isinstance(step, str) else step for step in path)
