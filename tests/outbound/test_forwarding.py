"""Which of a caller's headers a backend sees."""

import pytest

from agent_reach.config.source import ConfigError

from support.backend import reply
from support.gateways import config_for, embedded, serve, tool, write_config
from support.network import leaks

SENT = {"x-tenant": "acme-corp", "x-upstream": "Bearer marker-upstream", "cookie": "a=b", "x-other": "1"}


def test_only_the_headers_that_a_backend_asks_for_are_forwarded(tmp_path, backend):
    backend.default = lambda handler, seen: reply(seen.headers)(handler, seen)
    precondition = {"tool": "read", "condition": "true"}
    tools = tool(method="POST", precondition=precondition), tool("read"), tool("plain", backend="plain")
    api = {"forward_headers": {"X-Tenant": "X-Tenant", "X-Upstream": "Authorization"}}
    config = config_for(backend.url, *tools, api=api, callers={"ann": {"key": "env:KEY", "scopes": ["*"]}})
    config["backends"]["plain"] = {"type": "http", "url": backend.url}
    mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read"}}
    with serve(write_config(tmp_path, config), env={"KEY": "marker-caller"}) as server:
        assert not SENT.keys() & server.invoke("plain", key="marker-caller", headers=SENT)["data"].keys()
        data = server.invoke("t", key="marker-caller", headers=SENT)["data"]
        server.request(
            "POST", "/mcp", mcp, "marker-caller", SENT | {"accept": "application/json, text/event-stream"}
        )
    assert (data["x-tenant"], data["authorization"]) == ("acme-corp", "Bearer [redacted]")
    assert [seen.headers.get("authorization") for seen in backend.seen] == [None, *[SENT["x-upstream"]] * 3]
    assert not any({"cookie", "x-other"} & seen.headers.keys() for seen in backend.seen)
    assert "marker-caller" not in str(backend.seen) and not leaks(tmp_path, "marker-")


def test_one_tenants_answer_is_not_handed_to_another_and_nothing_is_sent_twice(tmp_path, backend):
    backend.default = lambda handler, seen: reply({"of": seen.headers["x-tenant"]})(handler, seen)
    tools = tool("pay", "POST", effect="write"), tool("read")
    policy = {"name": "p", "match": {"action_type": "look"}, "target": "local_cache", "fallback": ["read"]}
    config = config_for(backend.url, *tools, api={"forward_headers": ["X-Tenant"]}, policies=[policy])
    with serve(write_config(tmp_path, config)) as server:

        def pay(tenant, **options):
            return server.invoke("pay", headers={"x-tenant": tenant}, **options)

        def look(tenant):
            action = {"action_type": "look", "params": {}}
            return server.request("POST", "/v1/execute", action, None, {"x-tenant": tenant})[1]["data"]["of"]

        first, again = pay("acme", idempotency_key="k"), pay("acme", idempotency_key="k")
        keyed, keyless = pay("zeta", idempotency_key="k"), pay("zeta")
        assert again["replayed"] and again["data"] == {"of": "acme"} and len(backend.seen) == 1
        assert [each["error"]["code"] for each in (keyed, keyless)] == ["key_reused", "possible_duplicate"]
        assert "acme" not in str([keyed, keyless])
        assert pay("zeta", repeat_of=first["call_id"])["data"] == {"of": "zeta"}
        assert "zeta" not in str(pay("acme")) and "acme" not in str(pay("zeta"))
        assert [look("acme"), look("zeta"), look("acme")] == ["acme", "zeta", "acme"]
    assert len(backend.seen) == 4


@pytest.mark.parametrize("keys", [{"approval": "required"}, {"cache": {"ttl_ms": 1000}}])
def test_a_held_or_cached_call_would_lose_them_so_that_fails_the_load(tmp_path, keys):
    with pytest.raises(ConfigError, match="keep its caller's headers"):
        embedded(tmp_path, None, tool(**keys), api={"forward_headers": ["X-Tenant"]})
