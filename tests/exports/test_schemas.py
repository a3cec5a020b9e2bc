"""Schemas as providers, MCP clients and programs are shown them."""

import asyncio
import json

import jsonschema_rs
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from agent_reach import CallFailed, Gateway
from agent_reach.exports.portable import portable
from agent_reach.schema.outline import Outline
from agent_reach.schema.renaming import Renaming

from support.fronts import mcp_over_http
from support.gateways import config_for, embedded, serve, tool, write_config
from support.provider_rules import FORMATS, Refused, check_schema, check_tools, declarations

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def object_of(properties, *required, **keywords):
    return {"type": "object", "properties": properties, **keywords} | (
        {"required": list(required)} if required else {}
    )


def size(schema):
    return len(json.dumps(schema, separators=(",", ":"), ensure_ascii=False).encode())


async def exported(gateway, name="t"):
    """The tool's schema, once every format has passed its provider's rules."""
    schemas = []
    for format in FORMATS:
        check_tools(format, tools := await gateway.tools(format=format))
        schemas.append(declarations(format, tools)[name])
    assert all(schema == schemas[0] for schema in schemas)
    return schemas[0]


def posting(schema, **keys):
    return tool("t", "POST", input_schema=schema, **keys)


def huge(width=60):
    leaf = object_of(
        {f"f{n}": {"type": "integer", "maximum": 9, "description": "Words. " * 14} for n in range(width)}
    )
    groups = {f"g{n}": json.loads(json.dumps(leaf)) for n in range(width)}
    return object_of({**groups, "mode": {"enum": ["a", "b"], "description": "The mode."}}, "mode")


