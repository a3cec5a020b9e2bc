"""MCP's tasks extension, over jobs."""

import re
import subprocess

import pytest

from agent_reach.redaction.marks import MASK

from .servers import CALLERS, FIXTURE, KEYS, PATIENT, Raw
from support.backend import wait_until
from support.gateways import node_environment, program, serve, write_config

TAKES_TASKS = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
JOBS = {
    "slow_compute": {"background": True, "effect": "read"},
    "failing_job": {"background": {"needs_tasks": True}},
    "test_tool_with_task": {"background": {"needs_tasks": True, "after_ms": 3000}},
    **{name: {"background": True} for name in ("protocol_error_job", "confirm_delete", "multi_input")},
    "test_image_content": {"background": True},
    "test_elicitation": {"background": True, "sensitive": ["message"]},
}
UPSTREAM = PATIENT | {"command": [*FIXTURE, "stdio"], "prefix": False, "overrides": JOBS, "shared": True}
UPSTREAM["client_features"] = ["elicitation"]
# The tenth, tasks-status-notifications, checks nothing yet.
SCENARIOS = [
    *("lifecycle", "capability-negotiation", "wire-fields", "request-state-removal", "mrtr-input"),
    *("request-headers", "dispatch-and-envelope", "required-task-error", "mrtr-composition"),
]


@pytest.fixture(scope="module")
def open_server(tmp_path_factory):
    with serve(write_config(tmp_path_factory.mktemp("tasks"), {"backends": {"up": UPSTREAM}})) as server:
        yield server
        assert "Traceback" not in server.stderr()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_conformance_suite(tmp_path, open_server, scenario):
    command = [
        program("conformance"),
        "server",
        "--url",
        f"{open_server.url}/mcp",
        "--scenario",
        f"tasks-{scenario}",
    ]
    done = subprocess.run(command, cwd=tmp_path, env=node_environment(), capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", done.stdout), done.stdout[
        -6000:
    ]


@pytest.fixture(scope="module")
def two_servers(tmp_path_factory):
    config = write_config(
        tmp_path_factory.mktemp("tasks"), {"backends": {"up": UPSTREAM}, "callers": CALLERS}
    )
    with serve(config, env=KEYS) as one, serve(config, env=KEYS) as other:
        yield one, other


def reaching(client, id, status):
    return wait_until(lambda: (task := client.ask("tasks/get", taskId=id))["status"] == status and task)


def test_any_process_answers_for_a_task_but_only_to_its_caller(two_servers):
    here, there = (Raw(server, KEYS["ANN_KEY"], TAKES_TASKS) for server in two_servers)
    id = here.call("confirm_delete", _meta={"user": "安"})["taskId"]
    [key] = reaching(there, id, "input_required")["inputRequests"]
    answers = {key: {"action": "accept", "content": {"ok": True}}}

    bob = Raw(two_servers[0], KEYS["BOB_KEY"], TAKES_TASKS)
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert bob.ask(method, taskId=id, inputResponses=answers)["code"] == -32602
        assert here.ask(method, taskId=id, inputResponses=answers, _meta={"user": "other"})["code"] == -32602

    there.ask("tasks/update", taskId=id, inputResponses=answers)
    assert '"ok": true' in reaching(there, id, "completed")["result"]["content"][0]["text"]


def test_progress_media_and_cancelling(two_servers):
    client = Raw(two_servers[0], KEYS["ANN_KEY"], TAKES_TASKS)
    id = client.call("slow_compute", {"seconds": 60})["taskId"]
    wait_until(lambda: "halfway" in client.ask("tasks/get", taskId=id)["statusMessage"])
    client.ask("tasks/cancel", taskId=id)
    assert client.ask("tasks/get", taskId=id)["status"] == "cancelled"

    result = reaching(client, client.call("test_image_content")["taskId"], "completed")["result"]
    assert [block["type"] for block in result["content"]] == ["image"]

    id = client.call("multi_input")["taskId"]
    reaching(client, id, "input_required")
    client.ask("tasks/cancel", taskId=id)
    assert "cancelled" in reaching(client, id, "completed")["result"]["content"][0]["text"]


def test_a_stored_question_repeats_no_sensitive_argument(two_servers):
    client = Raw(two_servers[0], KEYS["ANN_KEY"], TAKES_TASKS)
    id = client.call("test_elicitation", {"message": "pin-123456"})["taskId"]
    [question] = reaching(client, id, "input_required")["inputRequests"].values()
    client.ask("tasks/cancel", taskId=id)
    assert (question["method"], question["params"]["message"]) == ("elicitation/create", MASK)


def test_a_client_without_tasks_is_not_left_with_a_question(two_servers):
    client = Raw(two_servers[0], KEYS["BOB_KEY"], {"elicitation": {}})
    id = client.call("confirm_delete")["_meta"]["call_id"]
    end = client.call("get_call", {"call_id": id, "wait_ms": 30_000})["structuredContent"]
    assert end["status"] == "failed" and "tasks extension" in end["error"]["message"]
