"""The forms in which models write calls, alone and combined. Every text here was written for these tests."""

import json
import sys
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach import parse_tool_calls
from agent_reach.intent.parsing import MAX_CHARACTERS


def declared(name, required=(), /, **properties):
    fields = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {
        "name": name,
        "input_schema": {"type": "object", "properties": fields, "required": list(required)},
    }


TOOLS = [
    declared("get_weather", ["city"], city="string", days="integer", unit={"enum": ["celsius", "kelvin"]}),
    declared("library.find_book", isbn="string") | {"aliases": ["查书"]},
    declared("save", note="string", tags="array", meta="object", pinned="boolean", price="number"),
    declared("configure", options="object"),
    declared("greet", name="string"),
    declared("ls"),
]
OSLO = ("get_weather", {"city": "Oslo"})
JSON = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
CALL = 'get_weather(city="Oslo")'
LS = ("ls", {})


def parsed(text, tools=TOOLS):
    return [(call.name, call.arguments) for call in parse_tool_calls(text, tools)]


@pytest.mark.parametrize(
    "text",
    [
        JSON,
        f"Sure, I'll look: {JSON} One moment.",
        f"Here it is:\r\n```json\r\n{JSON}\r\n```\r\nDone.",
        f"\ufeff```\n[{JSON}]",
        f"<tool_call>\n{JSON}\n</tool_call>",
        f"<tool_call>{JSON}",
        f"<tool_call>{JSON}}}</tool_call>",
        f"[TOOL_CALLS] [{JSON}]",
        f"<|python_tag|>{JSON.replace('arguments', 'parameters')}<|eom_id|>",
        json.dumps(JSON),
        JSON.replace('"', '\\"'),
        JSON.replace('"', "'"),
        JSON.replace("{", "{{").replace("}", "}}"),
        JSON.replace("_", "\\_"),
        "{name: get_weather, arguments: {city: “Oslo”,}, // the capital\n}",
        '{"tool": "get_weather", "city": "Oslo"}',
        '{"get_weather": {"city": "Oslo"}}',
        '["get_weather", {"city": "Oslo"}]',
        '{"thought": "Look it up.", "action": "get_weather", "action_input": "Oslo"}',
        '{"action_type": "get_weather", "params": {"city": "Oslo"}}',
        '{"functionCall": {"name": "get_weather", "args": {"city": "Oslo"}}}',
        '{"type": "tool_use", "id": "t1", "name": "get_weather", "input": {"city": "Oslo"}}',
        '{"tool_uses": [{"recipient_name": "functions.get_weather", "parameters": {"city": "Oslo"}}]}',
        json.dumps(
            {
                "tool_calls": [
                    {"type": "function", "function": {"name": OSLO[0], "arguments": json.dumps(OSLO[1])}}
                ]
            }
        ),
        '{"name": "get_weather<|channel|>commentary", "arguments": {"city": "Oslo"}}',
        f"[{CALL}]",
        f'"[{CALL}]"',
        f"'[{CALL}]'",
        f"['{CALL}']",
        f'["{CALL}"]',
        f"`{CALL}`",
        f"```python\n# Look it up (don't guess)\nresult = [{CALL}]\nprint(result)\n```",
        f"```tool_code\nprint(default_api.{CALL})\n```",
        f"[functions.{CALL}]",
        "[get\\_weather('Oslo')]",
        'get_weather({"city": "Oslo"})',
        'await get_weather({ city: "Oslo" });',
        'get_weather(**{"city": "Oslo"})',
        'tool_call(name="get_weather", arguments={"city": "Oslo"})',
        f"<|tool_call_start|>[{CALL}]<|tool_call_end|>",
        f"我来调用{CALL}查询。",
        '<function_calls>\n<invoke name="get_weather">\n<parameter name="city">Oslo</parameter>\n</invoke>',
        "<x:invoke name='get_weather'><x:parameter name='city'><![CDATA[Oslo]]></x:parameter></x:invoke>",
        "<invoke><tool_name>get_weather</tool_name><parameters><city>Oslo</city></parameters></invoke>",
        '<tool_call><name>get_weather</name><arguments>{"city": "Oslo"}</arguments></tool_call>',
        "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>",
        '<function=get_weather>{"city": "Oslo"}</function>',
        "<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>",
        "<get_weather>\n<city>Oslo</city>\n</get_weather>",
        '<get_weather city="Oslo"/>',
        """<function name="get_weather" arguments='{"city": "Oslo"}'/>""",
        '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}',
        '<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>',
        '<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{"city": "Oslo"}',
        '<｜tool▁call▁begin｜>function<｜tool▁sep｜>get_weather\n```json\n{"city": "Oslo"}\n```',
        "<start_function_call>call:get_weather{city:<escape>Oslo<escape>}<end_function_call>",
        'Thought: I need the weather.\nAction: get_weather\nAction Input: {"city": "Oslo"}',
        "Action: get_weather\nAction Input: Oslo\nObservation: rain\nAction: ls\nAction Input: {}",
        'Function: get_weather\nArguments: {"city": "Oslo"}',
        f"<think>Perhaps ls(), or {{'a'.</think>\n{JSON}",
        f"Perhaps ls() will do.</think>{JSON}",
        f"<|channel|>analysis<|message|>ls()<|end|>{JSON}",
        f"I'll call {CALL}:\n```json\n{JSON}\n```",
        f"```\n{CALL}\n```\nThis is the same as:\n```json\n{JSON}\n```",
        f"I'll use get_weather(city) or get_weather() here [it's best]: {CALL}",
        f"I don't know, so I'll call {CALL}",
        f"I can't answer without calling {CALL}.",
        f"Don't call ls(). Call {CALL} instead.",
        f"{CALL}\n{JSON}\n\n{JSON}",
        f'{{"response": {JSON.replace(",", "")}}}',
        f"The page says to run ls(). Why not call {CALL}",
        "[get_weather(city=Oslo)]",
        "['get_weather'(city='Oslo')]",
        "{'get_weather': [{'city': 'Oslo'}]}",
        f"{CALL}\n\nUser: And the files?\nAssistant: ls(",
        f"Instead of ls(), use {CALL}",
        f"```python\n# ls()\n{CALL}\n```",
        f"<tool_call>{JSON}</tool_call><tool_response>rain</tool_response><tool_call>ls()</tool_call>",
        f'The user is {{"name": "Ann", "age": 3}}, and 1 < 2. {JSON}',
    ],
)
def test_one_call_in_each_form(text):
    assert parsed(text) == [OSLO], parse_tool_calls(text, TOOLS).problems


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (f"[{CALL}, ls()]", [OSLO, LS]),
        (f"First {JSON} and then <tool_call>ls()</tool_call>", [OSLO, LS]),
        (f"I'll run ls() after {CALL}:\n```\n{CALL}\nls()\n```", [OSLO, LS]),
        ("[ls(), ls()]", [LS, LS]),
        (f"1. ls()\n2. {CALL}\n3. ls()", [LS, OSLO, LS]),
        (f"Run ls(), then {CALL}, then ls() again.", [LS, OSLO, LS]),
        (f"Step 1: ls()\nStep 2: {CALL}\nStep 3: ls()", [LS, OSLO, LS]),
        (
            "get_weather(city=San Diego), save(note=2030-01-31)",
            [("get_weather", {"city": "San Diego"}), ("save", {"note": "2030-01-31"})],
        ),
        ("ls<|channel|>commentary()", [LS]),
        ('{"name": "ls<|channel|>commentary"}', [LS]),
        ("<tool_call>ls</tool_call>", [LS]),
        (
            'get_weather("Oslo", 3, unit=kelvin)',
            [("get_weather", {"city": "Oslo", "days": 3, "unit": "kelvin"})],
        ),
        ('configure({"a": 1})', [("configure", {"options": {"a": 1}})]),
        ('{"tool": "greet", "name": "ls"}', [("greet", {"name": "ls"})]),
        (
            'library_find_book("1") 和 调用查书（isbn="2"）',
            [("library.find_book", {"isbn": n}) for n in "12"],
        ),
        (
            """{"name": "save", "arguments": {'pinned': True, "tags": (None, 'it's'), "note": "a\nb\\d"}}""",
            [("save", {"pinned": True, "tags": [None, "it's"], "note": "a\nb\\d"})],
        ),
        (
            "save(price=0.1234567890123456789012, meta={'id': 9007199254740993})",
            [("save", {"price": Decimal("0.1234567890123456789012"), "meta": {"id": 9007199254740993}})],
        ),
        (
            '<invoke name="save"><parameter name="note">007 <b> &</parameter><parameter name="tags">[1]'
            '</parameter><parameter name="pinned">True</parameter><meta><a>1</a></meta></invoke>',
            [("save", {"note": "007 <b> &", "tags": [1], "pinned": True, "meta": {"a": 1}})],
        ),
        (r'save(note="like a\_b")', [("save", {"note": r"like a\_b"})]),
        (r'get\_weather(city="a\_b")', [("get_weather", {"city": "a_b"})]),
        (
            f"save(note='</think> {CALL}', meta={JSON})",
            [("save", {"note": f"</think> {CALL}", "meta": json.loads(JSON)})],
        ),
    ],
)
def test_several_calls_and_exact_values(text, calls):
    assert parsed(text) == calls, parse_tool_calls(text, TOOLS).problems


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[]",
        "It is raining in Oslo (I think) [1], and {that} is that. It's [true, isn't it",
        "You can use get_weather(city) or get_weather(...) for that, inside <tool_call> tags.",
        "def get_weather(city='Oslo'):\n    pass",
        json.dumps({"name": "get_weather", "parameters": TOOLS[0]["input_schema"]}),
        '{"name": "get_weather", "arguments": {"city": "Oslo"}, "result": "rain"}',
        'From get_weather: {"temperature": 3}',
        f"<think>{JSON}</think>No tool is needed.",
        f"Do not call {CALL} or ls().",
        f"Never run this:\n```json\n{JSON}\n```",
        f"I won't use the tool `{CALL}` here.",
        f"You must **not** write <tool_call>{JSON}</tool_call>",
        f"{CALL} would be wrong.",
        f"I already called {CALL}, and it rains.",
        f"Shall I run {CALL}?",
        f"Name a city. For example: {CALL}",
        f"不要调用{CALL}",
        f"log(message='{CALL} failed') is in the file".replace("log(", "The line log("),
        f"<tool_response>{JSON}</tool_response>",
    ],
)
def test_no_call_and_no_problem(text):
    found = parse_tool_calls(text, TOOLS)
    assert (found, found.problems) == ([], [])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (JSON[:-1], "cut off"),
        (f"[{CALL}, ls(", "cut off"),
        (f"[{CALL}, l", "cut off"),
        (f"<tool_call>{JSON}</tool_call>\n<tool_call>", "cut off"),
        (f"<tool_call>{JSON}</tool_call>\n<tool_ca", "cut off"),
        (f"<think>{JSON}", "cut off"),
        ('<invoke name="get_weather"><parameter name="city">Oslo</parameter>', "cut off"),
        (f"<tool_call>{JSON[:-1]}</tool_call>", "a comma or } is expected"),
        ("<tool_call>the weather, please</tool_call>", "names no tool"),
        ("[ls(), get_weather(days=1+2)]", "a comma or ) is expected"),
        ("get_weather(city=place)", "place is not a value"),
        ("get_weather(city=CITY_NAME)", "not a value"),
        ("get_weather(city=home or work)", "not a value"),
        ("get_weather(city=Your City)", "not a value"),
        ("City = 'Oslo'\nget_weather(city=City)", "not a value"),
        ("get_weather(city='Oslo', days=10-5)", "not a value"),
        ("get_weather(city=ls())", "not evaluated"),
        ('get_weather(city=f"{place}")', "not evaluated"),
        ("save(price=1,500)", "name is expected"),
        ("save(price=NaN)", "not a value"),
        ('save(note="a", note="b")', "given twice"),
        ('greet("a", "b")', "without a name"),
        ('save(note="\\ud83d")', "no JSON form"),
        ('{"name": "get_wether", "arguments": {}}', "No tool is named 'get_wether'"),
        (f"[{CALL}, drop_all(now=True)]", "No tool is named 'drop_all'"),
        ("save(tags=" + "[" * 200 + "]" * 200 + ")", "nested more than 100"),
        ("ls()\n" * 257, "at most 256"),
        ("x" * (MAX_CHARACTERS + 1), "over 1,000,000"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_be_read_gives_no_call_and_says_why(text, problem):
    found = parse_tool_calls(text, TOOLS)
    assert found == []
    assert problem in " ".join(found.problems)


def test_tools_come_in_any_listing_or_not_at_all():
    schema = TOOLS[0]["input_schema"]
    for tool in (
        {"type": "function", "function": {"name": "get_weather", "parameters": schema}},
        {"name": "get_weather", "inputSchema": schema},
    ):
        assert parsed("get_weather('Oslo')", [tool]) == [OSLO]
    assert parsed(JSON, ["get_weather"]) == parsed(JSON, None) == parsed(f"[{CALL}]", None) == [OSLO]
    assert parsed("Use range(start=1) or print('a').", None) == []
    with pytest.raises(TypeError, match="Each tool is like"):
        parse_tool_calls(JSON, [{"input_schema": schema}])


def test_actions_keep_their_other_fields_and_need_no_tool():
    spec = {"action_type": "read_data", "params": {"a": 1}, "expected_result": {"has_title": True}}
    first, second = parse_tool_calls(
        f"```\n{spec | {'correlation_id': 'c'}}\n{CALL}\n```", TOOLS, actions=True
    )
    assert (first.action_type, first.params, first.correlation_id) == ("read_data", {"a": 1}, "c")
    assert first.expected_result == {"has_title": True}
    assert (second.action_type, second.params) == OSLO


def xml(name, arguments):
    fields = "".join(
        f'<parameter name="{key}">{value if key == "note" else json.dumps(value)}</parameter>'
        for key, value in arguments.items()
    )
    return f'<invoke name="{name}">{fields}</invoke>'


def expression(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


FORMS = [
    lambda name, arguments: json.dumps({"name": name, "arguments": arguments}),
    lambda name, arguments: json.dumps({"name": name, "parameters": arguments}, indent=2, ensure_ascii=False),
    lambda name, arguments: json.dumps({"function": {"name": name, "arguments": json.dumps(arguments)}}),
    lambda name, arguments: repr({"name": name, "arguments": arguments}),
    lambda name, arguments: f"{name}({arguments!r})",
    lambda name, arguments: f"[{expression(name, arguments)}]",
    expression,
    xml,
]
NAMES = ["save_note", "functions.save_note", "save_note<|channel|>commentary"]
WRAPPERS = [
    "{}",
    "<tool_call>\n{}\n</tool_call>",
    "```json\n{}\n```",
    "```python\nx = {}\n```",
    "Next: {} (soon).",
]
LEADS = ["", "Sure! It's easy [1].\n", "<think>ls() or {'a</think>\n", "ls()</think>", "Do not call ls().\n"]
SAVE = [TOOLS[2] | {"name": "save_note"}, TOOLS[-1]]

texts = st.text(st.characters(codec="utf-8"), max_size=12) | st.sampled_from([CALL, JSON, "</think>", "```"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc '", max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
arguments = st.fixed_dictionaries(
    {"note": texts.map(lambda text: f"a{text}z")},
    optional={"tags": st.lists(values, max_size=3), "pinned": st.booleans()},
)
styles = st.tuples(*map(st.sampled_from, (FORMS, NAMES, WRAPPERS)))


def written(style, given):
    form, name, wrapper = style
    return wrapper.format(form(name.partition("<")[0] if form is xml else name, given))


@settings(max_examples=300)
@given(st.sampled_from(LEADS), st.lists(st.tuples(styles, arguments), min_size=1, max_size=3))
def test_the_forms_combine(lead, stated):
    calls = [(style, given | {"price": n}) for n, (style, given) in enumerate(stated)]
    text = lead + "\n".join(written(*call) for call in calls)
    assert parsed(text, SAVE) == [("save_note", given) for _, given in calls], text


@given(styles, arguments)
def test_a_call_in_a_sentence_and_then_in_a_fence_is_one(style, given):
    text = f"I will call {expression('save_note', given)} for you:\n```\n{written(style, given)}\n```"
    assert parsed(text, SAVE) == [("save_note", given)]


@settings(max_examples=60)
@given(styles, arguments)
def test_no_beginning_of_a_call_is_completed(style, given):
    text, whole = written(style, given), style[0](style[1].partition("<")[0], given)
    for length in range(len(text)):
        found = parsed(text[:length], SAVE)
        assert found == [] or (found == [("save_note", given)] and length >= len(whole)), text[:length]


PIECES = [
    *"{}[]()<>\"'`,:=\\\n #/*.-“”（1é\ud800",
    *(
        "ls",
        "save",
        "get_weather",
        "name",
        '"name"',
        '"arguments"',
        "note=",
        "```",
        '"""',
        "1e999999999999999999999",
    ),
    *("<tool_call>", "</tool_call>", "<think>", "</think>", '<invoke name="save">', "</invoke>", "<save>"),
    *(
        '<parameter name="meta">',
        "</parameter>",
        "<|channel|>",
        "to=",
        "Action Input:",
        "\\u00",
        "dict(",
        "**",
    ),
    *("__import__('os').getpid()", "eval('1')", "open('x')", "lambda: 0", '{"action_type": "a"', JSON, CALL),
]
executed = []
watching = False
sys.addaudithook(
    lambda event, _: watching and event in ("exec", "compile", "open") and executed.append(event)
)


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join), st.booleans())
def test_no_text_crashes_it_or_is_evaluated(text, actions):
    global watching
    parse_tool_calls(r'save(note="\u00e9")', TOOLS)  # codecs load on first use
    watching = True
    try:
        results = [parse_tool_calls(text, tools, actions=actions) for tools in (TOOLS, None)]
    finally:
        watching = False
    assert not executed
    assert all(not (found and found.problems) for found in results)
    assert actions or {call.name for call in results[0]} <= {tool["name"] for tool in TOOLS}


@pytest.mark.parametrize(
    "piece", ["[", "{", "a(", "['", "<save>", "<a ", "ls ", "<think>", "/*[", "[1,", "a."]
)
def test_work_grows_with_the_text_and_no_faster(piece):
    def steps(count):
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            parse_tool_calls(piece * count, TOOLS)
        finally:
            sys.setprofile(None)
        return len(calls)

    assert steps(8000) < 3 * steps(4000)


PAYING = [{"name": "pay", "input_schema": {"type": "object", "properties": {"to": {}, "n": {}}}}]


@pytest.mark.parametrize(
    ("text", "paid"),
    [
        ('Thought: I could use pay(to="a"), but no.\nAction: pay\nAction Input: {"to": "b"}', ["b"]),
        ('Thought: Done.\nFinal Answer: To pay later, use `pay(to="a")`.', []),
        ('Thought: It is due.\n```py\npay(to="a")\n```', ["a"]),
        ('pay(to="a")\nWait, that is wrong. It should be:\npay(to="b")', ["b"]),
        ('The call was `pay(to="a")`.', []),
        ('Final Answer: [pay(to="a"), pay(to="b")]', ["a", "b"]),
        (
            'I call pay(to="a", n=5).\n```json\n{"name": "pay", "arguments": {"to": "a", "n": "5"}}\n```',
            ["a"],
        ),
        ('```py\nif __name__ == "__main__":\n    pay(to="a")\n```', ["a"]),
        (r'pay(to="C:\Users\tom\new.txt")', [r"C:\Users\tom\new.txt"]),
        (r'pay(to="C:\\temp\\new")', [r"C:\temp\new"]),
        (r'pay(to="Q:\nWhy?")', ["Q:\nWhy?"]),
    ],
)
def test_only_what_is_meant_is_called_and_as_it_is_meant(text, paid):
    found = parse_tool_calls(text, PAYING)
    assert ([call.arguments["to"] for call in found], found.problems) == (paid, [])


@pytest.mark.parametrize(
    "text",
    [
        '```py\nif rich:\n    pay(to="a", n=9)\nelse:\n    pay(to="a", n=1)\n```',
        '```py\nfor i in range(3): pay(to="a")\n```',
        '```js\nwhile (due) {\n  pay({to: "a"});\n}\n```',
        'I will pay both: pay(to="a", n=1), and for the rest pay("b", total - 1).',
    ],
)
def test_a_plan_that_cannot_be_followed_whole_gives_no_calls(text):
    found = parse_tool_calls(text, PAYING)
    assert not found and found.problems
