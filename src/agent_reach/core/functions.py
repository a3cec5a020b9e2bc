"""What a Python function needs to be a tool. It loads nothing else, so any module can import it."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__agent_reach_tool__"


class Refused(Exception):
    """Raised by a tool's function that has changed nothing. The message goes to the caller."""


@overload
def tool(function: F, /, **keys: Any) -> F: ...
@overload
def tool(**keys: Any) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **keys: Any) -> Any:
    """Marks a function as a tool, and returns it unchanged. `keys` are a tool's, as in `effect="read"`."""

    def mark(function: Any) -> Any:
        if isinstance(function, MethodType) or not hasattr(function, "__dict__"):  # it takes no attribute
            function = partial(function)
        setattr(function, _MARK, keys)
        return function

    if function is not None and not callable(function):
        raise TypeError(f"@tool takes keys by name. Write @tool(name={function!r}).")
    return mark if function is None else mark(function)


def keys_of(function: Any) -> dict[str, Any] | None:
    """None if it has no `@tool`."""
    try:
        keys = getattr(function, _MARK, None) if callable(function) else None
    except Exception:  # a proxy, such as Flask's `request`
        return None
    return keys if type(keys) is dict else None
