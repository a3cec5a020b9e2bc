"""One gateway of two workers, called in every way, and every place where its calls are shown."""

from collections import Counter

from agent_reach.adapters.mcp.protocol import CAPABILITIES_KEY, VERSION_KEY

from support.backend import Backend, echo, reply, wait_until
from support.gateways import config_for, serve, tool, write_config
from support.nodes import workers_of

OPERATOR, SECRET, PIN = "the-operator-key", "the-backends-token", "pin-4711-0815"
FIELDS = {"pin": {"type": "string", "x-sensitive": True}, "n": {"type": "integer"}}


def test_the_counts_are_true_and_nothing_sensitive_is_shown(tmp_path, backend, store_section):
    def telling(handler, seen):
        (reply({"error": f"{seen.target} {seen.headers}"}, 400) if "n=13" in seen.target else echo)(
            handler, seen
        )

    backend.default = telling
    tools = [
        tool("read", properties=FIELDS, cost=1),
        tool("job", "POST", properties=FIELDS, background=True),
        tool("held", "POST", properties=FIELDS, approval="required"),
    ]
    steps = [{"id": "a", "tool": "read", "arguments": {"pin": "$.input.pin"}}]
    with Backend() as receiver:
        config = config_for(
            backend.url,
            *tools,
            api={"credential": {"type": "bearer", "secret": "env:TOKEN"}},
            flows=[{"name": "flow", "steps": steps}],
            policies=[{"name": "p", "match": {"action_type": "act"}, "target": "read"}],
            metrics={"interval_s": 0.1},
            traces={"url": receiver.url},
            logs={"calls": True, "level": "debug"},
            server={"workers": 2},
            **store_section,
        )
        env = {"AGENT_REACH_OPERATOR_KEY": OPERATOR, "TOKEN": SECRET}
        with serve(write_config(tmp_path, config), env=env) as server:
            one, two = workers_of(server)

            def ask(path):
                return one.request("GET", path, key=OPERATOR)[1]

            who, given = {"model": "m", "session_id": "s", "intent": f"use {PIN}"}, {"pin": PIN}
            for here, there in ((one, two), (two, one)):
                for name, more in [("read", {}), ("read", {"n": 13}), ("read", {"n": PIN}), ("reed", {})]:
                    here.invoke(name, given | more, **who)
                here.invoke("flow", given, **who)
                here.request("POST", "/v1/execute", {"action_type": "act", "params": given, **who})
                meta = who | {VERSION_KEY: "2026-07-28", CAPABILITIES_KEY: {}}
                call = {"name": "read", "arguments": given, "_meta": meta}
                headers = {
                    "mcp-protocol-version": "2026-07-28",
                    "mcp-method": "tools/call",
                    "mcp-name": "read",
                }
                message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
                here.request("POST", "/mcp", message, headers=headers)
                here.invoke("job", given | {"n": 1 if here is one else 2}, **who)
                held = here.invoke("held", given, **who)
                there.request("POST", f"/v1/calls/{held['call_id']}/approve", {}, key=OPERATOR)
            wait_until(lambda: ask("/v1/stats")["total"]["statuses"] == {"succeeded": 12, "failed": 6})
            stats = ask("/v1/stats")
            wait_until(lambda: len(ask("/v1/records")["records"]) == 26)
            shown = [
                stats,
                ask("/v1/records"),
                ask("/v1/insights"),
                metrics := ask("/metrics").decode(),
                server.stderr(),
            ]
        shown += [seen.body for seen in receiver.seen]
    assert [stats["reach"][stage] for stage in ("calls", "parsed", "routed", "completed")] == [18, 14, 14, 12]
    assert {row["name"]: row["calls"] for row in stats["tools"]} == {
        "read": 12,
        "(unknown)": 2,
        "flow": 2,
        "act": 2,
        "job": 2,
        "held": 2,
    }
    assert [(row["name"], row["ok"], row["cost"]) for row in stats["models"]] == [("m", 12, 10)]
    assert [(row["calls"], row["ok"]) for row in stats["sessions"]] == [(18, 12)]
    reached = Counter()
    for line in metrics.splitlines():
        if line.startswith("agent_reach_reach_total"):
            reached[line.split('"')[1]] += int(line.split()[-1])
    assert reached == {"asked": 18, "parsed": 14, "routed": 14, "completed": 12}
    assert receiver.seen and PIN not in str(shown) and SECRET not in str(shown)
