"""`get_call`: how an earlier call stands now."""

from collections.abc import Awaitable, Callable
from functools import partial

from ..config.tool import ToolSpec
from ..core import jsontext, verdicts
from ..core.caller import Caller
from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import CallRecord, InvocationResponse

OwnCall = Callable[[str, Caller, str | None], Awaitable[InvocationResponse]]
Wait = Callable[[Callable[[], Awaitable[InvocationResponse]], float], Awaitable[InvocationResponse]]

CALL_ID = {"call_id": {"type": "string", "maxLength": 255}}
_MAX_WAIT_MS = 50_000  # MCP clients commonly give up after a minute
_WAIT_MS = {"type": "integer", "minimum": 0, "description": "While it is pending, wait up to this long."}

SPEC = ToolSpec(
    name="get_call",
    description="Check an earlier call that was pending or whose outcome was unknown. Read `status` in the "
    "result: only `succeeded` means that it was done.",
    effect="read",
    timeout_ms=_MAX_WAIT_MS + 10_000,
    input_schema={
        "type": "object",
        "required": ["call_id"],
        "properties": CALL_ID | {"wait_ms": _WAIT_MS},
    },
)


def handler(own_call: OwnCall, wait: Wait) -> Handler:
    async def get_call(request: InvocationRequest) -> InvocationResponse:
        look = partial(own_call, request.arguments["call_id"], request.caller, request.user)
        wait_s = min(request.arguments.get("wait_ms", 0), _MAX_WAIT_MS) / 1000
        found = await wait(look, min(wait_s, 0.9 * request.attempt_timeout_s))
        if not isinstance(found, CallRecord):
            return found
        text = jsontext.encode(found)
        return verdicts.applied(jsontext.decode(text, len(text)))

    return get_call
