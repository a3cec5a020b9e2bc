"""Every route and MCP method, against every kind of credential.

The cases come from the gateway's own tables. A new route or method fails here until it has a line below.
"""

import http.client
import json
import re
import tempfile
from contextlib import closing
from types import SimpleNamespace

import pytest
from mcp_gateway.servers import FIXTURE, PATIENT, Raw

from agent_reach import Gateway
from agent_reach.access.authenticator import Authenticator
from agent_reach.server.app import App
from agent_reach.server.mcp.service import Service

from support.backend import Backend, reply
from support.gateways import cli, config_for, serve, tool, write_config
from support.issuer import Issuer

ACCESS = {
    "anyone": [
        "GET /healthz",
        "GET /readyz",
        # The dashboard asks for a session itself; tests/dashboard/test_access.py has its own matrix.
        *("GET /", "GET /ui", "GET /ui/", "GET /ui/{page}", "POST /ui/{action}"),
        "GET /.well-known/oauth-protected-resource",
        "GET /.well-known/oauth-protected-resource/mcp",
        *("GET /oauth/connect/{ticket}", "POST /oauth/connect/{ticket}", "GET /oauth/callback"),
        "POST /v1/callbacks/{call_id}/{token}",
    ],
    "caller": [
        "GET /openapi.json",
        "GET /v1/tools",
        *("GET /v1/federation/tools", "GET /v1/federation/calls/{key}"),
        "POST /v1/tools/{name}/invoke",
        "POST /v1/tool-calls",
        "POST /v1/parse",
        "POST /a2a",
        "POST /v1/search",
        "POST /v1/execute",
        "POST /v1/sessions",
        "DELETE /v1/sessions/{id}",
        *(f"{method} {path}" for method in ("GET", "POST", "DELETE") for path in ("/mcp", "/mcp/")),
    ],
    "anyone, but a credential must be right": ["GET /.well-known/agent-card.json"],
    "caller or operator": [
        "GET /v1/calls/{call_id}",
        "POST /v1/calls/{call_id}/cancel",
    ],
    "caller or operator, with a scope of its own": [
        "GET /metrics",
        *(f"{method} /v1/backends/{{name}}/instances/{{id}}" for method in ("PUT", "DELETE")),
    ],
    "operator": [
        "GET /v1/audit",
        *("GET /v1/records", "GET /v1/stats", "GET /v1/insights", "GET /v1/doctor"),
        "GET /v1/calls",
        *("GET /v1/subscribers", "GET /v1/dead-letters", "GET /v1/dead-letters/{id}"),
        *(f"POST /v1/dead-letters/{id}{verb}" for id in ("", "{id}/") for verb in ("replay", "discard")),
        *("GET /v1/runs", "GET /v1/runs/{run_id}"),
        *(f"POST /v1/runs/{{run_id}}/{verb}" for verb in ("retry", "dismiss")),
        *(f"{method} /v1/tools/{{name}}" for method in ("PUT", "PATCH", "DELETE")),
        *("POST /v1/rollback", "POST /v1/reload", "GET /v1/revisions", "GET /v1/routing"),
        *(f"POST /v1/calls/{{call_id}}/{verb}" for verb in ("approve", "deny", "resolve", "reveal")),
    ],
}
A2A = {"a2a": {"tools": ["*"]}}
MESSAGE = {"messageId": "m", "parts": [{"data": {"skill": "scoped", "arguments": {}}}]}
# The routes that reach a tool or a record, with a body that does so. They show PRIVATE to its owner.
REVEALING = {
    "GET /v1/tools": None,
    "GET /.well-known/agent-card.json": None,
    "POST /a2a": {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": MESSAGE}},
    "GET /v1/federation/tools": None,
    "GET /v1/calls/{call_id}": None,
    "POST /v1/calls/{call_id}/cancel": None,
    "POST /v1/tools/{name}/invoke": {},
    "POST /v1/execute": {"action_type": "scoped"},
    "POST /v1/tool-calls": {"calls": [{"type": "tool_use", "id": "1", "name": "scoped", "input": {}}]},
}
URI = "test://watched-resource"
# Each method's parameters, and what only a caller with the scope may get back; None if that is nothing.
MCP_METHODS = {
    "initialize": ({"protocolVersion": "2025-11-25", "capabilities": {}}, None),
    "ping": ({}, None),
    "server/discover": ({}, None),
    "logging/setLevel": ({"level": "info"}, None),
    "tools/list": ({}, "PRIVATE"),
    "tools/call": ({"name": "scoped"}, "PRIVATE"),
    **{f"tasks/{verb}": ({"taskId": "none"}, None) for verb in ("get", "update", "cancel")},
    "prompts/list": ({}, "test_simple_prompt"),
    "prompts/get": ({"name": "up.test_simple_prompt"}, '"messages"'),
    "completion/complete": (
        {
            "ref": {"type": "ref/prompt", "name": "up.test_simple_prompt"},
            "argument": {"name": "a", "value": ""},
        },
        '"values"',
    ),
    "resources/list": ({}, URI),
    "resources/templates/list": ({}, "test://template"),
    "resources/read": ({"uri": "test://static-text"}, '"contents"'),
    "resources/subscribe": ({"uri": URI}, '"result"'),
    "resources/unsubscribe": ({"uri": URI}, None),
    "subscriptions/listen": ({"notifications": {"resourceSubscriptions": [URI]}}, URI),
}
KINDS = ["configured key", "stored key", "token"]
OPERATOR = "the-operator-key"
SCOPES = ["shop:use", "up:read"]
UPSTREAM = PATIENT | {"command": [*FIXTURE, "stdio"]}


def tables():
    with tempfile.TemporaryDirectory() as folder:
        gateway = Gateway.from_config(write_config(folder, {"backends": {"up": UPSTREAM}} | A2A))
        app = App(gateway, Authenticator(gateway.config, gateway.callers, "127.0.0.1"))
        routes = {f"{route.method} {route.path}": route.access for route in app.router.routes}
        served = Service(gateway).methods
        return routes, [(method, stateless) for stateless in served for method in served[stateless]]


ROUTES, METHODS = tables()
EXPECTED = {route: access for access, routes in ACCESS.items() for route in routes}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    names = {"owner": SCOPES, "other": SCOPES, "unscoped": []}
    with Backend() as backend, Issuer() as issuer:
        backend.default = reply("PRIVATE")
        tools = [
            tool("scoped", description="PRIVATE", scopes=["shop:use"]),
            tool("write", "POST", scopes=["shop:use"]),
        ]
        callers = {name: {"key": f"env:{name}", "scopes": scopes} for name, scopes in names.items()}
        issuers = {"corp": {"url": issuer.url, "audience": "reach"}}
        config = config_for(backend.url, *tools, callers=callers, issuers=issuers, **A2A)
        config["backends"]["up"] = UPSTREAM | {"shared": True}
        path = write_config(tmp_path_factory.mktemp("matrix"), config)

        def stored(name, scopes):
            return cli(
                "key", "create", f"stored-{name}", f"--scope={' '.join(scopes)}", "-c", path
            ).stdout.strip()

        keys = {
            "configured key": {name: f"key-of-{name}" for name in names},
            "stored key": {name: stored(name, scopes) for name, scopes in names.items()},
            # One client: the other is another user of it, and the unscoped one is the owner with less.
            "token": {
                name: issuer.token(" ".join(scopes), sub="bob" if name == "other" else "alice")
                for name, scopes in names.items()
            },
        }
        with serve(path, env=keys["configured key"] | {"AGENT_REACH_OPERATOR_KEY": OPERATOR}) as server:
            calls = {kind: server.invoke("write", key=keys[kind]["owner"])["call_id"] for kind in KINDS}
            yield SimpleNamespace(
                server=server, backend=backend, issuer=issuer, keys=keys, calls=calls, config=path
            )
            assert "Traceback" not in server.stderr()


def test_the_tables_above_say_who_may_use_everything_that_is_served():
    assert {route: access.partition(",")[0] for route, access in EXPECTED.items()} == ROUTES
    assert {method for method, _ in METHODS} == MCP_METHODS.keys()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ROUTES)
