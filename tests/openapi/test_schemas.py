"""The input schemas of imported operations, judged by the calls that they let through."""

import json

import jsonschema
import pytest

from support.openapi import INTEGER, STRING, STRINGS, document, fields, operation, parameter, posting, ref


async def check(api, good, bad=(), wrap=lambda value: value):
    """An independent validator must read the listed schema as the gateway does."""
    schema = await api.schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    for value in good:
        jsonschema.validate(wrap(value), schema)
        assert (await api.send(wrap(value))).json in (wrap(value), value)
    for value in bad:
        await api.refusal(wrap(value))


def as_body(value):
    return {"body": value}


async def test_a_cycle_validates_five_levels_deep(imported):
    folder = fields("name", name=STRING, children={"type": "array", "items": ref("Folder")})

    def tree(leaf):
        for _ in range(5):
            leaf = {"name": "f", "children": [leaf]}
        return leaf

    async with imported(document(posting(ref("Folder")), {"Folder": folder, "Unused": fields()})) as api:
        await check(api, [tree({"name": "x"})], [tree({}), tree({"name": "x", "typo": 1})])
        assert list((await api.schema())["$defs"]) == ["Folder"]


async def test_a_reference_into_properties(imported):
    schemas = {"A/B c": fields(size=fields("n", n=INTEGER))}
    body = fields(size={"$ref": "#/components/schemas/A~1B%20c/properties/size"})
    async with imported(document(posting(body), schemas)) as api:
        await check(api, [{"size": {"n": 1}}], [{"size": {}}])


async def test_all_of_two_objects_requires_both_fields(imported):
    closed = {"additionalProperties": False}
    schemas = {
        "A": fields("a", a=STRING) | closed,
        "AB": {"allOf": [ref("A"), fields("b", b=INTEGER) | closed]},
    }
    async with imported(document(posting(ref("AB")), schemas)) as api:
        assert (await api.schema())["required"] == ["a", "b"]
        await check(api, [{"a": "x", "b": 1}], [{"a": "x"}, {"b": 1}, {"a": "x", "b": 1, "c": 1}])


SHARED = {
    "Short": STRING | {"maxLength": 3},
    "Point": fields("x", x=INTEGER),
    "Node": fields(next={"allOf": [ref("Node"), fields("n", n=INTEGER)]}),
}


