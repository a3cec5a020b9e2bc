"""Arguments that select from a flow's input and from earlier results."""

import re
from collections.abc import Iterator
from typing import Any

from ..config.tool import BoundCall
from ..core.jsontext import encode
from ..core.paths import Path
from ..mapping.selector import MISSING, Selector
from ..mapping.template import Template, is_path
from ..redaction.marks import MASK

_MEMBER = re.compile(r"""\.([^.\[*]+)|\[\s*['"](.*?)['"]\s*\]""")


class Unbound(Exception):
    """The arguments can't be made, so the call must not be."""


def paths_in(written: Any, *place: str | int) -> Iterator[tuple[Path, str]]:
    """Each path in a config value, after the place where it stands."""
    if is_path(written):
        yield place, written
    elif isinstance(written, dict | list):
        for step, item in written.items() if isinstance(written, dict) else enumerate(written):
            yield from paths_in(item, *place, step)


def leading_names(path: str) -> list[str]:
    """`$.steps.hold.items[0].id` starts with steps, hold and items."""
    names, position = [], 1
    while member := _MEMBER.match(path, position):
        names.append(member[1] or member[2])
        position = member.end()
    return names


def bind(call: BoundCall, scope: dict[str, Any], shown_input: Any) -> tuple[Any, list[str]]:
    """The arguments, and the names of those that hold what is masked in `shown_input`. Raises `Unbound`.

    Input that a caller left out is left out. A result that lacks a field is another matter: a cancellation
    without its id might cancel anything.
    """
    template = Template(call.arguments)
    for place, path in paths_in(call.arguments):
        if leading_names(path)[:1] != ["input"]:
            value = Selector(path).select(scope)
            if value in (MISSING, None) and not (place and place[0] in call.optional):
                raise Unbound(f"There is nothing at {path}.")
            if value is not MISSING and MASK.encode() in encode(value):
                raise Unbound(f"The value at {path} is sensitive, so the gateway did not keep it.")
    arguments = template.fill(scope)
    if arguments is MISSING:
        return {}, []
    if shown_input == scope["input"]:
        return arguments, []
    return arguments, list(_differing(arguments, template.fill(scope | {"input": shown_input})))


def _differing(real: Any, shown: Any) -> Iterator[str]:
    for name, value in real.items() if isinstance(real, dict) else ():
        other = shown.get(name, MISSING) if isinstance(shown, dict) else MISSING
        if isinstance(value, dict) and isinstance(other, dict):
            yield from _differing(value, other)
        elif value != other:
            yield name