def test_a_route(world, route, kind):
    access, keys, (method, path) = EXPECTED[route], world.keys[kind], route.split()

    def ask(key, **parameters):
        filled = re.sub(r"\{(\w+)\}", lambda match: parameters.get(match[1], "nothing"), path)
        before = len(world.backend.seen)
        status, body = world.server.request(method, filled, REVEALING.get(route), key)
        return SimpleNamespace(
            status=status, reveals="PRIVATE" in str(body), sent=len(world.backend.seen) > before
        )

    owners = {"name": "scoped", "call_id": world.calls[kind]}
    for key in (None, "wrong", keys["owner"][:-2]):
        stranger = ask(key, **owners)
        let_in = access == "anyone" or (access.startswith("anyone") and key is None)
        assert (stranger.status == 401, stranger.reveals, stranger.sent) == (not let_in, False, False)

    owner, other, unscoped = (ask(keys[name], **owners) for name in ("owner", "other", "unscoped"))
    assert 401 not in (owner.status, other.status, unscoped.status)
    if access == "operator" or "scope" in access:
        assert owner.status == other.status == unscoped.status == 403
    assert owner.reveals == (route in REVEALING)
    assert other.reveals == (route in REVEALING and "{call_id}" not in route)
    assert not unscoped.reveals and not unscoped.sent

    assert (ask(OPERATOR).status in (401, 403)) == (access == "caller" or "must be right" in access)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("method", "stateless"), METHODS)
