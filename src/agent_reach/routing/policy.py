"""A policy as it is loaded, and the order in which those that match are tried."""

import random
from time import monotonic
from typing import NamedTuple

from ..config.policy import ReachPolicy
from ..config.source import Source
from ..core.nearest import did_you_mean
from ..mapping.match import Match
from ..pipeline.handover import Target, targets
from ..registry.registry import Registry
from ..registry.tool import Tool
from ..resilience.track import Track

_MIN_SAMPLE = 20
_FLOOR = 0.05  # of the best candidate's factor, so that a target which has recovered gets to show it
_ADEQUATE = 0.9
_NOISE_MS = 20  # differences in latency well below this move no traffic


class Policy:
    def __init__(self, spec: ReachPolicy, source: Source) -> None:
        self.spec = spec
        self.match = Match(spec.match, ("action_type", "caller"))
        self.chain = [Target(spec.target), *targets(spec.fallback)]
        self._source = source

    def check(self, registry: Registry, backends: set[str], *, strict: bool) -> None:
        """Once all tools are known. Unless `strict`, a backend that is down may yet bring a missing one."""
        action_type = self.spec.match.get("action_type")
        reads: set[bool] = set()
        for index, target in enumerate(self.chain):
            source = self._source.at("fallback", index - 1) if index else self._source.at("target")
            name, tools = target.name, registry.tools
            if target.is_built_in:
                continue
            if name in backends and not registry.find(name):
                if not isinstance(action_type, str) or "*" in action_type:
                    continue
                name = f"{name}.{action_type}"
            if (tool := registry.find(name)) is None and name not in registry.disabled:
                hint = did_you_mean(name, [*(tool.name for tool in tools), *backends])
                (source.fault if strict else source.warn)(f"There is no tool or backend {name!r}.{hint}")
            elif tool and self.spec.idempotent and tool.spec.effect == "write":
                self._source.at("idempotent").fault(
                    f"{tool.name} is declared a `write`. Remove `idempotent`."
                )
            if tool and reads - {tool.effect == "read"}:
                source.fault(f"{name} can't stand in for the target: only one is a read. Declare effects.")
            elif tool:
                reads.add(tool.effect == "read")


class Candidate(NamedTuple):
    policy: Policy
    tool: Tool | None  # the first in its chain that may serve this call
    track: Track


def in_order(candidates: list[Candidate]) -> list[Candidate]:
    """Live targets before dead ones; among them the cheapest adequate if asked, else a weighted draw."""
    if len(candidates) == 1:
        return candidates
    now = monotonic()
    recent = [candidate.track.recent(now) for candidate in candidates]
    factors = [
        rate**2 / (ms + _NOISE_MS) / (1 + candidate.track.in_flight / 100) if calls >= _MIN_SAMPLE else None
        for candidate, (calls, rate, ms) in zip(candidates, recent, strict=True)
    ]
    best = max((factor for factor in factors if factor), default=1)
    thrifty = any(candidate.policy.spec.prefer for candidate in candidates) and random.random() >= _FLOOR

    def rank(index: int) -> tuple[bool, bool, float, float]:
        (policy, tool, _), factor, (calls, rate, _) = candidates[index], factors[index], recent[index]
        share = 1 if factor is None else max(factor / best, _FLOOR)
        # With no tool, only a cache or a person is left, and that is a last resort.
        dead = tool is None or not tool.adapter.is_live(now)
        inadequate = thrifty and calls >= _MIN_SAMPLE and rate < _ADEQUATE
        cost = tool.spec.cost if thrifty and tool else 0
        return dead, inadequate, cost, random.expovariate(policy.spec.weight * share)

    return [candidates[index] for index in sorted(range(len(candidates)), key=rank)]
