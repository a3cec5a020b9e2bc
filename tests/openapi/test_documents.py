"""Reading documents: formats, split files, URLs and servers."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.config.source import ConfigError

from support.backend import Backend, Gate, eventually, reply
from support.gateways import write_config
from support.openapi import INTEGER, STRING, document, fields, importing, operation, parameter, posting, ref

YAML = """\
swagger: 2.0
info: {title: T, version: 1}
paths:
  /t:
    get:
      operationId: t
      summary: first
      summary: second
      parameters:
        - {name: country, in: query, type: string, enum: [NO, yes, 010, 1.5, 2030-01-31]}
        - {name: 1, in: query, type: integer}
      responses:
        200: {description: ok}
"""
SPLIT = {
    "spec/api.yaml": document({"/t": {"$ref": "paths/t.yaml"}}, {"Size": INTEGER}),
    "spec/paths/t.yaml": posting({"$ref": "../../common/my pet.json#/Pet"})["/t"],
    "common/my pet.json": {
        "Pet": fields(
            "name", name={"$ref": "#/Name"}, size={"$ref": "../spec/api.yaml#/components/schemas/Size"}
        ),
        "Name": STRING | {"maxLength": 3},
    },
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_yaml_as_people_write_it(imported, tmp_path, encoding):
    (tmp_path / "api.yml").write_bytes(YAML.replace("\n", "\r\n").encode(encoding))
    async with imported("api.yml") as api:
        assert (await api.schema())["properties"]["country"]["enum"] == [
            "NO",
            "yes",
            "010",
            "1.5",
            "2030-01-31",
        ]
        assert (await api.send({"country": "NO", "1": 2})).target == "/t?country=NO&1=2"
        assert "has a key twice ('summary')" in api.warnings


async def test_half_an_emoji_does_not_spoil_the_listing(imported):
    async with imported(operation(summary="😀 \ud83d")) as api:
        assert (await api.tools())["t"]["description"] == "😀 \ufffd"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Can't read"),
        ("", "no `openapi` or `swagger` key"),
        ("a: [\n", "api.yaml:2"),
        ("<html>\n<a: b: c>", "web page"),
        ("swagger: '1.2'", "Version 1.2 is not supported"),
        pytest.param("[" * 5000, "nest|Nest", id="deep"),
    ],
)
async def test_an_unreadable_file_fails_the_load(imported, tmp_path, content, message):
    if content is not None:
        write_config(tmp_path, content, "api.yaml")
    with pytest.raises(ConfigError, match=message):
        async with imported("api.yaml"):
            pass


@pytest.mark.parametrize("is_remote", [False, True])
async def test_split_files(imported, tmp_path, is_remote):
    with Backend() as host:
        host.script("/latest", reply(status=302, location="/spec/api.yaml"))
        for name, content in SPLIT.items():
            write_config(tmp_path, json.dumps(content), name)
            host.script("/" + name.replace(" ", "%20"), reply(content))
        async with imported(f"{host.url}/latest" if is_remote else "spec/api.yaml") as api:
            assert (await api.send({"name": "Rex", "size": 2})).json == {"name": "Rex", "size": 2}
            assert "name must be at most 3" in await api.refusal({"name": "Rexford"})


async def test_a_local_document_reaches_only_its_own_files(tmp_path, backend):
    project = tmp_path / "far/away/project"
    for name in ("outside.json", "far/away/project/.private/x.json", "far/away/project/token.txt"):
        write_config(tmp_path, json.dumps(STRING), name)
    (project / "link.json").symlink_to(tmp_path / "outside.json")
    references = [f"{backend.url}/x.json", "../../../outside.json", str(tmp_path / "outside.json")]
    references += ["link.json", ".private/x.json", "token.txt", f"//{backend.url[7:]}/x.json"]
    paths = {f"/{n}": posting({"$ref": r}, id=f"t{n}")["/t"] for n, r in enumerate(references)}
    async with importing(project, backend, paths) as api:
        assert await api.tools() == {} and "spec_root" in api.warnings
    async with importing(project, backend, paths, spec_root="../../..") as api:
        assert list(await api.tools()) == ["t1", "t2", "t3"]
    assert backend.seen == []


async def test_a_fetched_document_reaches_only_its_own_origin(imported, backend, tmp_path):
    local = write_config(tmp_path, json.dumps(STRING), "x.json")
    references = [f"{backend.url}/x.json", local.as_uri(), "moved.json", "x.json"]
    with Backend() as host:
        paths = {f"/{n}": posting({"$ref": r}, id=f"t{n}")["/t"] for n, r in enumerate(references)}
        host.script("/api.json", reply(document(paths)))
        host.script("/moved.json", reply(status=302, location=f"{backend.url}/x.json"))
        async with imported(f"{host.url}/api.json") as api:
            assert list(await api.tools()) == ["t3"] and "not on the origin" in api.warnings
    assert backend.seen == []


async def test_tools_appear_once_their_document_can_be_fetched(imported, backend):
    backend.script("/api.json", reply(status=503), reply(document(operation())))
    async with imported(f"{backend.url}/api.json", url=None) as api:
        assert "HTTP 503" in api.warnings
        await eventually(lambda: api.gateway.registry.find("api.t"))
        assert (await api.send()).path == "/t"


async def test_a_hanging_document_holds_up_neither_the_start_nor_the_end(imported, backend, monkeypatch):
    monkeypatch.setattr("agent_reach.adapters.lookout._START_WAIT_S", 0.05)
    backend.script("/api.json", Gate())
    async with imported(f"{backend.url}/api.json") as api:
        assert "slow to arrive" in api.warnings
        assert "can't be read yet" in (await api.gateway.call("api.t")).error.message
        await eventually(lambda: backend.seen)
    await eventually(backend.seen[0].abandoned.is_set)


async def test_the_servers_of_the_document(imported, backend):
    variables = {"port": {"default": backend.server_port}, "base": {"enum": ["v1", "v2"]}}
    servers = [
        {"url": "https://{tenant}.invalid"},
        {"url": "http://127.0.0.1:{port}/{base}/", "variables": variables},
    ]
    with Backend() as other:
        paths = operation() | operation(path="/u", id="u", servers=[{"url": f"{backend.url}/v2"}])
        spec = document(
            paths | operation(path="/far", id="far", servers=[{"url": other.url}]), servers=servers
        )
        async with imported(spec, url=None) as api:
            assert [(await api.send({}, name)).path for name in await api.tools()] == ["/v1/t", "/v2/u"]
            assert f"served by {other.url}" in api.warnings
        async with imported(spec, url=f"{backend.url}/own") as api:
            assert [(await api.send({}, n)).path for n in await api.tools()] == [
                "/own/t",
                "/own/u",
                "/own/far",
            ]
        assert other.seen == []


async def test_the_server_of_a_swagger_document(imported, backend):
    spec = document(operation(), version="2.0", host=backend.url[7:], basePath="/v1", schemes=["http"])
    async with imported(spec, url=None) as api:
        assert (await api.send()).path == "/v1/t"
    async with imported(spec) as api:
        assert (await api.send()).path == "/t" and f"Write {backend.url}/v1" in api.warnings


@pytest.mark.parametrize("server", [{"version": "2.0", "basePath": "/v1"}, {"servers": [{"url": "/v1"}]}])
async def test_a_missing_host_is_the_documents_own_or_asks_for_url(imported, backend, server):
    spec = document(operation(), **server)
    async with imported(spec, url=None) as api:
        assert "Set backends.api.url, like https://HOST/v1" in api.warnings
        assert "backends.api.url" in (await api.gateway.call("api.t")).error.message
    backend.script("/docs/api.json", reply(spec))
    async with imported(f"{backend.url}/docs/api.json", url=None) as api:
        assert (await api.send()).path == "/v1/t"


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    return [found for key, child in children for found in [(*path, key), *places(child, (*path, key))]]


PET = fields(
    "kind", kind=STRING | {"enum": ["a"], "pattern": "a", "maxLength": 2}, toy={"oneOf": [ref("Pet")]}
)
WHOLE = document(
    posting(
        {"allOf": [ref("Pet"), fields(file=STRING | {"format": "binary"})]},
        parameter("id", "path", style="simple"),
        parameter("q", "query", {"type": "array", "items": ref("Pet")}, explode=True),
        path="/t/{id}",
        media_type="multipart/form-data",
        encoding={"file": {"contentType": "image/png"}},
        responses={"200": {"content": {"application/json": {}}}},
        security=[{"key": []}],
        servers=[{"url": "/{v}", "variables": {"v": {"default": "1"}}}],
    ),
    {"Pet": PET | {"discriminator": {"propertyName": "kind", "mapping": {"a": "Pet"}}}},
    components={"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "key"}}},
)
JUNK = [
    None,
    True,
    -1,
    1.5,
    "",
    "//[",
    [],
    [None],
    {},
    {"$ref": 1},
    {"$ref": "#"},
    {"$ref": "http://["},
    [[]],
]


def test_any_damage_to_a_document_gives_working_tools_or_a_reason(tmp_path, backend):
    async def load(spec):
        async with importing(tmp_path, backend, spec) as api:
            for name in await api.tools():
                answer = await api.gateway.call(f"api.{name}", {"id": "1", "kind": "a", "file": "x"})
                assert answer.ok or answer.error.code == "invalid_arguments", answer.error
            assert "malformed" not in api.warnings

    @given(st.sampled_from(places(WHOLE)[1:]), st.sampled_from(JUNK))
    def damaged(place, junk):
        spec = holder = json.loads(json.dumps(WHOLE))
        for step in place[:-1]:
            holder = holder[step]
        holder[place[-1]] = junk
        asyncio.run(load(spec))

    damaged()


async def test_a_reload_reads_a_changed_document_again(imported, tmp_path):
    async with imported(operation()) as api:
        before = api.gateway.backends["api"]
        await api.gateway.reloader.reload()
        assert api.gateway.backends["api"] is before
        (tmp_path / "api.json").write_text(json.dumps(document(operation(id="renamed"))))
        await api.gateway.reloader.reload()
        assert list(await api.tools()) == ["renamed"]
