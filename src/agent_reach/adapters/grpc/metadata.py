"""Headers as gRPC metadata, which takes fewer names and values."""

import re

from ...config.source import SpecError
from ..http.wire import Unsendable

Metadata = tuple[tuple[str, str], ...]

_is_name = re.compile(r"(?!grpc-|(content-type|user-agent)$)[0-9a-z_.-]+(?<!-bin)").fullmatch


def check_name(name: str, *path: str) -> None:
    if not _is_name(name.lower()):
        raise SpecError(f"{name!r} is not a name of gRPC's text metadata that can be set. Change it.", *path)


def as_metadata(headers: dict[str, str]) -> Metadata:
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise Unsendable(f"gRPC takes only printable ASCII in the metadata {name}. Correct its value.")
    return tuple(headers.items())