def test_an_mcp_method(world, method, stateless, kind):
    (params, private), keys = MCP_METHODS[method], world.keys[kind]

    def ask(key, session_of=None):
        client = Raw(world.server, key)
        if not stateless:
            opened = Raw(world.server, session_of or key).initialize()
            client.headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        with closing(client.begin(method, **params)) as connection:
            response = connection.getresponse()
            streams = "event-stream" in response.headers["content-type"]
            body = (
                next(line for line in response if line.startswith(b"data:")) if streams else response.read()
            )
            return response.status, body.decode()

    for key in (None, "wrong", OPERATOR):
        assert ask(key, session_of=keys["owner"])[0] == 401
    if method.startswith("tasks/"):  # whose tasks they are is tested with the jobs
        return
    status, body = ask(keys["owner"])
    assert status == 200 and (private or '"result"') in body
    if private:
        assert private not in ask(keys["unscoped"])[1]
    if not stateless and method != "initialize":
        assert ask(keys["other"], session_of=keys["owner"])[0] == 404
        assert (private or "PRIVATE") not in ask(keys["unscoped"], session_of=keys["owner"])[1]


def test_over_mcp_a_token_cannot_name_another_user(world):
    client = Raw(world.server, world.keys["token"]["owner"])
    assert client.call("scoped", _meta={"user": "bob"})["_meta"]["error"]["code"] == "forbidden"
    assert "who the user is" in json.dumps(client.ask("resources/list", _meta={"user": "bob"}))


@pytest.mark.parametrize("stateless", [False, True])
def test_a_standing_stream_ends_with_its_credential(world, stateless):
    client = Raw(world.server, world.issuer.token(sub=f"leaver-{stateless}"))
    standing = (
        client.begin("subscriptions/listen") if stateless else client.initialize().send(None, verb="GET")
    )
    response = standing.getresponse()
    assert response.status == 200
    assert (
        cli("key", "revoke", "corp/app", "--user", f"leaver-{stateless}", "-c", world.config).returncode == 0
    )
    with pytest.raises(http.client.IncompleteRead):
        response.read()
