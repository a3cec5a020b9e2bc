"""Calls whose outcome stands in the reply's body, as in SOAP and XML-RPC. The rest is plain HTTP."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, Protocol, cast

from msgspec.structs import replace

from ...core import bulk, jsontext, verdicts
from ...core.handler import Effect, Handler
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...credentials.scrubber import Scrubber
from ...net.message import HttpReply, HttpRequest
from .adapter import HttpAdapter
from .content import Malformed
from .wire import Unsendable

_INLINE_BYTES = 4_000  # XML libraries are slow, so more than this is work for a thread


class Fault(Exception):
    """A refusal is a fault that the protocol defines as coming before any work."""

    def __init__(self, message: str, *, is_refusal: bool, **details: Any) -> None:
        super().__init__(message)
        self.is_refusal, self.details = is_refusal, details


class Unusable(ValueError):
    """The reply is no fault, so the work was done; but its result can't be read."""


class Envelope(Protocol):
    """One operation's messages. Both methods may run on any thread."""

    def write(self, arguments: dict[str, Any]) -> HttpRequest:
        """Raises `Unsendable`."""

    def read(self, reply: HttpReply) -> Any:
        """The result. Raises `Fault`, `Unusable`, or `Malformed` if it is no message of the protocol."""


def envelope_sender(
    backend: HttpAdapter,
    envelope: Envelope,
    effect: Effect,
    not_processed: list[int],
    complete: Callable[[InvocationRequest], Awaitable[dict[str, Any]]] | None = None,
) -> Handler:
    """`complete` gives the arguments with the secrets that belong in the envelope."""
    label, nesting = f"The backend {backend.name!r}", backend.limits.nesting
    fault_statuses = {400, 500} - set(not_processed)

    def judge(reply: HttpReply, scrubber: Scrubber) -> InvocationResponse | None:
        try:
            try:
                text = jsontext.encode(envelope.read(reply))
            except RecursionError:
                raise jsontext.TooDeep(nesting) from None
            data = jsontext.decode(text, nesting)
        except Fault as fault:
            return _judge_fault(label, fault, scrubber)
        except (Malformed, Unusable, jsontext.TooDeep) as error:
            if reply.status in fault_statuses:
                return None
            message = f"{label} sent a reply that can't be read: {scrubber.scrub_text(str(error))[:300]}."
            may_be_a_fault = isinstance(error, Malformed)
            verdict = verdicts.inconclusive if may_be_a_fault else verdicts.unreadable
            return verdict(verdicts.code_for(error), message)
        return None if reply.status in fault_statuses else scrubber.applied(data, text)

    async def read(reply: HttpReply, scrubber: Scrubber) -> InvocationResponse | None:
        if reply.too_large or not (200 <= reply.status < 300 or reply.status in fault_statuses):
            return None
        if len(reply.body) < _INLINE_BYTES:
            return judge(reply, scrubber)
        return await asyncio.to_thread(judge, reply, scrubber)

    post = backend.sender(lambda written: cast(HttpRequest, written), effect, read=read)

    async def send(call: InvocationRequest) -> InvocationResponse:
        until = monotonic() + call.attempt_timeout_s
        arguments = await complete(call) if complete else call.arguments
        try:
            if bulk.size_up_to(call.arguments, _INLINE_BYTES) < _INLINE_BYTES:
                request = envelope.write(arguments)
            else:
                request = await asyncio.to_thread(envelope.write, arguments)
        except Unsendable as error:
            return verdicts.refused("invalid_arguments", backend.secrets.scrub_text(str(error)))
        if (left_s := until - monotonic()) <= call.listen_s:
            return verdicts.refused("timeout", "The time was up before the request was written. Send less.")
        return await post(replace(call, arguments=request, attempt_timeout_s=left_s))

    return send


def _judge_fault(label: str, fault: Fault, scrubber: Scrubber) -> InvocationResponse:
    details = {
        key: jsontext.bounded(scrubber.scrub_value(value), verdicts.MAX_BODY)
        for key, value in fault.details.items()
        if value not in (None, [])
    }
    message = f"{label} answered with a fault: {scrubber.scrub_text(str(fault))[: verdicts.MAX_BODY]}"
    if fault.is_refusal:
        return verdicts.refused("backend_error", message, **details)
    return verdicts.tool_error(message, **details)
