"""In search mode, `call_tool` is only another way to write a call. This sees through it."""

from contextlib import suppress
from typing import Any

from . import jsontext

CALL_TOOL = "call_tool"


def fields_of(given: Any) -> dict[str, Any]:
    if type(given) is str:  # some models send all arguments as one JSON string
        with suppress(jsontext.InvalidJson):
            given = jsontext.decode(given.encode())
    return given if type(given) is dict else {}


def called(name: str, given: Any) -> tuple[str, Any]:
    """The tool that a call is really for, and its arguments, with any field that stands beside them."""
    rest = dict(fields_of(given)) if name == CALL_TOOL else {}
    if type(inner := rest.pop("name", None)) is not str:
        return name, given
    arguments = rest.pop("arguments", None)
    return inner, fields_of(arguments) | rest if rest or arguments is None else arguments
