"""Arguments whose names a provider would refuse."""

import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.schema.renaming import Renaming

from support.backend import Backend
from support.fronts import FRONTS, open_front
from support.gateways import config_for, embedded, tool, write_config
from support.provider_rules import FORMATS, check_schema, declarations
from support.providers import model_reply, read_results

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
ODD = {"$skip": NUMBER, "ids[]": {"type": "array", "items": NUMBER}, "Date<": TEXT, "Date>": TEXT}
ROW = {"type": "object", "properties": {"unit-price": NUMBER, "more": {"$ref": "#/$defs/Row"}}}
NESTED = {
    "type": "object",
    "$defs": {"Row": ROW},
    "properties": {
        "rows": {"type": "array", "items": {"$ref": "#/$defs/Row"}},
        "by-name": {"type": "object", "additionalProperties": {"$ref": "#/$defs/Row"}},
        "pair": {"type": "array", "prefixItems": [TEXT, {"$ref": "#/$defs/Row"}]},
        "either": {"anyOf": [TEXT, {"$ref": "#/$defs/Row"}]},
        "labels": {"type": "object"},
    },
}


@pytest.fixture(scope="module")
def backend():
    with Backend() as server:
        yield server


@pytest.fixture
async def gateway(tmp_path, backend):
    tools = [tool("api.odd", properties=ODD, required=["$skip"]), tool("nested", "POST", input_schema=NESTED)]
    async with embedded(tmp_path, backend.url, *tools) as opened:
        yield opened


async def test_models_see_legal_names_and_programs_the_originals(gateway):
    schema = declarations("gemini", await gateway.tools(format="gemini"))["api_odd"]
    assert list(schema["properties"]) == ["skip", "ids", "Date_lt", "Date_gt"]
    assert (schema["required"], schema["properties"]["Date_lt"]["description"]) == (["skip"], "(Date<)")
    [plain] = [listed for listed in await gateway.tools() if listed["name"] == "api.odd"]
    assert plain["input_schema"]["properties"] == ODD


@pytest.mark.parametrize("name", [front for front in FRONTS if not front.endswith("2025")])
def test_both_spellings_reach_the_backend_as_the_originals(tmp_path, backend, name):
    id = {"id": uuid.uuid4().hex}
    config = config_for(backend.url, tool("odd", "GET", "/{id}", ODD | {"id": TEXT}))
    with open_front(name, write_config(tmp_path, config)) as front:
        shown = front.call("odd", id | {"skip": 1, "ids": [2, 3], "Date_lt": "a", "Date_gt": "b"})
        original = front.call("odd", id | {"$skip": 1, "ids[]": [2, 3], "Date<": "a", "Date>": "b"})
    sent = {"$skip": ["1"], "ids[]": ["2", "3"], "Date<": ["a"], "Date>": ["b"]}
    assert shown["data"]["query"] == original["data"]["query"] == sent
    assert shown["warnings"] == []


async def test_names_are_reversed_at_every_depth_and_the_keys_of_a_map_stay(gateway):
    def arguments(price, by_name):
        row = {price: 1, "more": {"more": {price: 2}}}
        free = {"unit_price": "mine", "by_name": {"unit_price": 1}}
        return {
            "rows": [row],
            by_name: {"unit_price": row},
            "pair": ["x", row],
            "either": row,
            "labels": free,
        }

    answer = await gateway.call("nested", arguments("unit_price", "by_name"))
    assert answer.data["body"] == arguments("unit-price", "by-name")


async def test_names_are_reversed_inside_values_that_came_as_json_text(gateway):
    answer = await gateway.call("nested", json.dumps({"rows": json.dumps([{"unit_price": "3"}])}))
    assert answer.data["body"] == {"rows": [{"unit-price": 3}]}
    answer = await gateway.call("nested", {"rows": {"unit_price": 4}})
    assert answer.data["body"] == {"rows": [{"unit-price": 4}]}


async def test_an_argument_under_both_names_is_refused(gateway, backend):
    before = len(backend.seen)
    error = (await gateway.call("api.odd", {"skip": 1, "$skip": 2})).error
    assert (error.code, len(backend.seen)) == ("invalid_arguments", before)
    assert "skip and $skip" in error.message


async def test_errors_and_warnings_use_the_names_that_their_reader_was_shown(gateway):
    calls = [
        ("api_odd", {"Date_lt": []}),
        ("api_odd", {"skip": "1", "Date_ltt": "x"}),
        ("nested", {"rows": [{"unit_prize": 1, "unit_price": "x"}]}),
    ]
    messages = await gateway.run_tool_calls(model_reply("openai", calls))
    wrong, repaired, nested = (text for text, _, _ in read_results("openai", messages))
    assert (
        "skip is required" in wrong and "Date_lt must be a string" in wrong and "call api_odd again" in wrong
    )
    assert "warning: skip was given as string" in repaired and "Did you mean 'Date_lt'?" in repaired
    assert "rows[0].unit_price must be" in nested and "Did you mean 'unit_price'?" in nested
    assert "$skip" not in wrong and "unit-price" not in nested

    assert "$skip is required" in (await gateway.call("api.odd", {"Date<": "x"})).error.message
    assert (await gateway.call("api.odd", {"Date_lt": "x"})).error.message.startswith("skip is required")


@given(
    st.lists(
        st.text(max_size=4) | st.text("a_-[]", max_size=4) | st.text("ab", min_size=63, max_size=66),
        unique=True,
    )
)
def test_any_names_become_legal_and_distinct_whatever_their_order(names):
    shown = Renaming({"properties": dict.fromkeys(names, True)}, ["a"]).shown
    assert shown == Renaming({"properties": dict.fromkeys(names[::-1], True)}, ["a"]).shown
    properties = {shown.get(name, name): {} for name in names}
    assert len(properties) == len(names) and not {"a", *names} & set(shown.values())
    for format in FORMATS:
        check_schema(format, {"type": "object", "properties": properties})
