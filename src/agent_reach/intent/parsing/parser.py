"""Decides which of the calls that a text states are to be made."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

import msgspec

from ...core import jsontext
from ...core.action import ActionSpec
from ...exports.calls import MAX_CALLS
from ...models.prompting import CALL_FORM
from .literals import NAME, CutOff, Stated, Unreadable
from .regions import asides, branches
from .scanner import THINKING, THOUGHT_END, Scanner, Statement
from .signatures import Find, ParsedCall, Signature, finder, loosely, spellings

T = TypeVar("T")

MAX_CHARACTERS = 1_000_000
LONG_TEXT = 2_000  # a longer one is parsed off the event loop
_MAX_PROBLEMS = 10
_IN_A_BRANCH = Unreadable("conditions and loops are not run. Write out just the calls to make now")

_FIRST_THOUGHT = re.compile(rf"(?is)\s*+(?:{THINKING}).*?(?:{THOUGHT_END})\s*+").match
_ASSIGNED = re.compile(r"(?m)(?:^[ \t]*+|\b(?:for|const|let|var) |; )(\w++) *+(?:=|in\b)").findall
_HAS_A_VALUE = re.compile(r"""["'=]""").search
_IS_A_NAME = re.compile(NAME).fullmatch


class Parsed(list[T], Generic[T]):
    """The calls. If any in the text can't be read there are none, and `problems` says why."""

    def __init__(
        self, calls: Iterable[T] = (), problems: Iterable[str] = (), unknown: Iterable[str] = ()
    ) -> None:
        super().__init__(calls)
        self.problems = list(dict.fromkeys(problems))[:_MAX_PROBLEMS]
        self.unknown = list(unknown)  # the names that no tool has


class _Found(NamedTuple):
    call: ParsedCall
    stated: Stated
    statement: Statement
    group: int


@overload
def parse_tool_calls(
    text: str, tools: Iterable[Any] | None = None, *, actions: Literal[False] = False
) -> Parsed[ParsedCall]: ...
@overload
def parse_tool_calls(
    text: str, tools: Iterable[Any] | None = None, *, actions: Literal[True]
) -> Parsed[ActionSpec]: ...
def parse_tool_calls(text: str, tools: Iterable[Any] | None = None, *, actions: bool = False) -> Parsed[Any]:
    """The calls of these tools in a model's text, as calls or as ActionSpecs. No text raises an error.

    Without `tools`, any name is taken, but only in forms that can be nothing but a call.
    """
    if text is not None and not isinstance(text, str):  # a message's content may be None
        raise TypeError(f"Pass the model's text, not a {type(text).__name__}.")
    return parse(text or "", None if tools is None else finder(tools), actions=actions)


def parse(
    text: str, find: Find | None, *, actions: bool = False, any_name: bool = False, unmistakable: bool = False
) -> Parsed[Any]:
    """`any_name` passes on calls of unknown tools. `unmistakable` skips unmarked calls among words."""
    if len(text) > MAX_CHARACTERS:
        return Parsed((), [f"The text is over {MAX_CHARACTERS:,} characters. Send less."])

    @cache
    def lookup(written: str) -> Signature | None:
        return next(filter(None, map(find, spellings(written))), None) if find else None

    text = _unquoted(text)
    scanner, found, problems, group = Scanner(text, lookup), [], [], 0
    unknown: list[str] = []
    variables = set(_ASSIGNED(text))
    scanner.scan()
    statements = [s for s in scanner.statements if s.marked or scanner.wordless or not unmistakable]
    aside, branch = asides(text), branches(text)
    statements = [s for s in statements if s.marked or s.span[0] not in aside]
    calling = any(lookup(call.name) for s in statements if s.setting.meant for call in s.calls)
    only_in_sentences = calling and not any(s.calls and s.setting.alone for s in statements)
    for previous, statement in zip([None, *statements], statements, strict=False):
        group += not (previous and _stand_together(text, previous, statement))
        among_calls = any(lookup(call.name) for call in statement.calls)
        # Where the calls are made in sentences, one there that has values is a part of the plan.
        in_plan = only_in_sentences and statement.setting.meant and _HAS_A_VALUE(text, *statement.span)
        if statement.fault and (_matters(statement) or in_plan):
            problems.append(_problem(text, statement, statement.fault))
        for stated in statement.calls if statement.setting.meant else ():
            tool = lookup(stated.name)
            if tool is None and (among_calls or _is_a_call(stated, statement, beside_others=calling)):
                name = spellings(stated.name)[-1]
                if any_name and not (statement.marked or scanner.wordless or calling):
                    continue  # an answer may well show JSON or code
                if not (find is None or any_name or (actions and stated.action is not None)):
                    problems.append(f"No tool is named {name[:100]!r}. Use the exact name of a listed tool.")
                    unknown.append(name)
                    continue
                tool = Signature(name)
            try:
                if tool and not _only_names_it(tool, stated, statement):
                    if statement.is_expression and statement.span[0] in branch:
                        problems.append(_problem(text, statement, _IN_A_BRANCH))
                    found.append(_Found(tool.bind(stated, variables), stated, statement, group))
            except Unreadable as fault:
                if _matters(statement) or stated.named or in_plan:
                    problems.append(_problem(text, statement, fault))
    if len(found) > MAX_CALLS:
        problems.append(f"The text has {len(found):,} calls. Make at most {MAX_CALLS} at a time.")
    if problems:
        return Parsed((), problems, unknown)
    found = _each_once(found)
    return _as_actions(found) if actions else Parsed(each.call for each in found)


