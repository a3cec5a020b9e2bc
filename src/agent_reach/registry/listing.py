"""Tools as a caller sees them. A schema in a listing is JSON text already, which an encoder only copies."""

import asyncio
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from time import monotonic
from typing import Any, TypeVar

from ..core.calls import bad_request
from ..core.nearest import did_you_mean
from ..exports.providers import Declaration, provider
from .tool import Tool

Item = TypeVar("Item")
T = TypeVar("T")

_SLICE_S = 0.002
_MAX_WILDCARDS = 50


async def listing(
    tools: list[Tool], format: str | None, only: Sequence[str] = (), group: str | None = None
) -> list[dict[str, Any]]:
    """Plain, or as a provider's `tools` parameter. Raises `CallFailed`."""
    tools = in_group(tools, group)
    tools = _matching(tools, [only] if isinstance(only, str) else only) if only else tools
    if not format:
        return await each(tools, describe)
    target = provider(format)
    if target.max_tools and len(tools) > target.max_tools:
        raise bad_request(
            f"The format {format!r} takes at most {target.max_tools} tools, and these are {len(tools):,}. "
            'Choose some with `only` (such as only=["shop.*"], ?only=shop.* or --only), ask for the mode '
            "`search`, or narrow the caller's `tools` or the backend's `include` in the config."
        )
    return target.tools(await each(tools, _declare))


async def each(items: list[Item], form: Callable[[Item], T]) -> list[T]:
    """A first listing can take seconds, so calls get their turn in between."""
    listed, pause_at = [], monotonic() + _SLICE_S
    for item in items:
        listed.append(form(item))
        if monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = monotonic() + _SLICE_S
    return listed


def in_group(tools: list[Tool], group: str | None) -> list[Tool]:
    """Built-in tools always stay, since results refer to them. Raises `CallFailed`."""
    if group and not any(tool.spec.group == group for tool in tools):
        hint = did_you_mean(group, sorted({tool.spec.group for tool in tools if tool.spec.group}))
        raise bad_request(f"None of your tools is in the group {group[:100]!r}.{hint}")
    return [tool for tool in tools if tool.built_in or tool.spec.group == group] if group else tools


def _matching(tools: list[Tool], patterns: Sequence[str]) -> list[Tool]:
    """Built-in tools always stay, since results refer to them."""
    if sum("*" in pattern for pattern in patterns) > _MAX_WILDCARDS:
        raise bad_request(f"`only` takes at most {_MAX_WILDCARDS} patterns with `*`. Use broader ones.")
    named = {name: tool for tool in tools for name in (tool.name, tool.wire_name)}
    chosen: set[Tool] = set()
    for pattern in patterns:
        names = (
            [name for name in named if fnmatchcase(name, pattern)]
            if "*" in pattern
            else {pattern} & named.keys()
        )
        if not names:
            hint = did_you_mean(pattern, (tool.name for tool in tools))
            raise bad_request(f"{pattern[:100]!r} in `only` matches none of your tools.{hint}")
        chosen.update(named[name] for name in names)
    return [tool for tool in tools if tool.built_in or tool in chosen]


def _declare(tool: Tool) -> Declaration:
    return Declaration(tool.wire_name, tool.spec.description or tool.name, tool.listed.for_providers)


def describe(tool: Tool) -> dict[str, Any]:
    spec = tool.spec
    optional = {
        "aliases": spec.aliases,
        "examples": spec.examples,
        "tags": spec.tags,
        "group": spec.group,
        "owner": spec.owner,
        "version": spec.version,
        "output_schema": tool.listed.output,
    }
    return {
        "name": tool.name,
        "description": spec.description,
        "input_schema": tool.listed.for_programs,
        "effect": tool.effect,
        **{key: value for key, value in optional.items() if value},
    }
