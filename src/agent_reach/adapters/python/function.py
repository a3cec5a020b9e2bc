"""One function: what it takes, and how a call's arguments become its own."""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NotRequired

from ...config.source import SpecError
from ...core import jsontext
from ...core.request import InvocationRequest
from .docstrings import described
from .hints import is_field, types_of
from .results import to_json

_EMPTY = inspect.Parameter.empty
_THE_CALL = (InvocationRequest, InvocationRequest | None)


class Function:
    def __init__(self, name: str, target: Callable[..., Any]) -> None:
        """Raises `SpecError`."""
        self.target = target
        inner = target.func if isinstance(target, partial) else target
        self.description, notes = described(inner)
        body = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
        self.is_async = inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body)
        body = inspect.unwrap(body)
        self.is_generator = inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)
        try:
            parameters = inspect.signature(target).parameters.values()
            self._read(list(parameters), getattr(body, "__globals__", {}), target, notes)
        except (NameError, TypeError, ValueError) as error:
            raise SpecError(
                f"The parameters of {name} can't be turned into a schema: {error}. Use JSON types, "
                "dataclasses or Pydantic models, defined at the top of a module."
            ) from None

    def _read(
        self, parameters: list[inspect.Parameter], scope: dict[str, Any], target: Any, notes: dict[str, str]
    ) -> None:
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        # What a partial has fixed is not the caller's to set.
        self._fixed = set(target.keywords if isinstance(target, partial) else ())
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        named = [p for p in named if p.name not in self._fixed]
        self._positional = {p.name: p.default for p in named if p.kind is p.POSITIONAL_ONLY}
        # Only these are evaluated: the return type may name something imported for type checkers alone.
        written = {p.name: Any if p.annotation is _EMPTY else p.annotation for p in named}
        hints = typing.get_type_hints(type("_", (), {"__annotations__": written}), scope, {}, True)
        self._for_call = [name for name, hint in hints.items() if hint in _THE_CALL]
        given = [p for p in named if p.name not in self._for_call]
        self._types = types_of({p.name: _field(hints[p.name], p.default) for p in given})
        properties = self._types.schema.get("properties", {})
        for p in given:
            words = [each for each in getattr(hints[p.name], "__metadata__", ()) if isinstance(each, str)]
            if p.name in properties and (note := words[0] if words else notes.get(p.name)):
                properties[p.name].setdefault("description", note)
            if p.name in properties and p.default is not _EMPTY and not is_field(p.default):
                with suppress(jsontext.InvalidJson):
                    properties[p.name]["default"] = to_json(p.default)[0]
        in_order = {p.name: properties[p.name] for p in given if p.name in properties} | properties
        self.names = frozenset(in_order)
        self.schema = {k: v for k, v in self._types.schema.items() if v and k != "title"}
        self.schema["properties"] = in_order
        if self.takes_any or not in_order:
            self.schema["additionalProperties"] = self.takes_any

    def prepare(self, call: InvocationRequest) -> Callable[[], Any]:
        """The call, ready to be made. Raises `ValueError` if the arguments don't fit."""
        others = {name: value for name, value in call.arguments.items() if name not in self.names}
        if barred := others.keys() & {*self._fixed, *self._for_call} if self.takes_any else others:
            raise ValueError(f"There is no argument {jsontext.excerpt(min(barred))}")
        arguments = self._types.decode(call.arguments)
        if others:
            arguments = jsontext.copied(others) | arguments
        for name in self._for_call:
            # Without the caller's headers, or the gateway's own state.
            arguments[name] = InvocationRequest(
                tool=call.tool,
                arguments=jsontext.copied(call.arguments),
                caller=call.caller,
                user=call.user,
                session_id=call.session_id,
                call_id=call.call_id,
                deadline=call.deadline,
            )
        by_place = [arguments.pop(name, default) for name, default in self._positional.items()]
        return partial(self.target, *by_place, **arguments)


def _field(hint: Any, default: Any) -> Any:
    if is_field(default):
        return Annotated[hint, default]
    return hint if default is _EMPTY else NotRequired[hint]
