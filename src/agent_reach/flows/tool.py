"""A flow as a tool. Its effect, its rights and its sensitive fields follow from those of its steps."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from msgspec.structs import replace

from ..adapters.base import Adapter, Binding, Sender
from ..config.flow import FlowSpec, StepSpec
from ..config.load import Config
from ..config.policy import MANUAL_REVIEW
from ..config.settings import BackendSettings
from ..config.source import Source
from ..config.tool import BoundCall, Compensation
from ..core.caller import Caller
from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..ledger.row import RESUMED
from ..redaction.marks import Marks
from ..registry.registry import Registry
from ..registry.tool import Tool
from .binding import leading_names, paths_in

WAIT_MS = 60_000  # after this a caller is told `pending`, and the run goes on


class Engine(Adapter):
    sends = False

    def __init__(self, config: Config, description: str, start: Handler) -> None:
        super().__init__(RESUMED, BackendSettings(type="flow"), config.source, config)
        self._sender = Sender(description, start)

    def bind(self, tool: Binding) -> Sender:
        return self._sender


class FlowTool(Tool):
    def __init__(
        self,
        flow: FlowSpec,
        source: Source,
        config: Config,
        start: Callable[["FlowTool", InvocationRequest], Awaitable[InvocationResponse]],
    ) -> None:
        engine = Engine(config, "runs the steps, each through its own tool's stages", partial(start, self))
        wait_ms = flow.deadline_ms or flow.timeout_ms or WAIT_MS
        super().__init__(replace(flow, effect="write", deadline_ms=wait_ms), source, engine)
        self.flow = flow
        self.own_marks = self.marks
        self.cycle: list[str] = []
        self.called: dict[str, Tool | None] = {}  # by the names that its steps and undos use

    def link(self, registry: Registry, outer: tuple["FlowTool", ...] = ()) -> None:
        """Completes it, once the registry that it is part of exists."""
        if self in outer:
            self.cycle = [tool.name for tool in (*outer[outer.index(self) :], self)]
        if self.called:
            return
        self.called = {step.tool: registry.find(step.tool) for step in self.flow.steps}
        self.called |= {name: registry.find(name) for name, _ in self._calls()}
        for tool in self.called.values():
            if isinstance(tool, FlowTool):
                tool.link(registry, (*outer, self))
        if not (self.flow.approval or self.flow.background) and all(map(_only_reads, self.called.values())):
            self.effect, self.ledgered, self.on_repeat = "read", False, "free"
        self.areas = tuple(sorted({area for tool in self.called.values() if tool for area in tool.areas}))
        self.hides_payloads |= any(tool and tool.hides_payloads for tool in self.called.values())
        for name, call in self._calls():
            if (tool := self.called[name]) and tool.marks:
                self.marks = self.marks.joined(tool.marks).joined(Marks.named(_feeding(call, tool.marks)))

    def compensation_of(self, step: StepSpec) -> list[Compensation] | None:
        tool = self.called[step.tool]
        return tool.spec.compensation if tool and step.compensation is None else step.compensation

    def _calls(self) -> Iterator[tuple[str, BoundCall]]:
        for step in self.flow.steps:
            yield step.tool, step
            tool, lists = self.called[step.tool], [self.compensation_of(step)]
            if tool and step.compensation is None:
                lists += [canary.spec.compensation for canary in tool.canaries]
            yield from ((undo.tool, undo) for undos in lists for undo in undos or () if undo.tool)

    def refusal(self, caller: Caller) -> str | None:
        """No run may begin that its caller could not finish, or could not undo."""
        if reason := super().refusal(caller):
            return reason
        for tool in () if self.cycle else self.called.values():
            if tool and (reason := tool.refusal(caller)):
                return f"it calls {tool.name}, and {reason}"
        return None

    def missing(self) -> str | None:
        """A tool that it needs, and that is taken down or not yet imported."""
        for name, tool in self.called.items():
            if (
                absent := tool.missing()
                if isinstance(tool, FlowTool) and not self.cycle
                else not tool and name
            ):
                return absent
        return None

    def outline(self) -> list[dict[str, str]]:
        """For `explain`."""
        return [{"id": step.id, "tool": step.tool, "undo": self._undoing(step)} for step in self.flow.steps]

    def _undoing(self, step: StepSpec) -> str:
        tool, entries = self.called[step.tool], self.compensation_of(step)
        if entries == [] or (tool and tool.effect == "read"):
            return "nothing to undo"
        if entries is None:
            return "undone step by step" if isinstance(tool, FlowTool) else "kept, and a person is told"
        return ", then ".join(f"undone by {e.tool}" if e.tool else f"kept: {e.keep}" for e in entries)


def _only_reads(tool: Tool | None) -> bool:
    return tool is not None and not tool.ledgered and MANUAL_REVIEW not in tool.spec.fallback


def _feeding(call: BoundCall, marks: Marks) -> Iterator[str]:
    """The names of the input's fields that become a call's sensitive arguments."""
    for place, path in paths_in(call.arguments):
        names = leading_names(path)
        if names[:1] == ["input"] and any(marks.names(step) for step in place if isinstance(step, str)):
            yield names[-1] if names[1:] else "*"
