"""A function's type hints as a schema, and JSON arguments as those types.

msgspec does both, unless a hint uses Pydantic: then Pydantic does, so that its validators run. Where it
is installed, it also takes the hints that msgspec can't, such as `str | Path`.
"""

import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from ...core.jsontext import copied, encode, exact_number


class Types(NamedTuple):
    schema: dict[str, Any]
    decode: Callable[[dict[str, Any]], dict[str, Any]]  # raises `ValueError`, whose words quote no value


def types_of(fields: dict[str, Any]) -> Types:
    """`fields` are as a TypedDict's. Raises `TypeError` for a hint that has no JSON form."""
    seen: set[int] = set()
    uses_pydantic = "pydantic" in sys.modules and any(_is_pydantic(hint, seen) for hint in fields.values())
    if uses_pydantic:
        return _by_pydantic(fields)
    try:
        return _by_msgspec(fields)
    except TypeError:
        with suppress(ImportError, TypeError):
            return _by_pydantic(fields)
        raise


def is_field(value: Any) -> bool:
    """Whether it is Pydantic's `Field(...)`."""
    return type(value).__module__ == "pydantic.fields"


def _is_pydantic(hint: Any, seen: set[int]) -> bool:
    if id(hint) in seen:
        return False
    seen.add(id(hint))
    if hasattr(hint, "__get_pydantic_core_schema__") or type(hint).__module__.startswith(
        ("pydantic", "annotated_types")
    ):
        return True
    inner = [*typing.get_args(hint), getattr(hint, "__value__", None)]  # that of a type alias
    if is_dataclass(hint) or typing.is_typeddict(hint):
        inner += typing.get_type_hints(hint, include_extras=True).values()
    return any(_is_pydantic(each, seen) for each in inner)


def _by_msgspec(fields: dict[str, Any]) -> Types:
    arguments = typing.TypedDict("_Arguments", fields)  # type: ignore[misc]

    def describe(kind: type) -> dict[str, Any]:
        if not issubclass(kind, PurePath):
            raise TypeError(f"{kind.__name__} has no JSON form")
        return {"type": "string"}

    whole = msgspec.json.schema(arguments, schema_hook=describe)
    definitions = whole["$defs"]
    schema = definitions.pop("_Arguments") | ({"$defs": definitions} if definitions else {})
    decoder = msgspec.json.Decoder(
        arguments, strict=False, float_hook=exact_number, dec_hook=lambda kind, value: kind(value)
    )
    return Types(schema, lambda given: dict(decoder.decode(encode(given))))


def _by_pydantic(fields: dict[str, Any]) -> Types:
    import pydantic
    from typing_extensions import TypedDict

    try:
        adapter = pydantic.TypeAdapter(TypedDict("_Arguments", fields))  # type: ignore[operator]
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message.partition(". ")[0]) from None

    def decode(given: dict[str, Any]) -> dict[str, Any]:
        text = encode(given)
        try:
            if text != msgspec.json.encode(given):  # it holds a Decimal, which Pydantic's parser would round
                return dict(adapter.validate_python(copied(given), strict=False))
            return dict(adapter.validate_json(text))
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
            raise ValueError("; ".join(problems)) from None

    for field in schema.get("properties", {}).values():
        field.pop("title", None)  # it only repeats the name
    return Types(schema, decode)
