"""Reads fresh state just before a write, and sends nothing unless the condition holds."""

from math import ceil
from time import monotonic

from ...config.source import SpecError, under
from ...core import trace
from ...core.handler import Handler
from ...core.jsontext import bounded
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse, failure
from ...registry.tool import Tool
from ..lookups import DeclaredRead
from ..stage import Services, Stage

_MAX_STATE_BYTES = 20_000


def stage(tool: Tool, services: Services) -> Stage | None:
    declared = tool.spec.precondition
    if declared is None:
        return None
    if tool.effect == "read":
        raise SpecError("A precondition guards a write, and this tool is a read. Remove it.", "precondition")
    with under("precondition"):
        lookup = DeclaredRead(declared, services)

    async def read(request: InvocationRequest) -> InvocationResponse:
        left_ms = max(ceil((request.deadline - monotonic()) * 1000), 1)
        who = {"caller": request.caller, "user": request.user, "session_id": request.session_id}
        return await lookup.read(
            request.call_id,
            request.arguments,
            timeout_ms=left_ms,
            etags=request.etags,
            headers=request.headers,
            **who,
            **trace.inherited(request),
        )

    def wrap(inner: Handler) -> Handler:
        async def precondition(request: InvocationRequest) -> InvocationResponse:
            request.etags = {} if declared.if_match else None
            state = await read(request)
            if state.status != "succeeded":
                return _failed(f"the state could not be read with {declared.tool}", state)
            if not lookup.holds(state.payload, request.call_id, request.arguments):
                return _failed(f"`{declared.condition}` does not hold", state)
            response = await inner(request)
            if response.error and response.error.code == "precondition_failed":
                return _failed("the state changed just before the write", await read(request))
            return response

        return precondition

    return Stage("precondition", f"{declared.tool} must show {declared.condition}", wrap)


def _failed(why: str, state: InvocationResponse) -> InvocationResponse:
    if state.error:
        return failure(
            "precondition_failed",
            f"Nothing was changed: {why}. {state.error.message}",
            retryable=state.error.retryable,
            retry_after_ms=state.error.retry_after_ms,
            details={"cause": state.error.code, **state.error.details},
        )
    message = f"Nothing was changed: {why}. Look at the present state, and decide again."
    return failure(
        "precondition_failed", message, details={"state": bounded(state.payload, _MAX_STATE_BYTES)}
    )