FOLDER = object_of({"name": TEXT, "children": {"type": "array", "items": {"$ref": "#/$defs/Folder"}}}, "name")
CARD = object_of({"kind": {"const": "card"}, "number": TEXT, "note": TEXT}, "kind", "number")
BANK = object_of({"kind": {"const": "bank"}, "iban": TEXT}, "kind", "iban")
SUM = {"anyOf": [NUMBER, object_of({"neg": {"$ref": "#/$defs/Sum"}}, "neg")]}
# Each breaks some provider's rule as it is declared, and has a value that must stay possible.
AWKWARD = {
    "root union": ({"oneOf": [CARD, BANK]}, {"kind": "bank", "iban": "x"}),
    "root allOf": (
        {"allOf": [object_of({"a": TEXT}, "a"), object_of({"b": NUMBER}, "b")]},
        {"a": "x", "b": 1},
    ),
    "root reference": (
        {"$ref": "#/$defs/Folder", "$defs": {"Folder": FOLDER}},
        {"name": "x", "children": []},
    ),
    "one of two fields": (
        object_of({"a": TEXT, "b": TEXT}, anyOf=[{"required": ["a"]}, {"required": ["b"]}]),
        {"b": "x"},
    ),
    "no properties": ({"type": "object"}, {"anything": [1]}),
    "open map": ({"type": "object", "additionalProperties": NUMBER}, {"any key": 1}),
    "bare array": (object_of({"a": {"type": ["array", "null"]}}), {"a": [1, "x"]}),
    "unicode pattern": (object_of({"a": {"type": "string", "pattern": r"^\p{L}+$"}}), {"a": "é"}),
    "required loop": (
        object_of({"e": {"$ref": "#/$defs/Sum"}}, **{"$defs": {"Sum": SUM}}),
        {"e": {"neg": {"neg": 1}}},
    ),
    "reference with a sibling": (
        object_of({"a": TEXT, "b": {"$ref": "#/properties/a", "minLength": 1}}),
        {"b": "x"},
    ),
    "undeclared but required": (object_of({"a": TEXT}, "b"), {"b": 1}),
    "draft 4": (
        object_of(
            {
                "n": {"minimum": 0, "exclusiveMinimum": True},
                "pair": {"type": "array", "items": [TEXT, NUMBER]},
            },
            **{"$schema": "http://json-schema.org/draft-04/schema#"},
        ),
        {"n": 1, "pair": ["x", 1]},
    ),
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_an_awkward_schema_is_legal_everywhere_and_keeps_its_values(tmp_path, backend, case, method):
    schema, value = AWKWARD[case]
    with pytest.raises(Refused):
        for format in FORMATS:
            check_schema(format, {"type": "object"} | schema)
    async with embedded(tmp_path, backend.url, tool("t", method, input_schema=schema)) as gateway:
        assert jsonschema_rs.is_valid(await exported(gateway), value)
        if method == "POST":
            assert (await gateway.call("t", value)).data["body"] == value


async def test_a_root_union_shows_every_field_and_says_which_go_together(tmp_path, backend):
    async with embedded(tmp_path, backend.url, posting({"oneOf": [CARD, BANK]})) as gateway:
        schema = await exported(gateway)
        assert schema["properties"].keys() == {"kind", "number", "note", "iban", "repeat_of"}
        assert schema["required"] == ["kind"]
        assert '(kind="card", number, note?) or (kind="bank", iban)' in schema["description"]
        assert not jsonschema_rs.is_valid(schema, {"kind": "cash"})
        assert "iban is required" in (await gateway.call("t", {"kind": "bank"})).error.message


async def test_all_of_two_objects_requires_both_fields_and_a_nullable_enum_takes_null(tmp_path, backend):
    colour = {"type": ["string", "null"], "enum": ["red", None]}
    declared = {"allOf": [object_of({"a": TEXT}, "a"), object_of({"b": colour}, "b")]}
    async with embedded(tmp_path, backend.url, posting(declared)) as gateway:
        schema = await exported(gateway)
    assert schema["required"] == ["a", "b"]
    assert jsonschema_rs.is_valid(schema, {"a": "x", "b": None})
    assert not jsonschema_rs.is_valid(schema, {"a": "x", "b": "blue"})


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_what_is_open_says_so_and_what_is_closed_does_not(tmp_path, backend, method):
    tools = [
        tool("free", method),
        tool("map", method, input_schema={"additionalProperties": NUMBER}),
        tool("none", method, properties={}),
        tool("nested", method, properties={"labels": {"type": "object", "additionalProperties": TEXT}}),
    ]
    async with embedded(tmp_path, backend.url, *tools) as gateway:
        assert (await exported(gateway, "free"))["additionalProperties"] is True
        assert (await exported(gateway, "map"))["additionalProperties"] == NUMBER
        assert "additionalProperties" not in await exported(gateway, "none")
        assert (await exported(gateway, "nested"))["properties"]["labels"]["additionalProperties"] == TEXT


async def test_a_cycle_is_listed_and_guides_five_levels_deep(tmp_path, backend):
    declared = object_of({"top": {"$ref": "#/$defs/Folder"}}, **{"$defs": {"Folder": FOLDER}})
    async with embedded(tmp_path, backend.url, posting(declared)) as gateway:
        schema = await exported(gateway)
        for name, valid in (("x", True), ([], False)):
            folder = {"name": name}
            for _ in range(5):
                folder = {"name": "x", "children": [folder]}
            assert jsonschema_rs.is_valid(schema, {"top": folder}) is valid
            assert (await gateway.call("t", {"top": folder})).ok is valid


@pytest.mark.parametrize("budget", [None, 1024, 4000])
async def test_a_500_kb_schema_is_listed_within_the_budget_and_validated_in_full(tmp_path, backend, budget):
    declared = huge()
    assert size(declared) > 500_000
    limits = {"schema_bytes": budget} if budget else {}
    config = config_for(backend.url, posting(declared, output_schema=huge(20)), limits=limits)
    async with Gateway.from_config(write_config(tmp_path, json.dumps(config), "c.json")) as gateway:
        [plain] = [listed for listed in await gateway.tools() if listed["name"] == "t"]
        assert size(plain["output_schema"]) <= (budget or 16_384)
        for schema in (await exported(gateway), plain["input_schema"]):
            assert (budget or 16_384) / 3 < size(schema) <= (budget or 16_384)
            assert schema["required"] == ["mode"] and "left out" in schema["description"]
            assert jsonschema_rs.is_valid(schema, {"mode": "a", "g59": {"f59": 9}})
        assert (await gateway.call("t", {"mode": "a", "g59": {"f59": 9}})).ok
        refused = await gateway.call("t", {"mode": "a", "g59": {"f59": 10}})
        assert "g59.f59 must be at most 9" in refused.error.message


async def test_the_budget_goes_to_what_is_required_and_to_structure_before_prose(tmp_path, backend):
    wordy = {f"w{n}": {"enum": [f"only {n}"], "description": "Many words " * 50} for n in range(35)}
    needed = object_of({"size": {"enum": ["s", "m"]}})
    for _ in range(4):
        needed = object_of({"inner": {"type": "array", "items": needed}}, "inner")
    declared = object_of(wordy | huge(20)["properties"] | {"needed": needed}, "needed")
    async with embedded(tmp_path, backend.url, posting(declared)) as gateway:
        fields = (await exported(gateway))["properties"]
    assert fields["needed"] == needed
    assert all(fields[name]["enum"] == wordy[name]["enum"] and fields[name]["description"] for name in wordy)


async def test_mcp_lists_a_plain_schema_as_declared_and_any_other_in_a_safe_form(tmp_path, backend):
    plain = object_of({"a": {"type": "string", "title": "A", "not": {"const": "x"}}})
    tools = [
        tool("plain", input_schema=plain),
        tool("union", input_schema={"oneOf": [CARD, BANK]}),
        tool("odd", properties={"ids[]": TEXT}),
        tool("free"),
        tool("huge", input_schema=huge(20)),
    ]
    with serve(write_config(tmp_path, config_for(backend.url, *tools))) as server:
        async with mcp_over_http(server.url) as client:
            listed = {each.name: each.input_schema for each in (await client.list_tools()).tools}
    assert listed["plain"] == plain
    for schema in listed.values():
        assert size(schema) <= 16_384
        for format in FORMATS:
            check_schema(format, schema)


async def test_a_withheld_argument_is_in_no_export(tmp_path, backend, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-secret-for-the-test")
    withheld = {"request": {"secrets": {"api-token": "env:TOKEN"}}}
    declared = tool(properties={"q": TEXT, "api-token": TEXT}, required=["api-token"], transform=withheld)
    async with embedded(tmp_path, backend.url, declared) as gateway:
        assert await exported(gateway) == {"type": "object", "properties": {"q": TEXT}}
        await gateway.call("t", {"q": "x", "api_token": "mine"})
    assert backend.seen[0].query == {"q": ["x"], "api-token": ["a-secret-for-the-test"]}


async def test_long_tool_names_are_short_distinct_and_the_same_after_a_restart(tmp_path, backend):
    tools = [tool("x" * 79 + end, path=f"/{end}", description="Long. " * 500) for end in "ab"]
    runs = []
    for order in (tools, tools[::-1]):
        async with embedded(tmp_path, backend.url, *order) as gateway:
            check_tools("openai", listed := await gateway.tools(format="openai"))
            names = [name for name in declarations("openai", listed) if name.startswith("x")]
            runs.append({name: (await gateway.call(name)).data["path"] for name in names})
    assert runs[0] == runs[1] and sorted(runs[0].values()) == ["/a", "/b"]


async def test_too_many_tools_for_a_provider_is_an_error_that_names_the_fix(tmp_path, backend):
    tools = [tool(f"{'shop' if n < 5 else 'other'}.t{n}") for n in range(130)]
    async with embedded(tmp_path, backend.url, *tools) as gateway:
        with pytest.raises(CallFailed, match=r"at most 128 tools.*`only`"):
            await gateway.tools(format="openai", mode="all")
        check_tools("openai-responses", await gateway.tools(format="openai-responses", mode="all"))
        names = declarations("openai", await gateway.tools(format="openai", only=["shop.*", "other_t7"]))
        assert {f"shop_t{n}" for n in range(5)} | {"other_t7", "retrieve_result_data"} <= names.keys()
        assert "other_t8" not in names
        with pytest.raises(CallFailed, match=r"matches none.*Did you mean 'shop.t1'"):
            await gateway.tools(only="shop.t1x")
        with pytest.raises(CallFailed, match=r"no format 'claude'.*anthropic"):
            await gateway.tools(format="claude")


async def test_changing_a_listing_changes_no_later_one(tmp_path, backend):
    async with embedded(tmp_path, backend.url, tool(properties={"a": TEXT})) as gateway:
        (await exported(gateway))["properties"].clear()
        (await gateway.tools())[-1]["input_schema"]["properties"].clear()
        assert (await exported(gateway))["properties"] == {"a": TEXT}
        assert (await gateway.tools())[-1]["input_schema"]["properties"] == {"a": TEXT}


async def test_other_tasks_run_during_a_first_listing(tmp_path, backend):
    fields = {f"f{n}": {"enum": [n]} for n in range(300)}
    tools = [tool(f"t{n}", properties=fields) for n in range(40)]
    async with embedded(tmp_path, backend.url, *tools) as gateway:
        listing, turns = asyncio.create_task(gateway.tools(format="anthropic")), 0
        while not listing.done():
            turns += 1
            await asyncio.sleep(0)
    assert turns > 3


@pytest.mark.parametrize("broken", [{"allOf": 5}, {"properties": []}, object_of({"a": {"type": "file"}})])
def test_a_malformed_schema_becomes_an_open_object(broken):
    schema = json.loads(portable(broken, 1024, Renaming(broken).shown))
    assert schema["properties"] == {} and schema.get("additionalProperties", True) is True


NAMES = st.sampled_from(["a", "b", "a-b", "$c", "ü", "1"])
LEAVES = st.sampled_from(
    [
        True,
        {},
        TEXT,
        NUMBER,
        {"enum": [1, "x"]},
        {"type": "array"},
        {"type": "object", "description": "So. " * 99},
        {"$ref": "#/$defs/A"},
        {"$ref": "#/$defs/B", "description": "B."},
        {"$ref": "#/$defs/A", "minimum": 1},
    ]
)


def compound(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    return st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(NAMES, inner, max_size=4),
            "required": st.lists(NAMES, unique=True, max_size=1),
            "additionalProperties": inner,
            "items": inner,
            "prefixItems": several,
            "oneOf": several,
            "allOf": several,
        },
    )


SCHEMAS = st.recursive(LEAVES, compound, max_leaves=12)
DEFINITIONS = st.builds(
    lambda fields, required: object_of(fields, *required),
    st.dictionaries(NAMES, SCHEMAS, max_size=3),
    st.lists(NAMES, max_size=1),
)
VALUES = st.recursive(
    st.sampled_from([1, "x"]),
    lambda v: st.lists(v, max_size=2) | st.dictionaries(NAMES, v, max_size=2),
    max_leaves=4,
)


def under_shown_names(value, outline, shown):
    if isinstance(value, list):
        return [under_shown_names(item, outline.any_entry, shown) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        shown.get(name, name) if name in outline.declared else name: under_shown_names(
            item, outline.field(name) if name in outline.declared else outline.any_entry, shown
        )
        for name, item in value.items()
    }


@given(compound(SCHEMAS), DEFINITIONS, DEFINITIONS, st.sampled_from([1024, 1500, 16_384]))
def test_any_schema_is_legal_and_within_its_budget(top, a, b, budget):
    schema = top | {"type": "object", "$defs": {"A": a, "B": b}}
    shown = Renaming(schema).shown
    text = portable(schema, budget, shown)
    assert len(text) <= budget
    for format in FORMATS:
        check_schema(format, json.loads(text))
    if budget > 2000:
        declared = Outline([schema], schema).declared
        assert json.loads(text)["properties"].keys() == {shown.get(name, name) for name in declared}


@settings(max_examples=60)
@given(SCHEMAS, DEFINITIONS, DEFINITIONS, st.lists(VALUES, min_size=5, max_size=8))
def test_shortening_forbids_no_valid_value_and_renaming_is_reversed(field, a, b, values):
    schema = object_of({"v": field}, **{"$defs": {"A": a, "B": b}})
    valid = [{"v": value} for value in values if jsonschema_rs.is_valid(schema, {"v": value})]
    assume(valid)
    renaming, outline = Renaming(schema), Outline([schema], schema)
    for value in valid:
        assert jsonschema_rs.is_valid(json.loads(portable(schema, 1024, {})), value)
        assert renaming.restore(under_shown_names(value, outline, renaming.shown), outline) == value
