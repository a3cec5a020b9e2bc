"""A flow: declared steps that are called as one tool."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta

from .settings import Text
from .tool import BoundCall, Compensation, ToolSpec


class StepSpec(BoundCall, kw_only=True):
    id: Text
    """The step's name. Later paths find its result at `$.steps.ID`."""
    tool: Text
    """The tool that it calls, which may be another flow."""
    compensation: list[Compensation] | None = None
    """Replaces the tool's list. Its paths also see this step's result."""


class FlowSpec(ToolSpec, kw_only=True):
    # The keys that belong to the tools of its steps.
    lacks: ClassVar[tuple[str, ...]] = (
        *("backend", "request", "effect", "transform", "retry_policy"),
        *("fallback", "reconcile", "stream", "completion"),
    )

    steps: Annotated[list[StepSpec], Meta(min_length=1, max_length=100)]
    """Up to 100 calls, made one after another. Their paths start at `$.input` or `$.steps.ID`."""
    output: Any = None
    """The flow's data, as values and paths. Left out, it is each step's result by its id."""
