"""Security schemes, and where secrets may go."""

import base64
import json

import pytest

from agent_reach.config.source import ConfigError

from support.backend import Backend, reply
from support.gateways import tool
from support.openapi import document, operation, parameter

SCHEMES = {
    "token": {"type": "http", "scheme": "Bearer"},
    "oauth": {"type": "oauth2", "flows": {}},
    "login": {"type": "http", "scheme": "basic"},
    "header": {"type": "apiKey", "in": "header", "name": "X-Zoo-Key"},
    "query": {"type": "apiKey", "in": "query", "name": "key"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "BearerToken": {"type": "apiKey", "in": "header", "name": "authorization"},
    "tls": {"type": "mutualTLS"},
}


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("ONE", "first-secret")
    monkeypatch.setenv("TWO", "second-secret")


def secured(paths, *alternatives, schemes=SCHEMES, **sections):
    security = {"security": [{name: [] for name in names} for names in alternatives]} if alternatives else {}
    return document(paths, components={"securitySchemes": schemes}, **security, **sections)


@pytest.mark.parametrize(
    ("scheme", "header", "value"),
    [
        ("token", "authorization", "Bearer first-secret"),
        ("oauth", "authorization", "Bearer first-secret"),
        ("BearerToken", "authorization", "Bearer first-secret"),
        ("login", "authorization", "Basic " + base64.b64encode(b"ann:first-secret").decode()),
        ("header", "x-zoo-key", "first-secret"),
        ("cookie", "cookie", "sid=first-secret"),
    ],
)
async def test_the_scheme_says_how_a_secret_is_shown(imported, scheme, header, value):
    given = {"secret": "env:ONE", "username": "ann"} if scheme == "login" else "env:ONE"
    async with imported(secured(operation(), [scheme]), credentials={scheme: given}) as api:
        assert ((await api.send()).headers[header], api.warnings) == (value, "")


async def test_each_operation_gets_one_alternative_in_full(imported):
    paths = operation(parameter("theme", "cookie"), parameter("key")) | operation(
        path="/o", id="open", security=[]
    )
    spec = secured(paths, ["header", "token"], ["query", "cookie"], ["header"])
    by_hand = tool("api.own", path="/own")
    credentials = {"query": "env:ONE", "cookie": "env:TWO", "header": "env:TWO"}
    async with imported(spec, [by_hand], credentials=credentials) as api:
        assert await api.arguments() == ["theme"]
        seen = await api.send({"theme": "dark"})
        assert (seen.target, seen.headers["cookie"]) == (
            "/t?key=first-secret",
            "theme=dark; sid=second-secret",
        )
        assert "x-zoo-key" not in seen.headers
        assert "secret" not in str(await api.send({}, "open"))
        assert (await api.send({}, "own")).target == "/own?key=first-secret"
        assert (await api.gateway.call("api.t")).data["query"] == {"key": ["[redacted]"]}


async def test_a_cookie_key_is_sent_once_after_a_redirect(imported, backend):
    backend.script("/t", reply(status=302, location="/moved"))
    async with imported(secured(operation()), credentials={"cookie": "env:ONE"}) as api:
        assert (await api.gateway.call("api.t")).ok
        assert [seen.headers["cookie"] for seen in backend.seen] == ["sid=first-secret"] * 2


async def test_a_plain_api_key_goes_where_the_document_wants_it(imported):
    async with imported(secured(operation()), credential={"type": "api_key", "secret": "env:ONE"}) as api:
        seen = await api.send()
        assert seen.headers["x-zoo-key"] == "first-secret" and "x-api-key" not in seen.headers


@pytest.mark.parametrize(
    ("credentials", "message"),
    [
        ({"tokn": "env:ONE"}, "Did you mean"),
        ({"tls": "env:ONE"}, "not a bearer"),
        ({"token": "abc"}, "literal"),
    ],
)
async def test_faulty_credentials_fail_the_load(imported, credentials, message):
    with pytest.raises(ConfigError, match=message):
        async with imported(secured(operation()), credentials=credentials):
            pass


async def test_a_missing_credential_is_pointed_out(imported):
    async with imported(secured(operation(), ["header"])) as api:
        assert "credentials: {header: env:NAME}" in api.warnings
    async with imported(operation(parameter("Authorization", "header", required=True))) as api:
        assert "credential: {type: bearer" in api.warnings


@pytest.mark.parametrize(
    ("name", "place"), [("token", "query"), ("token", "path"), ("Authorization", "header")]
)
async def test_a_token_that_is_a_parameter_can_be_bound_to_a_secret(imported, name, place):
    paths = operation(parameter(name, place, required=True), path="/t/{token}" if place == "path" else "/t")
    async with imported(
        paths, overrides={"*": {"transform": {"request": {"secrets": {name: "env:ONE"}}}}}
    ) as api:
        assert name not in json.dumps(await api.schema())
        answer = await api.gateway.call("api.t", {name: "mine"})
        assert "first-secret" in str(api.backend.seen[0]) and "mine" not in str(api.backend.seen[0])
        assert "first-secret" not in str(answer.data)


async def test_the_keys_of_an_object_cannot_pose_as_the_credential(imported):
    paths = operation(parameter("filter", "query", {"type": "object"}), parameter("tenant"))
    async with imported(secured(paths, ["query"]), credentials={"query": "env:ONE"}) as api:
        assert (await api.send({"filter": {"a": 1}})).target == "/t?a=1&key=first-secret"
        await api.refusal({"filter": {"key": "mine"}})
        await api.refusal({"filter": {"tenant": {"any": "other"}}})


async def test_a_bound_secret_goes_only_where_it_is_declared(imported):
    paths = operation(parameter("token")) | operation(path="/open", id="open")
    secrets = {"token": "env:ONE", "tokne": "env:TWO"}
    async with imported(paths, overrides={"*": {"transform": {"request": {"secrets": secrets}}}}) as api:
        assert [(await api.send({}, name)).target for name in ("t", "open")] == [
            "/t?token=first-secret",
            "/open",
        ]
        assert "No operation has an argument 'tokne'" in api.warnings


async def test_a_header_that_the_operator_sets_is_not_an_argument(imported):
    paths = operation(parameter("X-Tenant", "header", required=True))
    async with imported(paths, headers={"x-tenant": "ours"}) as api:
        assert (await api.send({"X-Tenant": "theirs"})).headers["x-tenant"] == "ours"


async def test_the_credential_goes_with_a_fetch_only_to_the_backend(imported, backend):
    credential = {"type": "bearer", "secret": "env:ONE"}
    with Backend() as host:
        for server in (host, backend):
            server.script("/api.json", reply(document(operation())))
            async with imported(f"{server.url}/api.json", credential=credential) as api:
                assert list(await api.tools()) == ["t"]
        assert "authorization" not in host.seen[0].headers
        assert backend.seen[0].headers["authorization"] == "Bearer first-secret"


async def test_a_fetch_that_climbs_out_of_the_backends_url_has_no_credential(imported, backend):
    backend.script("/v1/api.json", reply(status=302, location="/v1/%2e%2e/api.json"))
    backend.default = reply(document(operation()))
    keys = {"url": f"{backend.url}/v1", "credential": {"type": "bearer", "secret": "env:ONE"}}
    async with imported(f"{backend.url}/v1/api.json", **keys):
        assert [seen.headers.get("authorization") for seen in backend.seen] == ["Bearer first-secret", None]


async def test_a_fetched_document_cannot_send_a_secret_to_another_host(imported, backend):
    with Backend() as host:
        host.default = reply(secured(operation(), ["token"], servers=[{"url": backend.url}]))
        async with imported(f"{host.url}/api.json", url=None, credentials={"token": "env:ONE"}) as api:
            assert not (await api.gateway.call("api.t")).ok and backend.seen == []
            assert f"If {backend.url} is right" in api.warnings
