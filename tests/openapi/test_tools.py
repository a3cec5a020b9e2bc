"""Names, filters, overrides, and operations that can't be imported."""

import pytest

from agent_reach.config.source import ConfigError

from support.openapi import STRING, document, fields, operation, parameter, posting, ref

ZOO = {
    "/pets": {
        "get": {
            "operationId": "listPets",
            "tags": ["pets"],
            "summary": "List pets",
            "description": "By age.",
        },
        "post": {"operationId": "addPet", "tags": ["pets"]},
    },
    "/pets/{id}": {"delete": {"deprecated": True}},
    "/keepers": {"get": {"operationId": "keepers/list all"}},
}


async def test_names_descriptions_and_effects(imported):
    async with imported(ZOO) as api:
        assert {
            name: (tool["effect"], tool["description"]) for name, tool in (await api.tools()).items()
        } == {
            "listPets": ("read", "List pets\n\nBy age."),
            "addPet": ("write", "POST /pets"),
            "delete_pets_by_id": ("write", "Deprecated. DELETE /pets/{id}"),
            "keepers_list_all": ("read", "GET /keepers"),
        }


async def test_names_are_short_distinct_and_the_same_in_any_order(imported):
    ids = ["x" * 79 + "a", "x" * 79 + "b", "y" * 300 + "a", "y" * 300 + "b", "same", "same", "a.b", "a_b"]
    paths = {f"/p{n}": {"get": {"operationId": id}} for n, id in enumerate([*ids, "查询", "get_q", "..."])}
    paths |= {"/q": {"get": {}}, "/q/": {"get": {}}}
    routes = []
    for ordered in (paths, dict(reversed(paths.items()))):
        async with imported(ordered) as api:
            names = [tool.wire_name for tool in api.gateway.registry.tools if not tool.built_in]
            for name in names:
                assert len(name) <= 64 and (await api.gateway.call(name)).ok
            routes.append({name: seen.path for name, seen in zip(names, api.backend.seen[-13:], strict=True)})
    assert routes[0] == routes[1] and set(routes[0].values()) == set(paths)
    assert routes[0]["api_get_q"] == "/p9"


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"include": ["tag:pets"], "exclude": ["POST *"]}, ["listPets"]),
        ({"include": ["*list*"]}, ["listPets", "keepers_list_all"]),
        ({"exclude": ["is:deprecated", "GET /*"]}, ["addPet"]),
    ],
)
async def test_filters(imported, filters, names):
    async with imported(ZOO, **filters) as api:
        assert (list(await api.tools()), api.warnings) == (names, "")


async def test_overrides_change_any_tool_key(imported):
    overrides = {
        "addPet": {
            "name": "api.find",
            "effect": "read",
            "aliases": ["seek"],
            "input_schema": fields(q=STRING),
        },
        "listPets": {"request": {"method": "GET", "path": "/v2/pets"}},
        "DELETE *": {"enabled": False},
        "lsitPets": {"timeout_ms": 5},
    }
    async with imported(ZOO, overrides=overrides) as api:
        tools = await api.tools()
        assert (list(tools), tools["find"]["effect"]) == (["listPets", "find", "keepers_list_all"], "read")
        assert (await api.send({"q": "x"}, "find")).target == "/pets?q=x"
        assert (await api.send({}, "listPets")).target == "/v2/pets"
        assert "'lsitPets' matches no operation" in api.warnings


async def test_a_faulty_override_fails_the_load(imported):
    with pytest.raises(ConfigError, match="timeout_ms"):
        async with imported(ZOO, overrides={"addPet": {"timeout": 5}}):
            pass


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (posting(fields(a=ref("Deep")), path="/bad", id="bad"), "#/components/schemas/Gone leads nowhere"),
        (posting(ref("Loop"), path="/bad", id="bad"), "leads to itself"),
        (operation({"$ref": "missing.yaml"}, path="/bad", id="bad"), "missing.yaml"),
        (operation(parameter("p", "matrix"), path="/bad", id="bad"), "known place"),
        (operation(parameter("a b", "header", required=True), path="/bad", id="bad"), "name of a header"),
        (operation(path="/bad/{id", id="bad"), "unmatched brace"),
        (operation(path="/bad/../../admin", id="bad"), "'..' segment"),
        ({"/bad": {"get": "text"}}, "not an object"),
        ({"/bad": {"$ref": "#/nowhere"}}, "leads nowhere"),
    ],
)
async def test_a_broken_operation_is_reported_and_the_rest_work(imported, broken, reason):
    spec = document(broken | operation(), {"Deep": fields(b=ref("Gone")), "Loop": ref("Loop")})
    async with imported(spec) as api:
        assert list(await api.tools()) == ["t"]
        assert "/bad" in api.warnings and reason in api.warnings
        await api.send()


async def test_an_excluded_operation_is_not_even_read(imported):
    async with imported(posting(ref("Gone"), path="/bad", id="bad") | operation(), exclude=["bad"]) as api:
        assert api.warnings == ""


@pytest.mark.parametrize(
    ("key", "declared", "arguments", "target"),
    [
        ("/t#create", [], {}, "/t"),
        ("/t?kind=a&uploads", [parameter("kind"), parameter("q")], {"q": "x"}, "/t?kind=a&uploads&q=x"),
        ("/t?q={q}", [parameter("q")], {}, "/t"),
        ("/t?q={term}#x", [parameter("term", "path")], {"term": "a&b"}, "/t?q=a%26b"),
        ("/t{?q}", [parameter("q")], {"q": "x"}, "/t?q=x"),
        ("/t/{id:[0-9]{2}}/{+rest}", [], {"id": "12", "rest": "a/b"}, "/t/12/a%2Fb"),
        ("/t/:id/x:run", [parameter("id", "path")], {"id": "1"}, "/t/1/x:run"),
        ("t/é {a}.{b}", [], {"a": "1", "b": "2"}, "/t/%C3%A9%201.2"),
    ],
)
async def test_path_keys(imported, key, declared, arguments, target):
    async with imported(operation(*declared, path=key)) as api:
        assert (await api.send(arguments)).target == target
