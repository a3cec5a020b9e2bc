"""Every interface behind one face, each driven by its real client.

`call` gives the answer as a dict, and `tool_names` the canonical names that are listed.
"""

import json
import sys
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock
from urllib.parse import quote

import httpx2
import mcp
import yaml
from anyio.from_thread import start_blocking_portal
from mcp.client.streamable_http import streamable_http_client

from agent_reach import AsyncClient, Client, Gateway
from agent_reach.core.jsontext import encode

from .gateways import COMMAND, cli, environment, serve, write_config

MCP_FRONTS = ["mcp-2026", "mcp-2025", "stdio-2026", "stdio-2025"]
FRONTS = ["rest", *MCP_FRONTS, "grpc", "client", "async-client", "embedded", "cli"]
MODES = {"2026": "auto", "2025": "legacy"}


@asynccontextmanager
async def mcp_over_http(url, revision="2026", key=None, query="", **options):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    async with httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http:
        transport = streamable_http_client(f"{url}/mcp{query}", http_client=http)
        async with mcp.Client(transport, mode=MODES[revision], **options) as client:
            assert client.protocol_version.startswith(revision)
            yield client


@asynccontextmanager
async def mcp_over_stdio(config, revision="2026", caller=None, env=None, extra=(), **options):
    arguments = [
        *COMMAND[1:],
        "stdio",
        *extra,
        "--config",
        str(config),
        *(["--caller", caller] if caller else []),
    ]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=environment(env))
    async with mcp.Client(server, mode=MODES[revision], **options) as client:
        assert client.protocol_version.startswith(revision)
        yield client


@contextmanager
def open_front(name, config, *, caller=None, key=None, env=None):
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())

        def enter(manager):
            return stack.enter_context(portal.wrap_async_context_manager(manager))

        kind, _, revision = name.partition("-")
        server = None
        if kind == "grpc":
            settings = yaml.safe_load(config.read_text("utf-8"))
            settings["server"] = settings.get("server", {}) | {"grpc": {"port": 0}}
            write_config(config.parent, settings, config.name)
        if kind not in ("stdio", "embedded"):
            server = stack.enter_context(serve(config, env=env))
        if kind == "rest":
            front = _rest(server, key)
        elif kind == "grpc":
            from .grpc_client import GatewayClient

            front = stack.enter_context(GatewayClient(server.grpc, key))
        elif kind == "mcp":
            front = _mcp(portal, enter(mcp_over_http(server.url, revision, key)))
        elif kind == "stdio":
            front = _mcp(portal, enter(mcp_over_stdio(config, revision, caller, env)))
        elif kind == "client":
            front = _python(stack.enter_context(Client(server.url, key)), lambda call: call())
        elif kind == "async":
            front = _python(enter(AsyncClient(server.url, key)), portal.call)
        elif kind == "embedded":
            stack.enter_context(mock.patch.dict("os.environ", env or {}))
            front = _python(enter(Gateway.from_config(config, caller=caller)), portal.call)
        else:
            front = _cli(config, key)
        front.name, front.server, front.for_model = name, server, name in MCP_FRONTS
        yield front


def _rest(server, key):
    return SimpleNamespace(
        call=lambda name, arguments=None, **options: server.invoke(quote(name), arguments, key, **options),
        tool_names=lambda: [tool["name"] for tool in server.request("GET", "/v1/tools", key=key)[1]["tools"]],
    )


def _python(client, run):
    def call(name, arguments=None, **options):
        return json.loads(encode(run(partial(client.call, name, arguments, **options))))

    return SimpleNamespace(call=call, tool_names=lambda: [tool["name"] for tool in run(client.tools)])


def _cli(config, key):
    def run(*arguments, input=None):
        env = {"AGENT_REACH_API_KEY": key} if key else {}
        done = cli(*arguments, "--config", config, "--json", env=env, input=input)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def call(name, arguments=None, **options):
        flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
        return run("call", name, "-", *flags, input=json.dumps(arguments or {}))

    return SimpleNamespace(call=call, tool_names=lambda: [tool["name"] for tool in run("tools")["tools"]])


def _mcp(portal, client):
    def call(name, arguments=None, **options):
        result = portal.call(partial(client.call_tool, name, arguments, meta=options or None))
        answer = {"error": None, "data": result.structured_content} | result.meta
        assert result.is_error is not answer["ok"]
        if answer["error"]:
            assert result.content[0].text.startswith(f"{answer['error']['code']}: ")
        return answer

    return SimpleNamespace(
        call=call, tool_names=lambda: [t.title for t in portal.call(client.list_tools).tools]
    )