@pytest.mark.parametrize(
    ("version", "schema", "good", "bad"),
    [
        ("3.0.3", STRING | {"enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ("3.0.3", {"allOf": [ref("Point")], "nullable": True}, [None, {"x": 1}], [{}]),
        ("3.0.3", ref("Point") | {"nullable": True}, [None, {"x": 1}], [{}]),
        ("3.0.3", {"anyOf": [ref("Point"), {"nullable": True}]}, [None, {"x": 1}], [{}, 5]),
        ("3.0.3", INTEGER | {"x-nullable": True}, [None], [1.5]),
        (
            "3.0.3",
            {"minimum": 1, "exclusiveMinimum": True, "maximum": 3, "exclusiveMaximum": False},
            [3],
            [1],
        ),
        ("3.0.3", ref("Short") | {"maxLength": 1}, ["abc"], ["abcd"]),
        ("3.1.0", ref("Short") | {"minLength": 2, "maxLength": 9}, ["abc"], ["a", "abcd"]),
        ("3.1.0", ref("Point") | fields("y", y=INTEGER), [{"x": 1, "y": 1}], [{"x": 1}, {"y": 1}]),
        ("3.1.0", ref("Node"), [{"next": {"n": 1, "next": {"n": 2}}}], [{"next": {"n": 1, "next": {}}}]),
        ("3.1.0", {"prefixItems": [INTEGER, STRING], "items": False}, [[1, "a"]], [["a", "a"], [1, "a", 2]]),
        ("3.1.0", {"oneOf": [fields(a=STRING), fields(b=STRING)]}, [{"a": "x"}], [5]),
        ("3.1.0", {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": 1}], [{"a": 1, "b": 1}]),
        ("3.1.0", {"anyOf": [ref("Point"), {"type": "object"}]}, [{"free": 1}], [5]),
        ("3.1.0", {"type": "object"}, [{"free": {"form": 1}}], [5]),
        ("3.1.0", {"type": "object", "additionalProperties": INTEGER}, [{"k": 1}], [{"k": "x"}]),
        ("3.0.3", STRING | {"format": "int-or-string"}, [80, "http"], [1.5]),
        ("3.0.3", fields(a=STRING) | {"x-kubernetes-preserve-unknown-fields": True}, [{"b": 1}], [5]),
        # Keywords of the wrong type.
        ("3.0.3", {"type": "Integer", "minimum": "2", "maximum": None, "multipleOf": 0}, [2], [1]),
        ("3.0.3", {"type": "money", "maxLength": "2", "description": 5, "enum": []}, ["ab", 1], ["abc"]),
        ("3.0.3", STRING | {"enum": [1, True, 1]}, ["1", "true"], ["2"]),
        ("3.0.3", INTEGER | {"enum": ["1"]}, [1], [2]),
        ("3.0.3", STRINGS | {"enum": ["a"]}, [["a"]], [["b"]]),
        ("3.0.3", {"properties": {"a": STRING | {"required": True}, "b": None}}, [{"a": "", "b": 1}], [{}]),
        (
            "3.0.3",
            {"type": "array", "items": [INTEGER], "properties": [], "required": "x"},
            [[1, 2]],
            [[1, "a"]],
        ),
        # Patterns and formats.
        ("3.0.3", STRING | {"pattern": r"^[\w-.]+$"}, ["a-b.c"], ["a b"]),
        ("3.0.3", STRING | {"pattern": "/^a+$/i"}, ["aA"], ["b"]),
        ("3.0.3", STRING | {"pattern": "^(?!x)"}, ["a"], ["x"]),
        ("3.0.3", STRING | {"pattern": "(*"}, ["anything"], []),
        ("3.0.3", STRING | {"format": "date-time"}, ["2030-01-31", "2030-01-31T09:30:00"], []),
        ("3.0.3", STRING | {"format": "uri"}, ["/a/{b}"], []),
        ("3.0.3", STRING | {"format": "date"}, ["2030-01-31"], ["tomorrow"]),
    ],
)
async def test_keywords(imported, version, schema, good, bad):
    async with imported(document(posting(fields("v", v=schema)), SHARED, version)) as api:
        await check(api, good, bad, lambda value: {"v": value})


async def test_what_is_not_enforced_is_still_said(imported):
    declared = parameter("v", schema=STRING | {"format": "date-time", "pattern": "(*"}, description="When.")
    async with imported(operation(declared)) as api:
        assert (await api.schema())["properties"]["v"][
            "description"
        ] == "When.\nFormat: date-time.\nPattern: (*"


async def test_read_only_fields_are_neither_asked_for_nor_sent(imported):
    schemas = {
        "Id": STRING | {"readOnly": True},
        "Base": fields(id=ref("Id"), name=STRING, owner=fields("id", id=ref("Id"), name=STRING)),
        "Pet": {"allOf": [ref("Base"), {"required": ["id", "name"]}]},
    }
    async with imported(document(posting(ref("Pet")), schemas)) as api:
        assert await api.arguments() == ["name", "owner"]
        await check(api, [{"name": "x", "owner": {"name": "y"}}], [{"name": "x", "id": "1"}])


@pytest.mark.parametrize("lists_subtypes", [True, False])
async def test_a_discriminator_chooses_the_subtype(imported, lists_subtypes):
    discriminator = {"propertyName": "kind", "mapping": {"cat": "#/components/schemas/Cat"}}
    pet = fields("kind", kind=STRING) | {"discriminator": discriminator}
    schemas = {
        "Pet": pet | ({"oneOf": [ref("Cat"), ref("Dog")]} if lists_subtypes else {}),
        "Cat": {"allOf": [ref("Pet"), fields("lives", lives=INTEGER)]},
        "Dog": {"allOf": [ref("Pet"), fields(bark=STRING)]},
    }
    async with imported(document(posting(ref("Pet")), schemas, "3.0.3")) as api:
        await check(api, [{"kind": "cat", "lives": 9}, {"kind": "Dog", "bark": "x"}], [{}], as_body)
        assert "lives is required" in await api.refusal({"body": {"kind": "cat"}})
    async with imported(document(posting(ref("Cat")), schemas, "3.0.3")) as api:
        assert await api.arguments() == ["kind", "lives"]


async def test_anchors_and_ids(imported):
    schemas = {
        "A": fields("a", a=INTEGER) | {"$anchor": "first"},
        "B": {"$id": "https://schemas.invalid/b", "$defs": {"n": INTEGER}, **fields(b={"$ref": "#/$defs/n"})},
    }
    body = fields(x={"$ref": "#first"}, y={"$ref": "https://schemas.invalid/b"}, z=ref("B"))
    async with imported(document(posting(body), schemas)) as api:
        await check(api, [{"x": {"a": 1}, "y": {"b": 1}}], [{"x": {}}, {"y": {"b": "x"}}, {"z": {"b": "x"}}])


async def test_a_schema_that_is_huge_when_inlined_stays_small_and_is_validated_in_full(imported):
    schemas = {f"L{n}": fields(left=ref(f"L{n + 1}"), right=ref(f"L{n + 1}")) for n in range(40)}
    good, bad = 1, "x"
    for _ in range(40):
        good, bad = {"right": good}, {"right": bad}
    async with imported(document(posting(ref("L0")), schemas | {"L40": INTEGER})) as api:
        assert len(json.dumps(await api.schema())) < 10_000
        await check(api, [good], [bad])


async def test_a_schema_of_500_kb_is_validated_in_full(imported):
    body = fields(**{f"f{n}": INTEGER | {"maximum": n, "description": "word " * 50} for n in range(2000)})
    async with imported(posting(body)) as api:
        assert (await api.send({"f1999": 1999})).json == {"f1999": 1999}
        assert "f1999 must be at most 1999" in await api.refusal({"f1999": 2000})


async def test_a_long_chain_of_references_imports(imported):
    schemas = {f"L{n}": fields(next=ref(f"L{n + 1}")) for n in range(1500)} | {"L1500": INTEGER}
    async with imported(document(posting(ref("L0")), schemas)) as api:
        assert (await api.send({"next": {"next": {}}})).json == {"next": {"next": {}}}


async def test_odd_argument_names_arrive_as_they_are(imported):
    arguments = {"$skip": "1", "ids[]": "2", "Date<": "3", "Date>": "4", "$ref": "5"}
    async with imported(operation(*map(parameter, arguments))) as api:
        assert (await api.send(arguments)).query == {name: [value] for name, value in arguments.items()}


async def test_path_level_parameters_are_inherited_or_replaced(imported):
    item = {
        "parameters": [parameter("id", "path"), parameter("v", required=True), parameter("gone", "path")],
        "get": {
            "operationId": "t",
            "parameters": [{"$ref": "#/components/parameters/v", "description": "Own."}],
        },
    }
    components = {"parameters": {"v": parameter("v", "query", INTEGER)}}
    async with imported(document({"/t/{id}/{undeclared}": item}, components=components)) as api:
        assert await api.schema() == {
            "type": "object",
            "properties": {"id": STRING, "undeclared": STRING, "v": INTEGER | {"description": "Own."}},
            "required": ["id", "undeclared"],
        }
        assert (await api.send({"id": "a", "undeclared": "b"})).target == "/t/a/b"
