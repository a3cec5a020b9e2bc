"""Checks a call as it arrives at any interface, before it is a request."""

from typing import Any

import msgspec

from . import jsontext
from .ids import new_call_id
from .nearest import did_you_mean
from .options import CallOptions
from .request import InvocationRequest
from .response import CallFailed, InvocationResponse, failure

OPTIONS = frozenset(CallOptions.__struct_fields__)


def build_request(
    tool: str, arguments: Any, options: dict[str, Any]
) -> InvocationRequest | InvocationResponse:
    if not options:
        return InvocationRequest(tool=tool, arguments=arguments)
    if unknown := options.keys() - OPTIONS:
        name = min(unknown)[:100]
        hint = did_you_mean(name, ["arguments", *sorted(OPTIONS)])
        return failure(
            "invalid_request", f"Unknown field {name!r}. A tool's arguments go in `arguments`.{hint}"
        )
    try:
        return msgspec.convert({**options, "tool": tool, "arguments": arguments}, InvocationRequest)
    except msgspec.ValidationError as error:
        return failure("invalid_request", f"{str(error).replace('$.', '')}. Correct that field.")


def stamped(response: InvocationResponse, tool: str = "") -> InvocationResponse:
    """Completes an answer that was made outside any tool's path."""
    response.tool = tool[:255]
    response.call_id = response.trace_id = new_call_id()
    return response


def declined(code: str, message: str, **details: Any) -> CallFailed:
    """To raise where there is no one call to answer."""
    return CallFailed(stamped(failure(code, message, details=details)))


def bad_request(message: str) -> CallFailed:
    return declined("invalid_request", message)


def not_json(what: str, error: jsontext.InvalidJson) -> InvocationResponse:
    if isinstance(error, jsontext.TooDeep):
        return failure("too_large", f"{what} is refused: {error}. Send a flatter value.")
    return failure("invalid_request", f"{what} is not valid JSON: {error}. Correct it.")


def too_large(max_bytes: int) -> InvocationResponse:
    return failure("too_large", f"The request is over {max_bytes:,} bytes (limits.request_bytes). Send less.")
