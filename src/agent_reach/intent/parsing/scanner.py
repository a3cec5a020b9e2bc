"""Walks a text once, and notes each place where a call is stated or attempted."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .elements import NAMESPACE, Untyped, attributes, read_body
from .literals import CONTROL_TOKEN, NAME, STUCK_TO_A_NAME, CutOff, Reader, Stated, Unreadable
from .setting import Setting, has_words, setting
from .shapes import stated_in, with_arguments
from .signatures import Find

_THOUGHT = rf"{NAMESPACE}(?:think|thinking|thoughts?|reasoning|reflection|scratch_?pad|inner_monologue)"
THINKING = (
    rf"<{_THOUGHT}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|>analysis<\|message\|>|<\|channel>thought"
)
THOUGHT_END = rf"</{_THOUGHT}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
_THOUGHT_END = re.compile(rf"(?i){THOUGHT_END}|<\|end\|>|<\|start\|>").search

_CALL_TAG = rf"{NAMESPACE}(?:(?:tool|function)[_-]?(?:calls?|use|code)|invoke|use_mcp_tool)"
_RESULT_TAG = r"(?:tool|function)_(?:response|result|output)s?"
_RESULT_END = re.compile(rf"(?i)</{_RESULT_TAG}>").search
# What may stand between a name and the object of its arguments.
_GLUE = (
    rf"(?:[\s`*:,\"'>-]{{1,20}}+|{CONTROL_TOKEN}|\[ARGS\]|\[CALL_ID\]\w{{1,40}}+"
    r"|(?:commentary|json|code|with|the|following|tool|function|action|input|arguments|args|parameters|params)\b"
    r"|参数：?){0,16}+"
)
_NEXT = re.compile(
    rf"""(?ixm)
      (?P<thinking>{THINKING}) | (?P<thought_end>{THOUGHT_END})
    | (?P<result><{_RESULT_TAG}\b[^<>]{{0,300}}>)
    | (?P<next_turn>^[ \t]{{0,40}}+(?:Observation|User|Human|\#\#\#\ Instruction):|<\|im_start\|>user)
    | (?P<fence>```)
    | <(?:{_CALL_TAG}|{NAMESPACE}(?:function|tool|call))
      (?P<invoke>(?:=|\s[^<>]{{0,300}}?\bname\s?=)[^<>{{]{{1,600}}+)(?:>|(?={{))
    | <(?P<name_tag>(?:tool|function)(?:_name)?|name)>\s*+(?P<named>{NAME})\s*+</(?P=name_tag)>
    | (?P<marker><{_CALL_TAG}>|\[TOOL_CALLS?\]|<start_function_call>
                 |<\|(?:python_tag|tool_calls?\|?|START_ACTION)\|?>
                 |<[|｜]tool[_▁]calls?[_▁](?:section_)?(?:begin|start)[|｜]>)
    | (?P<marker_end></{_CALL_TAG}>)
    | <(?P<element>{NAME})(?P<attributes>\s(?:[^<>/"]|/(?!>)|"[^"<]*+")*+)?(?P<empty>/?)>
    | (?P<opener>[{{\[])
    | (?P<word>{NAME})(?: (?P<parenthesis>{STUCK_TO_A_NAME}\s?[(（]) | (?P<glue>{_GLUE})(?={{)
                        | (?P<keyed>(?=\s*+(?:<arg_key>|</tool_call>)))
                        | (?P<react>[`*]*+[ \t\r]*+\n\s*+[*]*+Action\ Input[*]*+:[*]*+[ \t]*+) )
    | {NAME}  # any other word is passed whole, so that none is tried again from its middle
    """
).search
# Chinese has no space between a verb and the name that follows it.
_CHINESE_LEAD = re.compile(r".*(?:调用|使用|执行)(?:工具|函数)?|[^\x00-\x7f]+(?=[A-Za-z])").match
_NAMES = re.compile(NAME).findall
_LIKE_A_CALL = re.compile(r"""["'](?:arguments|tool_calls?|function_call|action_type)["']\s*:""").search
_LIKE_JSON = re.compile(r"""[\[\s]*+\{\s*+(?:["']|\Z)""").match
_HALF_A_TAG = re.compile(r"<[\w|｜▁]*(?:[ =][^<>\n]*)?\Z").search
_LINE = re.compile(r"[^\n]*+").match


class Statement(NamedTuple):
    calls: list[Stated]
    setting: Setting
    span: tuple[int, int]
    marked: bool  # by a tag or a token that only a call has
    is_expression: bool  # `f(x)` is also how prose and programs speak of other functions
    fault: Unreadable | None = None


class Scanner:
    def __init__(self, text: str, lookup: Find) -> None:
        self.statements: list[Statement] = []
        self.end = len(text)  # of what counts
        self.wordless = True
        self._text, self._lookup = text, lookup
        self._since = 0  # the end of the last statement or thought
        self._marker: re.Match[str] | None = None  # one whose call has yet to come
        self._in_code = False
        # Looking inside something unreadable reads text again. This keeps the total linear.
        self._spare = len(text) + 10_000

    def scan(self) -> None:
        position = 0
        while position < self.end and (found := _NEXT(self._text, position)):
            position = self._step(found) if found.lastgroup else found.end()
        self._close_marker(self.end)
        tail = self._text[self._since : self.end]
        if self.statements and (half := _HALF_A_TAG(tail[-300:])) and not has_words(tail[: -len(half[0])]):
            self._note([], self.end - len(half[0]), self.end, marked=True, fault=CutOff(self.end))
        self.wordless = self.wordless and not has_words(tail)

    def _step(self, found: re.Match[str]) -> int:
        """Gives the place to go on from."""
        text, (start, end) = self._text, found.span()
        if found["thinking"]:
            if closer := _THOUGHT_END(text, end):
                self._since = closer.end()
                return closer.end()
            return self._note([], start, self.end, marked=True, fault=CutOff(self.end))
        if found["thought_end"]:  # the prompt's template opened the thought
            self.statements.clear()
            self._since, self._marker, self._in_code, self.wordless = end, None, False, True
        elif found["result"] or found["next_turn"]:
            if any(statement.setting.meant for statement in self.statements):
                self.end = start  # the model made this result or turn up, and all that follows rests on it
            elif found["result"]:
                return closer.end() if (closer := _RESULT_END(text, end)) else self.end
        elif found["fence"]:
            self._in_code = not self._in_code
        elif found["marker"]:
            self._marker = found
        elif found["marker_end"]:
            self._close_marker(start)
        elif found["opener"]:
            return self._read(start, start, Reader.value, inside=end)
        elif found["word"]:
            return self._after_word(found)
        else:
            return self._after_tag(found)
        return end

    def _after_tag(self, found: re.Match[str]) -> int:
        start, end = found.span()
        if written := found["invoke"]:
            given, empty = attributes(written), written.endswith("/")
            call = Stated(given.pop("name", "") or given.pop("", ""))
            for key in ("arguments", "parameters", "args"):
                if key in given:
                    return self._read(start, end, lambda _: with_arguments(call, given[key]), marked=True)  # noqa: B023
        else:
            call, empty = Stated(found["named"] or found["element"]), bool(found["empty"])
            given = attributes(found["attributes"] or "")
            tool = self._lookup(call.name)
            if not (self._marker and found["named"]) and not (tool and tool.might_take(given)):
                return end
        if empty or not written:
            call.named = {name: Untyped(value) for name, value in given.items()}
        marked = bool(written or self._marker)
        return self._read(
            start, end, lambda r: call if empty else read_body(r, call), inside=end, marked=marked
        )

    def _after_word(self, found: re.Match[str]) -> int:
        name, (start, end) = found["word"], found.span()
        tool = self._lookup(name)
        if not tool and not name.isascii() and (lead := _CHINESE_LEAD(name)) and lead.end() < len(name):
            name, start = name[lead.end() :], start + lead.end()
            tool = self._lookup(name)
        if found["parenthesis"]:
            if found["parenthesis"][0].isspace() and not tool:
                return found.end("word")
            return self._read(start, start, Reader.value, inside=end, is_expression=True)
        before = self._text[max(start - 30, 0) : start]
        marked = "to=" in before[-3:] or self._follows(start)
        if found["keyed"] is not None:
            return (
                self._read(start, end, lambda r: read_body(r, Stated(name)), marked=True) if marked else end
            )
        if found["react"]:
            return self._read(start, end, lambda r: self._action_input(r, name), marked=True)
        if not tool and not (marked and name not in ("json", "function") and "```" not in before[-3:]):
            return found.end("word")

        def read(reader: Reader) -> Any:
            value = reader.value()
            if any(self._lookup(call.name) for call in stated_in(value, self._lookup)):
                return value  # the name only announced it
            return (
                with_arguments(Stated(name), value) if marked or (tool and tool.might_take(value)) else None
            )

        return self._read(start, end, read, marked=marked)

    def _action_input(self, reader: Reader, name: str) -> Stated:
        """ReAct's input is a literal, or else the rest of its line."""
        line = _LINE(self._text, reader.position)
        if line is None or line[0].strip()[:1] in ("", '"', "{", "["):
            return with_arguments(Stated(name), reader.value())
        reader.position = line.end()
        return with_arguments(Stated(name), None if line[0].strip() == "None" else line[0].strip())

    def _read(
        self,
        start: int,
        position: int,
        read: Callable[[Reader], Any],
        *,
        inside: int | None = None,
        marked: bool = False,
        is_expression: bool = False,
    ) -> int:
        """`inside` is where to look on if this turns out to be no call."""
        reader, marked = Reader(self._text, position), marked or self._follows(start)
        try:
            value = read(reader)
            calls = list(stated_in(value, self._lookup))
        except Unreadable as fault:
            end = max(fault.position, reader.position, start + 1)
            if inside is None or self._is_attempt(start, end, fault, marked):
                return self._note([], start, end, marked=marked, is_expression=is_expression, fault=fault)
            self._spare -= end - start
            return inside if self._spare > 0 else max(end, inside)
        if calls:
            return self._note(calls, start, reader.position, marked=marked, is_expression=is_expression)
        if value == []:
            self._marker = None
        return reader.position

    def _is_attempt(self, start: int, end: int, fault: Unreadable, marked: bool) -> bool:
        """Whether something unreadable was meant as a call. Brackets have many other uses."""
        written, cut_off = self._text[start:end], isinstance(fault, CutOff)
        names = _NAMES(written[:2000])
        if written[0] == "<":
            return marked or (cut_off and written.count("<") > 1)
        if written[0] not in "{[":
            joins_a_call = self.statements and start - self._since < 5 and "=" in written
            return bool(marked or joins_a_call or self._lookup(names[0]))
        if not cut_off and not _LIKE_JSON(written):
            return False  # each call in the list is found by itself
        if cut_off and (_LIKE_JSON(written) or (self.statements and start - self._since < 5)):
            return True
        return bool(marked or _LIKE_A_CALL(written) or any(map(self._lookup, names)))

    def _follows(self, start: int) -> bool:
        """Whether a marker announces what starts here."""
        if self._marker is None or start - self._marker.end() > 100:
            return False
        return not has_words(self._text[self._marker.end() : start].removeprefix("function"))

    def _close_marker(self, end: int) -> None:
        if marker := self._marker:
            start, said = marker.start(), self._text[marker.end() : end].strip()
            in_a_sentence = self._text[max(start - 1, 0) : start] in (" ", "`") and end == self.end
            if (said or end == self.end) and not (said and in_a_sentence):
                fault = CutOff(end) if end == self.end else Unreadable("it names no tool and arguments")
                self._note([], max(start, self._since), end, marked=True, fault=fault)
            self._marker = None

    def _note(
        self,
        calls: list[Stated],
        start: int,
        end: int,
        *,
        marked: bool,
        is_expression: bool = False,
        fault: Unreadable | None = None,
    ) -> int:
        previous = self.statements[-1] if self.statements else None
        before, after = self._text[self._since : start], self._text[end : end + 60]
        where = setting(before, after, previous and previous.setting, in_code=self._in_code, marked=marked)
        marked = marked or bool(previous and previous.marked and where.joined)
        self.statements.append(Statement(calls, where, (start, end), marked, is_expression, fault))
        self.wordless = self.wordless and where.wordless
        self._since, self._marker = end, None
        return end
