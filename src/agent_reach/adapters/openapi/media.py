"""Chooses among the media types that an operation takes and gives."""

from collections.abc import Iterable, Sequence

from ...net.message import has_control_character

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BYTES = "application/octet-stream"

_FILES = ("image/", "audio/", "video/", "application/pdf", "application/zip", BYTES)


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_media_type(text: str) -> bool:
    return "/" in essence(text) and text.isascii() and not has_control_character(text)


def is_json(media_type: str) -> bool:
    bare = essence(media_type)
    return bare.endswith(("/json", "+json")) or "/x-amz-json" in bare


def is_json_lines(media_type: str) -> bool:
    return essence(media_type).endswith(("ndjson", "jsonl", "jsonlines"))


def is_text(media_type: str) -> bool:
    bare = essence(media_type)
    return bare.startswith("text/") or bare.endswith(("xml", "yaml", "graphql", "sql", "jwt"))


def is_range(media_type: str) -> bool:
    return "*" in essence(media_type)


def rank(media_type: str, preferred: Sequence[str]) -> tuple[int, int]:
    """Lower is better: the operator's choice, then the forms that carry structure best."""
    bare = essence(media_type)
    order = [
        bare == JSON,
        is_json(bare) and not is_range(bare) and "json-patch" not in bare,  # a patch has a shape of its own
        is_json(bare),
        bare == FORM,
        bare == MULTIPART,
        bare in ("*/*", "application/*"),
        True,
    ]
    wanted = [*map(essence, preferred), bare]
    return wanted.index(bare), order.index(True)


def accept(produced: Iterable[str]) -> str | None:
    """JSON where it is offered, since a model reads that best. Files stay acceptable: an operation that
    lists both mostly keeps JSON for its errors."""
    offered = [media_type for media_type in dict.fromkeys(produced) if is_media_type(media_type)]
    best = min(filter(is_json, offered), key=lambda t: (rank(t, ()), len(t)), default=None)
    if best is None or is_range(best):
        return ", ".join(offered) or None
    return ", ".join([best, *(f"{essence(t)};q=0.5" for t in offered if essence(t).startswith(_FILES))])
