"""Runs an `ActionSpec`.

An action that policies match is treated as a tool of its own, whose adapter is the route. So its
writes have one row in the ledger whichever target serves them, and a repeat can't reach a second one.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Protocol

from msgspec.structs import replace

from ..adapters.base import Adapter, Binding, Sender
from ..config.load import Config
from ..config.settings import BackendSettings
from ..config.source import SpecError
from ..config.tool import ToolSpec
from ..core.action import ActionSpec
from ..core.handler import Effect, Handler
from ..core.nearest import nearest
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse, failure
from ..ledger.row import OnRepeat
from ..pipeline.stage import Services
from ..pipeline.stages import authorise, ledger, observe, releasing
from ..pipeline.stages.shape import set_aside
from ..registry.tool import Tool
from .expectation import Expectation
from .policy import Policy
from .route import Route

_DEADLINE_MS = 120_000  # for waiting on a repeat; each target has its own deadline


class OnFailure(Protocol):
    """Undoes the chain of an action that fails."""

    def watching(self, inner: Handler) -> Handler: ...

    async def compensating(
        self, request: InvocationRequest, answer: Awaitable[InvocationResponse]
    ) -> InvocationResponse: ...


class _Policies(Adapter):
    def bind(self, tool: Binding) -> Sender:
        return Sender("the targets of its policies", _run_route)


async def _run_route(request: InvocationRequest) -> InvocationResponse:
    if request.entry and request.entry.needs_approval:
        return failure(
            "denied", "The same action has an unknown outcome. An operator must resolve that first."
        )
    route: Route = request.route
    return await route.run()


class Router:
    def __init__(self, config: Config, services: Services, on_failure: OnFailure) -> None:
        self._on_failure = on_failure
        self.policies: list[Policy] = []
        for spec, source in config.policies:
            with source.catching():
                self.policies.append(Policy(spec, source))
        self._services = services
        self._source = config.source
        self._adapter = _Policies("policies", BackendSettings(type="policies"), config.source, config)
        self._path: Callable[[str, Effect, OnRepeat, bool], Handler] = lru_cache(1024)(self._compose)
        self._as_idempotent: Callable[[Tool], Tool] = lru_cache(1024)(_as_idempotent)

    async def execute(self, action: ActionSpec, request: InvocationRequest) -> InvocationResponse:
        refused = self._services.recorder.refused
        try:
            expectation = Expectation(action.expected_result) if action.expected_result else None
        except SpecError as error:
            return refused(request, failure("invalid_request", f"expected_result: {error}"))
        request.judge = expectation and expectation.judge
        if not request.repeat_of and (request.key_generated or not request.idempotency_key):
            request.derives_key = bool(request.correlation_id)
        facts = {"action_type": action.action_type, "params": action.params, "caller": request.caller.name}
        if policies := [policy for policy in self.policies if policy.match.fits(**facts)]:
            request.route = route = Route(request, policies, expectation, self._services, self._as_idempotent)
            request.marks = route.marks
            compensates = bool(request.correlation_id) and any(policy.spec.on_failure for policy in policies)
            answer = self._path(action.action_type, *_strictest(route, request), compensates)(request)
            if compensates:  # shielded: the chain must be undone even if its caller has gone
                answer = asyncio.shield(
                    self._services.keeper.finish(self._on_failure.compensating(request, answer))
                )
            set_aside(response := await answer)
            return response
        if self._services.registry().find(action.action_type):
            return await self._services.invoke(request)
        return refused(request, self._no_route(action, request))

    def _compose(self, action_type: str, effect: Effect, on_repeat: OnRepeat, compensates: bool) -> Handler:
        spec = ToolSpec(name=action_type, effect=effect, deadline_ms=_DEADLINE_MS)
        tool = Tool(spec, self._source, self._adapter, built_in=True)  # rights are its targets' to check
        tool.on_repeat, tool.effect_assumed = on_repeat, on_repeat == "allow"
        handler: Handler = _run_route
        for build in (releasing.sent_stage, ledger.stage, authorise.stage, observe.stage):
            if stage := build(tool, self._services):
                handler = stage.wrap(handler)
                if compensates and build is ledger.stage:
                    handler = self._on_failure.watching(handler)
        return handler

    def _no_route(self, action: ActionSpec, request: InvocationRequest) -> InvocationResponse:
        types = [policy.spec.match.get("action_type") for policy in self.policies]
        known = [name for name in types if isinstance(name, str)]
        if action.action_type in known:
            advice = "Policies exist for this type, but none matches these params."
        else:
            tools = [tool.name for tool in self._services.registry().visible_to(request.caller)]
            near = nearest(action.action_type, dict.fromkeys(known + tools))
            advice = f"Did you mean {' or '.join(near)}?" if near else "Use a tool's name, or add a policy."
        return failure(
            "no_route", f"No policy or tool serves {action.action_type!r}, so nothing was done. {advice}"
        )


def _strictest(route: Route, request: InvocationRequest) -> tuple[Effect, OnRepeat]:
    """The action is as careful as the most careful of its targets."""
    writes = [tool for tool in route.tools if tool.effect != "read"]
    if not writes:
        # With no target left, a key may still have an answer from when there was one.
        recorded = not route.tools and (route.may_be_reviewed or request.has_own_key)
        return ("write", "allow") if recorded else ("read", "free")
    rules = {tool.on_repeat for tool in writes}
    effect: Effect = "idempotent" if all(tool.effect == "idempotent" for tool in writes) else "write"
    return effect, "confirm" if "confirm" in rules else "allow" if "allow" in rules else "free"


def _as_idempotent(tool: Tool) -> Tool:
    variant = Tool(replace(tool.spec, effect="idempotent"), tool.source, tool.adapter)
    variant.revision = tool.revision
    return variant