def correction(output: str, problems: list[str]) -> list[dict[str, Any]]:
    """The messages that ask a model to write its calls again."""
    request = (
        f"No call was made. {' '.join(problems)}\nWrite all the calls again, each as {CALL_FORM}\n"
        "Invent no value. If one is missing, say so in words."
    )
    return [{"role": "assistant", "content": output or "…"}, {"role": "user", "content": request}]


def spoken(text: str) -> str:
    """The text without the thinking that it starts with."""
    thought = _FIRST_THOUGHT(text)
    return text[thought.end() :] if thought else text


def _unquoted(text: str) -> str:
    """Output that was encoded once too often."""
    text = text.removeprefix("\ufeff")
    if text.lstrip().startswith('"'):
        with suppress(ValueError):
            return str(jsontext.decode(text.encode()))
    return text


def _matters(statement: Statement) -> bool:
    """Half of a plan is worse than none. But in a sentence, `f(the city)` is no attempt at a call."""
    if isinstance(statement.fault, CutOff):
        return True
    where = statement.setting
    return where.meant and (where.alone or where.joined or not statement.is_expression)


def _stand_together(text: str, first: Statement, second: Statement) -> bool:
    """A change of form, or the same thing after a blank line, is how a model restates a call."""
    restated = "\n\n" in text[first.span[1] : second.span[0]] and first.calls == second.calls
    same_form = (first.marked, first.is_expression) == (second.marked, second.is_expression)
    return second.setting.joined and same_form and (second.marked or not restated)


def _is_a_call(stated: Stated, statement: Statement, *, beside_others: bool) -> bool:
    """Whether something with an unknown name is a call all the same."""
    if not _IS_A_NAME(spellings(stated.name)[-1]):
        return statement.marked
    if statement.marked or stated.action is not None:
        return True
    if statement.is_expression:
        return bool(stated.named) and statement.setting.wordless and not beside_others
    return statement.setting.alone or not beside_others


def _only_names_it(tool: Signature, stated: Stated, statement: Statement) -> bool:
    """In a sentence, `f()` is the way to write the name of a function that needs arguments."""
    empty = not stated.named and not stated.positional
    return empty and statement.is_expression and not statement.setting.alone and bool(tool.outline.required)


def _problem(text: str, statement: Statement, fault: Unreadable) -> str:
    start, end = statement.span
    if isinstance(fault, CutOff) and end == len(text):
        return "The output is cut off, or a quote, bracket or tag is never closed. Write it again, whole."
    return f"The call that starts {text[start : min(end, start + 40)]!r} can't be read: {fault}."


def _each_once(found: list[_Found]) -> list[_Found]:
    """A call that is stated again is one call. Calls that stand together are all meant, even equal ones."""
    loose = [(ParsedCall(each.call.name, loosely(each.call.arguments)), each) for each in found]
    apart = [call for call, each in loose if each.statement.setting.alone]
    kept: list[_Found] = []
    earlier: Counter[bytes] = Counter()
    together: Counter[tuple[int, bytes]] = Counter()
    for call, each in loose:
        where = each.statement.setting
        if not where.alone and not where.again and any(_announces(call, other) for other in apart):
            continue
        identity = jsontext.encode_sorted([call.name, call.arguments])
        together[each.group, identity] += 1
        if where.again or together[each.group, identity] > earlier[identity]:
            earlier[identity] += 1
            kept.append(each)
    return kept


def _announces(call: ParsedCall, other: ParsedCall) -> bool:
    return call.name == other.name and call.arguments.items() <= other.arguments.items()


def _as_actions(found: list[_Found]) -> Parsed[ActionSpec]:
    specs = []
    for call, stated, *_ in found:
        try:
            more = Signature(call.name).bind(Stated(stated.name, [], stated.action or {})).arguments
            specs.append(
                msgspec.convert({"action_type": call.name, "params": call.arguments, **more}, ActionSpec)
            )
        except (Unreadable, msgspec.ValidationError) as error:
            return Parsed(
                (), [f"The action {call.name[:100]!r} can't be read: {str(error).replace('$.', '')}."]
            )
    return Parsed(specs)
