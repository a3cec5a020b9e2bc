"""Flows as the gateway holds them: the runs, which outlive a reload, and each snapshot's tools."""

from collections.abc import Sequence

from ..config.flow import FlowSpec
from ..config.load import Config
from ..pipeline.stage import Services
from ..registry.registry import Registry
from ..registry.tool import Tool
from .chains import Chains
from .on_failure import OnFailure
from .review import Runs
from .runner import Runner
from .tool import FlowTool


class Flows:
    def __init__(self, services: Services) -> None:
        self._runner = Runner(services)
        self.chains = Chains(services, self._runner)
        self.on_failure = OnFailure(services)
        self.runs = Runs(services, self._runner)

    def registry(self, config: Config, others: Sequence[Tool]) -> Registry:
        """These tools, and the flows over them. Those are made anew, since each follows from its steps."""
        flows = [
            FlowTool(spec, source, config, self._runner.start_flow)
            for spec, source, *_ in map(config.changed, config.flows)
            if isinstance(spec, FlowSpec)
        ]
        undoable = flows or any(tool.spec.compensation is not None for tool in others)
        undoable = undoable or any(policy.on_failure for policy, _ in config.policies)
        registry = Registry([*([self.chains.tool(config)] if undoable else []), *others, *flows])
        for flow in flows:
            flow.link(registry)
        return registry
