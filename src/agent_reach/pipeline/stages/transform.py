"""Turns the arguments that a caller gave into those that the backend takes."""

from typing import Any

from msgspec.structs import replace

from ...config.source import SpecError, under
from ...config.tool import RequestTransform
from ...core.handler import Handler
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse, failure
from ...mapping.template import check_names
from ...mapping.transform import Collision, Reshaper
from ...registry.tool import Tool
from ..stage import Services, Stage


def stage(tool: Tool, services: Services) -> Stage | None:
    steps = tool.spec.transform.request
    if steps is None:
        return None
    reshape = Reshaper(steps, tool.validator.outline)
    _check(tool, steps)
    # A schema that is open would let a caller use the backend's own spelling of a withheld name.
    off_limits = {*reshape(dict.fromkeys(steps.hidden)), *steps.secrets}.difference(steps.nest)

    def for_backend(arguments: dict[str, Any]) -> dict[str, Any]:
        if taken := tool.withheld.intersection(arguments):
            raise PermissionError(min(taken))
        reshaped: dict[str, Any] = reshape(arguments | steps.fixed)
        if taken := frozenset(off_limits.intersection(reshaped)):
            raise PermissionError(min(taken))
        return reshaped

    def wrap(inner: Handler) -> Handler:
        async def transform(request: InvocationRequest) -> InvocationResponse:
            try:
                arguments = for_backend(request.arguments)
            except PermissionError as name:
                return failure("invalid_arguments", f"{name} is set by the gateway. Leave it out.")
            except Collision as error:
                return failure("invalid_arguments", f"For the backend, {error}. Use the declared name only.")
            return await inner(replace(request, arguments=arguments))

        return transform

    return Stage("transform", ", ".join(key for key in steps.__struct_fields__ if getattr(steps, key)), wrap)


def _check(tool: Tool, steps: RequestTransform) -> None:
    outline = tool.validator.outline
    if not outline.closed:
        return
    known = frozenset({*outline.declared, *tool.withheld})
    known = known.union(*(outline.field(name).declared for name in steps.unnest), steps.nest)
    nested = [member for members in steps.nest.values() for member in members]
    for key, names in {
        "enums": steps.enums,
        "unnest": steps.unnest,
        "nest": nested,
        "rename": steps.rename,
    }.items():
        with under("transform", "request", key):
            check_names(set(names), known)


def argument_names(tool: Tool) -> frozenset[str] | None:
    """The names that can reach the adapter; None if any can."""
    outline, steps = tool.validator.outline, tool.spec.transform.request
    if not outline.closed:
        return None
    if steps is None:
        return frozenset(outline.declared)
    if not all(outline.field(name).closed for name in steps.unnest):
        return None
    sample = {name: dict.fromkeys(outline.field(name).declared) for name in outline.declared} | steps.fixed
    try:
        return frozenset({*Reshaper(steps, outline)(sample), *steps.secrets})
    except Collision as error:
        raise SpecError(f"After this transform, {error}. Rename one.", "transform", "request") from None
