"""A read that a write declares: to check state before it, or to find its effect after it."""

from collections import ChainMap
from contextlib import suppress
from typing import Any

from ..config.source import under
from ..config.tool import Lookup
from ..core import verdicts
from ..core.caller import Caller
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse, failure
from ..ledger.origin import continued
from ..ledger.row import Row
from ..mapping.condition import Condition, Undecidable
from ..mapping.template import Template, check_names
from ..registry.registry import Registry
from ..registry.tool import Tool
from ..store.database import StoreUnavailable
from .stage import Services
from .stages.redact import redacted_later


class DeclaredRead:
    def __init__(self, lookup: Lookup, services: Services) -> None:
        self._tool = lookup.tool
        self._services = services
        with under("arguments"):
            self._arguments = Template(lookup.arguments)
            check_names(
                self._arguments.names, frozenset({"input", "call_id"}), "Start the path with $.input."
            )
        with under("condition"):
            self.condition = Condition(lookup.condition)

    async def read(self, call_id: str, given: Any, **request: Any) -> InvocationResponse:
        """The read passes its own whole path, as the caller of the write."""
        if problem := not_a_read(self._tool, self._services.registry()):
            return failure("no_route", problem)
        request.setdefault("headers", None)
        arguments = self._arguments.fill({"input": given, "call_id": call_id})
        return await self._services.invoke(
            InvocationRequest(tool=self._tool, arguments=arguments, fresh=True, **request)
        )

    def holds(self, state: Any, call_id: str, given: Any) -> bool:
        named = {"input": given, "call_id": call_id}
        try:
            return self.condition.holds(
                ChainMap(named, state if isinstance(state, dict) else {}, {"result": state})
            )
        except Undecidable:
            return False


class Reconciler:
    def __init__(self, tool: Tool, services: Services) -> None:
        assert tool.spec.reconcile is not None
        self._tool, self._services = tool, services
        with under("reconcile"):
            self._read = DeclaredRead(tool.spec.reconcile, services)

    async def look_up(
        self, row: Row, caller: Caller, timeout_ms: int | None = None
    ) -> InvocationResponse | None:
        """A success if the effect is found. Not finding it proves nothing: the write may yet land."""
        given = None
        with suppress(StoreUnavailable):
            given = await self._services.sealer.real_arguments(row)
        if given is None:
            return None
        origin = continued(row)
        origin["session_id"] = None  # or its result could be bound to a later call
        origin["private"] |= bool(self._tool.marks or row.sealed)
        answer = await self._read.read(
            row.id, given, caller=caller, user=row.user, timeout_ms=timeout_ms, **origin
        )
        if answer.status != "succeeded" or not self._read.holds(answer.payload, row.id, given):
            return None
        found = verdicts.applied(answer.payload)
        found.served_by = answer.tool
        found.warnings.append(
            f"The backend's reply was lost, but {answer.tool} found the effect. This is its data."
        )
        return await redacted_later(self._services, self._tool, row, found)


def check_lookups(tool: Tool, registry: Registry, *, strict: bool) -> None:
    """Once all tools are known. Unless `strict`, a backend that is down may yet bring the tool."""
    for key in ("precondition", "reconcile"):
        lookup = getattr(tool.spec, key)
        # One that was taken down on purpose is no fault: the write then fails closed.
        if lookup and lookup.tool not in registry.disabled and (problem := not_a_read(lookup.tool, registry)):
            source = tool.source.at(key, "tool")
            (source.fault if strict else source.warn)(problem)


def not_a_read(name: str, registry: Registry) -> str | None:
    tool = registry.find(name)
    if tool is None:
        hint = registry.hint(name)
        return f"There is no tool {name!r} to look up with.{hint}"
    return (
        f"{name} can't be a lookup: that must be a read that needs no approval and is no job."
        if tool.ledgered
        else None
    )
