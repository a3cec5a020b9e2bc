"""Files as arguments. The content comes from the caller: nothing is ever read from the gateway's disk."""

import base64
import mimetypes
import secrets
from typing import Any, NamedTuple

from ...core.jsontext import as_text
from ..http import wire
from . import media
from .loose import Json

# The object is a superset of a binary result, so a download can be passed on as it is.
_FORMS = [
    {"type": "string", "description": "The file's text. Not a path or a URL."},
    {
        "type": "object",
        "required": ["data", "encoding"],
        "properties": {
            "data": {"type": "string", "description": "The file's content."},
            "encoding": {"enum": ["text", "base64"]},
            "filename": {"type": "string"},
            "content_type": {"type": "string"},
        },
        "additionalProperties": False,
    },
]
_QUOTED = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C", "\0": "%00"})


class Part(NamedTuple):
    name: str
    content: bytes
    content_type: str | None = None
    filename: str | None = None


def is_file(schema: Json) -> bool:
    if schema.get("format") == "binary":
        return True
    declared = schema.get("contentMediaType")
    return bool(declared) and "contentEncoding" not in schema and not media.is_json(str(declared))


def file_schema(declared: Json) -> Json:
    return {key: declared[key] for key in ("title", "description") if key in declared} | {"anyOf": _FORMS}


def file_part(name: str, value: Any, declared: list[str]) -> Part:
    """`declared` lists the media types that the document allows."""
    given = value if isinstance(value, dict) else {"data": value}
    data = as_text(given.get("data", ""))
    try:
        is_base64 = given.get("encoding") == "base64"
        content = base64.b64decode("".join(data.split()), validate=True) if is_base64 else data.encode()
    except ValueError:
        raise wire.Unsendable(f"{name}.data is not base64. Encode it, or set `encoding` to text.") from None
    filename = as_text(given.get("filename") or name)
    fixed = [media_type for media_type in declared if not media.is_range(media_type)]
    guessed = mimetypes.guess_type(filename)[0]
    content_type = given.get("content_type") or (fixed[0] if fixed and guessed not in fixed else guessed)
    return Part(name, content, wire.header_value("content-type", content_type or media.BYTES), filename)


def multipart(parts: list[Part]) -> tuple[str, bytes]:
    """The boundary and the body. A caller can't guess the boundary, so can't forge a part."""
    boundary, chunks = secrets.token_hex(16), []
    for name, content, content_type, filename in parts:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name.translate(_QUOTED)}"'
        if filename is not None:
            head += f'; filename="{filename.translate(_QUOTED)}"'
        if content_type:
            head += f"\r\nContent-Type: {content_type}"
        chunks += [head.encode(), b"\r\n\r\n", content, b"\r\n"]
    return boundary, b"".join([*chunks, f"--{boundary}--\r\n".encode()])
