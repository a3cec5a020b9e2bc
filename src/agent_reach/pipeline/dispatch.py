"""One attempt: its secrets, its timeout, and the tool's own test of success."""

import asyncio
from time import monotonic
from typing import Any

from msgspec.structs import replace

from ..config.source import under
from ..core import verdicts
from ..core.handler import Handler
from ..core.jsontext import encode, excerpt
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..credentials.secrets import Secret, SecretUnavailable
from ..mapping.condition import Condition, Undecidable
from ..registry.tool import Tool
from .stage import Services, Stage

_MAX_ERROR_BODY = 4_000


def stage(tool: Tool, services: Services) -> Stage:
    spec, backend, timeout_s = tool.spec, tool.adapter, tool.timeout_ms / 1000
    with under("output_profile", "success_indicator"):
        expression = spec.output_profile.success_indicator
        indicator = Condition(expression) if expression else None
    secrets: dict[str, Secret] = {}
    for name, reference in (spec.transform.request.secrets if spec.transform.request else {}).items():
        with under("transform", "request", "secrets", name):
            secrets[name] = backend.secrets.reference(reference)

    def wrap(send: Handler) -> Handler:
        if secrets:
            send = _with_secrets(send, secrets)
        if not backend.keeps_time:
            send = _with_timeout(send, backend.name)

        async def dispatch(request: InvocationRequest) -> InvocationResponse:
            request.attempt_timeout_s = min(timeout_s, request.deadline - monotonic())
            if request.attempt_timeout_s <= 0:
                return verdicts.never_sent("timeout", "The deadline passed before the request could be sent.")
            try:
                verdict = await send(request)
            except SecretUnavailable as error:
                return verdicts.refused("backend_unavailable", f"{error} An operator must provide it.")
            if verdict.ok:
                return _judge(verdict, indicator) if indicator else verdict
            return _unreadable(verdict, tool) if verdict.side_effect == "applied" else verdict

        return dispatch

    test = f"; success means {indicator.expression}" if indicator else ""
    return Stage("dispatch", f"timeout {tool.timeout_ms} ms{test}", wrap)


def _with_secrets(send: Handler, secrets: dict[str, Secret]) -> Handler:
    async def inject(request: InvocationRequest) -> InvocationResponse:
        values = {name: secret.value() for name, secret in secrets.items()}
        return await send(replace(request, arguments=request.arguments | values))

    return inject


def _with_timeout(send: Handler, backend: str) -> Handler:
    async def bounded(request: InvocationRequest) -> InvocationResponse:
        try:
            async with asyncio.timeout(request.attempt_timeout_s):
                return await send(request)
        except TimeoutError:
            return verdicts.timed_out(backend, request.attempt_timeout_s)

    return bounded


def _judge(verdict: InvocationResponse, indicator: Condition) -> InvocationResponse:
    reply = verdict.payload
    try:
        if indicator.holds(reply, response=reply):
            return verdict
    except Undecidable as error:
        message = f"The reply can't be judged by `{indicator.expression}`: {error}."
        return _unjudged(verdicts.in_doubt("unexpected_result", message, body=_bounded(reply)))
    message = f"The backend reported a failure (`{indicator.expression}` is false). Read its reply."
    return verdicts.refused("backend_error", message, body=_bounded(reply))


def _unreadable(verdict: InvocationResponse, tool: Tool) -> InvocationResponse:
    """A write that the backend accepted is a success even without its reply, or a model would repeat it."""
    assert verdict.error is not None
    if tool.effect == "read":
        return verdict
    if tool.spec.output_profile.success_indicator:
        return _unjudged(verdicts.in_doubt(verdict.error.code, verdict.error.message))
    success = verdicts.applied(None)
    success.warnings.append(f"The write took effect, but there is no result to show. {verdict.error.message}")
    return success


def _unjudged(verdict: InvocationResponse) -> InvocationResponse:
    """Another attempt would bring the same reply."""
    assert verdict.error is not None
    verdict.error.retryable = False
    return verdict


def _bounded(reply: Any) -> Any:
    return reply if len(encode(reply)) <= _MAX_ERROR_BODY else excerpt(reply, _MAX_ERROR_BODY)
