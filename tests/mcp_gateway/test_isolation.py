"""Nothing that one caller does, holds or is asked reaches another."""

import asyncio

import psutil
import pytest

from .servers import CALLERS, KEYS, Raw, Remote, child, gateway_for, messages, seen
from support.backend import Backend, eventually
from support.gateways import serve, write_config

ANN, BOB = KEYS.values()
ASKABLE = {"elicitation": {}}


@pytest.fixture(scope="module")
def backend():
    with Backend() as server:
        yield server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("isolation")


@pytest.fixture(scope="module")
def server(folder, backend):
    backends = {
        "child": child(folder),
        "remote": Remote(backend).config,
        "shared": child(folder, shared=True),
    }
    with serve(write_config(folder, {"backends": backends, "callers": CALLERS}), env=KEYS) as running:
        yield running
        assert "Traceback" not in running.stderr()


@pytest.mark.parametrize("up", ["child", "remote", "shared"])
def test_state_belongs_to_a_caller_and_its_user_unless_it_is_shared(server, up):
    assert server.invoke(f"{up}.remember", {"of": "ann"}, ANN)["ok"]
    asked = [(ANN, None), (ANN, "her-user"), (BOB, None)]
    memories = [server.invoke(f"{up}.whoami", key=key, user=user)["data"]["memory"] for key, user in asked]
    assert memories == ([{"of": "ann"}] * 3 if up == "shared" else [{"of": "ann"}, None, None])


def test_no_token_cookie_or_option_of_a_caller_goes_upstream(server, backend):
    for key in (ANN, BOB):
        assert not Raw(server, key).call("remote_echo", _meta={"user": "her-name"})["isError"]
    assert not [
        s for s in backend.seen if {"authorization", "cookie"} & s.headers.keys() or b"her-name" in s.body
    ]


@pytest.mark.parametrize("up", ["child", "remote"])
def test_a_question_reaches_its_caller_alone_and_only_she_can_answer(server, folder, up):
    ann, bob = (Raw(server, key, ASKABLE).initialize() for key in (ANN, BOB))
    gate = folder / f"gate-{up}"
    bobs = messages(bob.begin("tools/call", name=f"{up}_await_file", arguments={"path": str(gate)}))
    anns = messages(ann.begin("tools/call", name=f"{up}_confirm", arguments={}))
    log, question = next(anns), next(anns)
    assert (log["params"]["data"], question["method"]) == ("hm", "elicitation/create")

    forged = {"id": question["id"], "result": {"action": "decline"}}
    assert bob.send(forged).getresponse().status == 202
    assert bob.send(forged, {"mcp-session-id": ann.headers["mcp-session-id"]}).getresponse().status == 404
    ann.send({"id": question["id"], "result": {"action": "accept"}}).getresponse()
    assert next(anns)["result"]["structuredContent"] == {"action": "accept"}
    gate.touch()
    assert ["result" in message for message in bobs] == [True]


def test_a_shared_child_can_ask_nobody(server):
    assert Raw(server, ANN, ASKABLE).call("shared_confirm")["isError"]


def test_a_request_state_is_bound_to_its_caller_user_and_call(server):
    ann = Raw(server, ANN, ASKABLE)
    asked = ann.call("child_confirm")
    [key] = asked["inputRequests"]
    more = {"requestState": asked["requestState"], "inputResponses": {key: {"action": "accept"}}}
    for refused in (
        Raw(server, BOB, ASKABLE).call("child_confirm", **more),
        ann.call("child_confirm", _meta={"user": "another"}, **more),
        ann.call("child_confirm", {"other": 1}, **more),
        ann.call("child_give", **more),
    ):
        assert refused["code"] == -32602
    assert ann.call("child_confirm", **more)["structuredContent"] == {"action": "accept"}


async def test_children_are_bounded_in_number_and_the_idlest_gives_way(tmp_path):
    async with gateway_for(tmp_path, child(tmp_path, max_sessions=2)) as gateway:
        pids = [(await gateway.call("up.whoami", user=user)).data["pid"] for user in "abbc"]
        assert pids[1] == pids[2] and len(set(pids)) == 3
        await eventually(lambda: not psutil.pid_exists(pids[0]))
        busy = [asyncio.create_task(gateway.call("up.hang", user=user)) for user in "bc"]
        await eventually(lambda: len(seen(tmp_path, "tools/call")) == 6)
        assert (await gateway.call("up.whoami", user="d")).error.code == "overloaded"
        for call in busy:
            call.cancel()


async def test_an_idle_child_is_ended(tmp_path):
    async with gateway_for(tmp_path, child(tmp_path, idle_ms=50)) as gateway:
        home, users = [(await gateway.call("up.whoami", user=user)).data["pid"] for user in (None, "a")]
        await eventually(lambda: not psutil.pid_exists(users))
        assert (await gateway.call("up.whoami")).data["pid"] == home
