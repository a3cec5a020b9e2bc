"""What a function returns, as JSON."""

import sys
from collections.abc import Mapping, Sequence, Set, ValuesView
from dataclasses import fields, is_dataclass
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import msgspec

from ...core import jsontext
from ...core.binary import binary


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # Pydantic
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "__get_pydantic_core_schema__"):  # such as HttpUrl
        return _by_pydantic(value)
    if isinstance(value, PurePath) or type(value).__module__ == "ipaddress":
        return str(value)
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set | ValuesView):
        return list(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _by_pydantic(value: Any) -> Any:
    kind: type = type(value)
    return _adapter(kind).dump_python(value, mode="json", by_alias=True)


@lru_cache(256)
def _adapter(kind: type) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind)


def _with_dataclasses_dumped(value: Any) -> Any:
    """msgspec takes Pydantic's dataclasses for plain ones, and would show the fields that they exclude."""
    if isinstance(value, dict):
        return {name: _with_dataclasses_dumped(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_with_dataclasses_dumped(item) for item in value]
    if not is_dataclass(value) or isinstance(value, type):
        return value
    if hasattr(value, "__pydantic_serializer__"):
        return _by_pydantic(value)
    return {field.name: _with_dataclasses_dumped(getattr(value, field.name)) for field in fields(value)}


_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_plain).encode


def to_json(value: Any, max_nesting: int = jsontext.MAX_NESTING) -> tuple[Any, bytes]:
    """A value that shares nothing with the function's, and its text. Raises `InvalidJson`."""
    if isinstance(value, bytes | bytearray):
        value = binary(bytes(value), "application/octet-stream")
    try:
        text = _encode(value)
        data = value if type(value) is str else jsontext.decode(text, max_nesting)
        if _same(data, value):  # plain JSON, as most are
            return data, text
        if "pydantic.dataclasses" in sys.modules:
            value = _with_dataclasses_dumped(value)
            data = jsontext.decode(text := _encode(value), max_nesting)
        if b"null" in text:  # the encoder writes NaN as null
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
