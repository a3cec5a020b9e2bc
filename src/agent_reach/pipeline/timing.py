"""`--verbose`: one line for each stage of a call, with the time spent in that stage alone."""

import sys
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter

from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse


@dataclass
class _Span:
    stage: str
    call: list["_Span"]
    seconds: float = 0.0
    outcome: str = "unfinished"


_enclosing: ContextVar[_Span | None] = ContextVar("enclosing_stage", default=None)


def timed(stage: str, inner: Handler) -> Handler:
    async def timing(request: InvocationRequest) -> InvocationResponse:
        parent = _enclosing.get()
        span = _Span(stage, parent.call if parent else [])
        span.call.append(span)
        token, started = _enclosing.set(span), perf_counter()
        try:
            response = await inner(request)
            span.outcome = response.error.code if response.error else response.status
            return response
        finally:
            elapsed = perf_counter() - started
            _enclosing.reset(token)
            span.seconds += elapsed
            if parent:
                parent.seconds -= elapsed
            else:
                call = f"{request.call_id[-8:]} {request.tool}"
                lines = (f"{call} {s.stage:<12} {s.seconds * 1000:9.3f} ms  {s.outcome}\n" for s in span.call)
                sys.stderr.write("".join(lines))

    return timing
