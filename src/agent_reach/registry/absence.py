"""Why a tool is missing, where its backend knows. A caller with no right there learns nothing."""

from collections.abc import Iterable

from ..adapters.base import Adapter
from ..core.caller import Caller
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse, failure
from .names import wire_name


def may_use(caller: Caller, backend: Adapter) -> bool:
    return any(caller.holds(f"{backend.name}:{right}") for right in ("read", "write"))


def absence(backends: Iterable[Adapter], request: InvocationRequest) -> InvocationResponse | None:
    name = request.tool
    for backend in (each for each in backends if may_use(request.caller, each)):
        for spec, *_ in backend.withheld:
            is_meant = name in (spec.name, wire_name(spec.name, backend.limits.name_length), *spec.aliases)
            if is_meant and not request.caller.refusal(spec.name, ()):
                message = (
                    f"{name} is withheld, so nothing was called: its definition is new or has changed. "
                    f"An operator can add the digest in the log to backends.{backend.name}.accept."
                )
                return failure("backend_unavailable", message)
        is_unlisted = backend.trouble and not backend.imported
        if is_unlisted and name.startswith((f"{backend.name}.", f"{backend.name}_")):
            message = f"{backend.trouble} Its tools aren't known yet, so nothing was called."
            return failure("backend_unavailable", message, retryable=True)
    return None
