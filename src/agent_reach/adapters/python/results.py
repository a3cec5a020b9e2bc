"""What a function returns, as JSON."""

from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec

from ...core import jsontext
from ...core.binary import binary


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # Pydantic
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_plain).encode


def to_json(value: Any, max_nesting: int = jsontext.MAX_NESTING) -> tuple[Any, bytes]:
    """A value that shares nothing with the function's, and its text. Raises `InvalidJson`."""
    if isinstance(value, bytes | bytearray):
        value = binary(bytes(value), "application/octet-stream")
    try:
        text = _encode(value)
        data = value if type(value) is str else jsontext.decode(text, max_nesting)
        if b"null" in text and not _same(data, value):  # the encoder writes NaN as null
            jsontext.encode_strictly(msgspec.to_builtins(value, enc_hook=_plain, builtin_types=(Decimal,)))
    except RecursionError:
        raise jsontext.TooDeep(max_nesting) from None
    except jsontext.InvalidJson:
        raise
    except Exception as error:
        raise jsontext.InvalidJson(str(error)) from None
    return data, text


def _same(data: Any, value: Any) -> bool:
    try:
        return (data == value) is True
    except ValueError:  # an array has no one answer
        return False
