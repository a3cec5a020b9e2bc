"""A flow: declared steps that are called as one tool."""

from typing import Annotated, Any

from msgspec import Meta

from .settings import Text
from .tool import BoundCall, Compensation, ToolSpec


class StepSpec(BoundCall, kw_only=True):
    id: Text
    tool: Text
    compensation: list[Compensation] | None = None  # left out: its tool's


class FlowSpec(ToolSpec, kw_only=True):
    steps: Annotated[list[StepSpec], Meta(min_length=1, max_length=100)]
    output: Any = None  # left out: each step's result, by its id
