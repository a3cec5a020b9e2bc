"""Flows as an operator meets them: in the config, on the command line, over REST and in the manual."""

import json

import pytest

from agent_reach import Client, Gateway
from agent_reach.config.source import ConfigError

from .shop import REFUSE, config, flow, sent
from support.backend import drop, reply
from support.docs import blocks
from support.fronts import open_front
from support.gateways import ROOT, cli, serve, write_config

TOOLS = """\
backends: {api: {type: http, url: "http://127.0.0.1:9"}}
tools:
  - {name: look, backend: api, request: {method: GET, path: /look}}
  - name: hold
    backend: api
    input_schema: {type: object, required: [isbn], properties: {isbn: {type: string}}}
    request: {method: POST, path: /hold}
  - {name: any, backend: api, request: {method: POST, path: /any}}
"""
FLOW = """\
flows:
  - name: f
    input_schema: {type: object, properties: {isbn: {type: string}}}
    steps:
      - {id: first, tool: any}
      - %s
      - {id: last, tool: any}
"""


async def faults_in(folder, text):
    with pytest.raises(ConfigError) as raised:
        async with Gateway.from_config(write_config(folder, TOOLS + text)):
            pass
    assert all(fault.file.endswith("reach-config.yaml") for fault in raised.value.faults)
    return [(fault.line, fault.message) for fault in raised.value.faults]


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("{id: x, tool: holt}", "no tool 'holt'. Did you mean 'hold'"),
        ("{id: x, tool: get_call}", "built in"),
        ("{id: first, tool: any}", "has the id 'first' too"),
        ("{id: a-b, tool: any}", "letters, digits"),
        ("{id: x}", "tool is missing"),
        ("{id: x, tool: any, argument: {}}", "Did you mean 'arguments'"),
        ("{id: x, tool: any, arguments: text}", "a mapping, or a path"),
        ("{id: x, tool: any, arguments: {a: $.steps.last.id}}", "'last' has not run by then"),
        ("{id: x, tool: any, arguments: {a: $.steps.x.id}}", "'x' has not run by then"),
        ("{id: x, tool: any, arguments: {a: [\"$['steps']['frist']\"]}}", "Did you mean 'first'"),
        ("{id: x, tool: any, arguments: {a: $.input.isbm}}", "Did you mean 'isbn'"),
        ("{id: x, tool: any, arguments: {a: $.first.id}}", "Start this path with $.input or $.steps"),
        ('{id: x, tool: any, arguments: {a: "$.steps.first["}}', "not a JSONPath"),
        ("{id: x, tool: any, optional: [a]}", "not among these `arguments`"),
        ("{id: x, tool: hold}", "needs the argument 'isbn'"),
        ("{id: x, tool: hold, arguments: {isbn: a, isbm: b}}", "no argument 'isbm'"),
        ("{id: x, tool: any, compensation: [{tool: nothing}]}", "no tool 'nothing'"),
        ("{id: x, tool: any, compensation: [{tool: look}]}", "undoes nothing"),
        ("{id: x, tool: look, compensation: [{tool: any}]}", "nothing to undo"),
        ("{id: x, tool: any, compensation: [{tool: any, keep: it}]}", "Give either"),
        ("{id: x, tool: any, compensation: [{tool: any, arguments: {a: $.steps.last}}]}", "has not run"),
    ],
)
async def test_a_fault_in_a_step_names_its_line(tmp_path, step, said):
    [(line, message)] = await faults_in(tmp_path, FLOW % step)
    assert (line, said in message) == (14, True), message


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("flows:\n- {name: f, steps: [{id: x, tool: f}]}", 10, "cycle: f -> f"),
        (
            "flows:\n- {name: f, steps: [{id: x, tool: g}]}\n"
            "- {name: g, steps: [{id: x, tool: any, compensation: [{tool: f}]}]}",
            10,
            "cycle: f -> g -> f",
        ),
        ("flows:\n- {name: any, steps: [{id: x, tool: look}]}", 10, "already calls"),
        ("flows:\n- {name: f, steps: []}", 10, "steps must be"),
        ("flows:\n- name: f\n  backend: api\n  steps: [{id: x, tool: any}]", 11, "no `backend` of its own"),
        ("flows:\n- name: f\n  output: $.steps.y\n  steps: [{id: x, tool: any}]", 11, "no step 'y'"),
        (
            "flows:\n- name: f\n  input_schema: {type: thing}\n  steps: [{id: x, tool: any}]",
            11,
            "JSON Schema",
        ),
        (
            "  - name: t\n    backend: api\n    request: {method: POST, path: /t}\n"
            "    compensation: [{tool: any, arguments: {a: $.steps.x}}]",
            12,
            "$.input or $.result",
        ),
    ],
)
async def test_other_faults(tmp_path, text, line, said):
    [fault] = await faults_in(tmp_path, text)
    assert (fault[0], said in fault[1]) == (line, True), fault


