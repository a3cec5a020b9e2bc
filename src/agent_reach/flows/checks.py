"""The faults that a flow or a `compensation` can have, each reported at its line."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..config.flow import FlowSpec
from ..config.source import Source, SpecError
from ..config.tool import BoundCall, Compensation
from ..core.nearest import did_you_mean
from ..mapping.selector import Selector
from ..mapping.template import check_names, is_path
from ..registry.registry import Registry
from ..registry.tool import Tool
from .binding import leading_names, paths_in
from .tool import FlowTool

# What a path may start with, and the names that may follow each; None if any.
Roots = Mapping[str, frozenset[str] | None]


class Checker:
    """Unless `strict`, a backend that is down may yet bring a missing tool."""

    def __init__(self, registry: Registry, *, strict: bool) -> None:
        self._registry = registry
        self._strict = strict

    def check(self, tool: Tool) -> None:
        if isinstance(tool, FlowTool):
            self._flow(tool, tool.flow)
        if tool.spec.compensation and tool.effect == "read":
            tool.source.at("compensation").fault("A read has nothing to undo. Remove this, or set `effect`.")
        elif tool.spec.compensation:
            roots = {"input": _argument_names(tool), "result": None, "call_id": None}
            self._compensation(tool.spec.compensation, tool.source, roots)

    def _flow(self, tool: FlowTool, flow: FlowSpec) -> None:
        for key in filter(tool.source.value.__contains__, flow.lacks):
            tool.source.at(key).fault(f"A flow has no `{key}` of its own. Set it on the tool of a step.")
        if tool.spec.output_profile.success_indicator:
            tool.source.at("output_profile", "success_indicator").fault(
                "A flow succeeds when its steps do. Set `success_indicator` on the tool of a step."
            )
        if tool.cycle:
            tool.source.at("steps").fault(
                f"These flows form a cycle: {' -> '.join(tool.cycle)}. Remove one of those calls."
            )
        ids, given = [step.id for step in flow.steps], _argument_names(tool)
        for index, step in enumerate(flow.steps):
            source = tool.source.at("steps", index)
            if not step.id.isidentifier():
                source.at("id").fault("A step's id is part of paths, so use letters, digits and `_` alone.")
            elif step.id in ids[:index]:
                source.at("id").fault(f"An earlier step has the id {step.id!r} too. Rename one of them.")
            roots = {"input": given, "steps": frozenset(ids[:index])}
            called = self._call(step, step.tool, source, roots, ids)
            if step.compensation and called and called.effect == "read":
                source.at("compensation").fault(f"{step.tool} is a read, so there is nothing to undo.")
            roots |= {"steps": frozenset(ids[: index + 1]), "result": None, "call_id": None}
            self._compensation(step.compensation or (), source, roots, ids)
        _check_paths(tool.source.at("output"), {"input": given, "steps": frozenset(ids)}, ids)

    def _compensation(
        self, entries: Sequence[Compensation], owner: Source, roots: Roots, ids: Sequence[str] = ()
    ) -> None:
        for index, entry in enumerate(entries):
            source = owner.at("compensation", index)
            if bool(entry.tool) == bool(entry.keep) or (entry.keep and entry.arguments):
                source.fault("Give either `tool` and its `arguments`, or `keep` and what to tell a person.")
            elif entry.tool:
                undo = self._call(entry, entry.tool, source, roots, ids)
                if undo and undo.effect == "read":
                    source.at("tool").fault(f"{undo.name} is a read, so it undoes nothing. Set its `effect`.")

    def _call(
        self, call: BoundCall, name: str, source: Source, roots: Roots, ids: Sequence[str]
    ) -> Tool | None:
        written, tool = source.at("arguments"), self._registry.find(name)
        _check_paths(written, roots, ids)
        if isinstance(call.arguments, str) and not is_path(call.arguments):
            written.fault("`arguments` is a mapping, or a path to one such as $.input.")
        for unused in (key for key in call.optional if key not in call.arguments):
            source.at("optional").fault(f"{unused!r} is not among these `arguments`. Remove it.")
        if tool is None and name not in self._registry.disabled:
            hint = self._registry.hint(name)
            place = source.at("tool")
            (place.fault if self._strict else place.warn)(f"There is no tool {name!r}.{hint}")
        elif tool and tool.built_in:
            source.at("tool").fault(f"{name} is built in, and is for agents. Name a tool of a backend.")
        elif tool and isinstance(call.arguments, dict):
            for key in call.arguments:
                with written.at(key).catching():
                    check_names({key}, _argument_names(tool))
            required = tool.input_schema.get("required")
            for key in required if isinstance(required, list) else ():
                if key not in call.arguments:
                    written.fault(f"{name} needs the argument {key!r}. Add it to `arguments`.")
        return tool


def _argument_names(tool: Tool) -> frozenset[str] | None:
    with suppress(SpecError):  # a fault in the schema is reported as that
        return tool.argument_names
    return None


def _check_paths(written: Source, roots: Roots, ids: Sequence[str]) -> None:
    for place, path in paths_in(written.value):
        with written.at(*place).catching():
            Selector(path)
            root, name, *_ = *leading_names(path), "", ""
            if root not in roots:
                raise SpecError(f"Start this path with {' or '.join(f'$.{root}' for root in roots)}.")
            known = roots[root]
            if not name or known is None or name in known:
                continue
            if root == "input":
                check_names({name}, known)
            if name in ids:
                raise SpecError(f"The step {name!r} has not run by then. Use an earlier step, or move it up.")
            raise SpecError(f"The flow has no step {name!r}.{did_you_mean(name, ids)}")
