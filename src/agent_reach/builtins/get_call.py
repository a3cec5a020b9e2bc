"""`get_call`: how an earlier write stands now."""

from collections.abc import Awaitable, Callable

from ..config.tool import ToolSpec
from ..core import jsontext, verdicts
from ..core.caller import Caller
from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import CallRecord, InvocationResponse

OwnCall = Callable[[str, Caller, str | None], Awaitable[InvocationResponse]]

SPEC = ToolSpec(
    name="get_call",
    description="Check an earlier call that was pending or whose outcome was unknown. Read `status` in the "
    "result: only `succeeded` means that it was done.",
    effect="read",
    input_schema={
        "type": "object",
        "required": ["call_id"],
        "properties": {"call_id": {"type": "string", "maxLength": 255}},
    },
)


def handler(own_call: OwnCall) -> Handler:
    async def get_call(request: InvocationRequest) -> InvocationResponse:
        found = await own_call(request.arguments["call_id"], request.caller, request.user)
        if not isinstance(found, CallRecord):
            return found
        text = jsontext.encode(found)
        return verdicts.applied(jsontext.decode(text, len(text)))

    return get_call