@pytest.mark.parametrize("name", ["rest", "mcp-2026", "cli"])
def test_flows_and_chains_through_a_front(tmp_path, backend, name):
    with open_front(name, write_config(tmp_path, config(backend, flow(*"ab", name="借书")))) as front:
        assert front.call("借书", {"order": "b fails"})["error"]["code"] == "flow_failed"
        assert front.call("借书", {"order": "1"}, correlation_id="c")["data"]["b"] == {"id": "b-1"}
        assert front.call("compensate", {"correlation_id": "c"})["ok"]
    assert sent(backend) == ["a", "b", "undo_a", "a", "b", "undo_b", "undo_a"]


def test_check_and_explain(tmp_path, backend):
    write_config(tmp_path, TOOLS + FLOW % "{id: x, tool: holt}")
    checked = cli("check", cwd=tmp_path)
    assert (checked.returncode, "reach-config.yaml:14: error" in checked.stdout) == (1, True)
    write_config(tmp_path, config(backend, b={"compensation": None}))
    write_config(tmp_path, {"flows": [flow(*"ab")]}, "tools/flows.yaml")
    *_, first, second = cli("explain", "f", cwd=tmp_path).stdout.splitlines()
    assert first.split(None, 3) == ["1", "a", "a", "undone by undo_a"]
    assert second.endswith("kept, and a person is told")


def test_an_operator_decides_over_rest_and_with_no_server(tmp_path, backend):
    backend.script("/undo_a", REFUSE, REFUSE, REFUSE)
    with serve(write_config(tmp_path, config(backend, flow(*"ac")))) as server:
        ids = [server.invoke("f", {"order": f"c fails {n}"})["call_id"] for n in range(2)]
        key = (tmp_path / ".reach/operator.key").read_text().strip()

        def listed(query):
            return [run["id"] for run in server.request("GET", f"/v1/runs?{query}", key=key)[1]["runs"]]

        assert (listed("state=review&flow=f&limit=1"), listed(f"before={ids[1]}")) == (ids[1:], ids[:1])
        assert listed("flow=g") == listed("state=parked") == []
        assert server.request("GET", "/v1/runs/nothing", key=key)[0] == 404
        assert server.request("GET", "/v1/runs?state=odd", key=key)[0] == 400
        assert cli("flows", ids[0], "--retry", cwd=tmp_path).returncode == 1
        status, run = server.request("POST", f"/v1/runs/{ids[0]}/dismiss", {"by": "sam"}, key)
        assert (status, run["steps"][0]["state"]) == (200, "kept")
        assert server.request("POST", f"/v1/runs/{ids[0]}/dismiss", {}, key)[0] == 409
        audit = server.request("GET", "/v1/audit?action=flow", key=key)[1]
        assert '"flow.dismiss"' in json.dumps(audit)
    assert ids[1] in cli("review", cwd=tmp_path).stdout
    retried = cli("flows", ids[1], "--retry", cwd=tmp_path)
    assert (retried.returncode, "compensated" in retried.stdout, sent(backend).count("undo_a")) == (
        0,
        True,
        4,
    )


def test_the_manuals_example_runs(tmp_path, backend, capsys):
    page = ROOT / "docs/flows.md"
    backend.script("/holds", reply({"id": 7}), reply({"id": 8}))
    backend.script("/loans", reply({"error": "card expired"}, 422))
    path = write_config(tmp_path, blocks(page, "yaml")[0].replace("http://127.0.0.1:9000", backend.url))
    with serve(path) as server, Client(server.url) as client:
        for program in blocks(page, "python"):
            exec(program, {"client": client})
    said = [
        line.partition("  # ")[2]
        for p in blocks(page, "python")
        for line in p.splitlines()
        if "print(" in line
    ]
    assert capsys.readouterr().out.splitlines() == said
    assert sent(backend) == ["holds", "loans", "holds/7", "holds", "holds/8"]


def test_with_no_server_a_decision_takes_the_run_on(tmp_path, backend):
    write_config(tmp_path, config(backend, flow(*"ac")))
    backend.script("/a", drop)
    parked = json.loads(cli("call", "f", '{"order": "c fails"}', "--json", cwd=tmp_path).stdout)
    resolve = ["review", parked["error"]["details"]["awaits"], "--applied", "--data"]
    assert "not JSON" in cli(*resolve, "{", cwd=tmp_path).stderr
    assert cli(*resolve, '{"id": "找到"}', cwd=tmp_path).returncode == 0
    assert (sent(backend), backend.seen[-1].json["id"]) == (["a", "c", "undo_a"], "找到")
