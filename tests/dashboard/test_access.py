"""Who may see the dashboard, and who may send its forms."""

import subprocess
import sys

import pytest

from agent_reach.server.dashboard.actions import ACTIONS
from agent_reach.server.dashboard.pages import PAGES

from support.backend import Backend, wait_until
from support.dashboard import KEY, OPERATOR, Operator
from support.gateways import COMMAND, cli, config_for, environment, serve, tool, write_config


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Backend() as backend:
        tools = tool("private", "POST", approval="required")
        config = config_for(backend.url, tools, callers={"bot": {"key": "env:BOT"}})
        with serve(
            write_config(tmp_path_factory.mktemp("ui"), config), env=OPERATOR | {"BOT": "bot"}
        ) as running:
            running.held = running.invoke("private", key="bot")["call_id"]
            yield running
            assert not backend.seen and "Traceback" not in running.stderr()


@pytest.mark.parametrize("page", PAGES)
def test_a_page_needs_a_session(server, page):
    for headers in ({}, {"cookie": "reach_session=made-up"}, {"authorization": "Bearer bot"}):
        reply = Operator(server).request("GET", f"{page}?id={server.held}&name=private", **headers)
        assert (reply.status, reply.html) == (303, "") and reply.headers["location"].startswith("./sign-in")


def test_a_form_needs_a_session_its_token_and_this_site(server):
    operator, other = Operator(server).sign_in(), Operator(server).sign_in()
    for action in [*ACTIONS, "sign-out"]:
        address, form = f"{action}?id={server.held}&name=private", {"caller": "bot", "key": "k"}
        signed = form | {"csrf": operator.csrf}
        assert Operator(server).request("POST", address, signed).headers["location"].startswith("./sign-in")
        for wrong in (form, form | {"csrf": other.csrf}, form | {"csrf": "书"}):
            assert operator.request("POST", address, wrong).status == 403
        for site in ("cross-site", "same-site"):
            assert operator.request("POST", address, signed, sec_fetch_site=site).status == 403
        operator.get(f"{address}&csrf={operator.csrf}")
    entries = server.request("GET", "/v1/audit", key=KEY)[1]["entries"]
    assert {entry["action"] for entry in entries} == {"dashboard.sign_in"} and operator.is_signed_in


def test_only_the_operator_key_signs_in_and_the_cookie_opens_no_api(server):
    for key in ("", "bot", KEY[:-1]):
        reply = Operator(server).request("POST", "sign-in", {"key": key})
        assert (reply.status, reply.headers["set-cookie"]) == (403, None)
    cookie = (
        Operator(server).request("POST", "sign-in", {"key": KEY}, origin="https://gw").headers["set-cookie"]
    )
    assert cookie.endswith("HttpOnly; SameSite=Lax; Secure") and KEY not in cookie
    assert server.request("GET", "/v1/calls", headers={"cookie": cookie.partition(";")[0]})[0] == 401


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("calls%3Ftool%3Da%250Db", "./calls?tool=a%0Db"),
        ("//example.com", "./"),
        ("https://example.com", "./"),
    ],
)
def test_sign_in_leads_on_only_to_a_page(server, wanted, reached):
    reply = Operator(server).request("POST", f"sign-in?next={wanted}", {"key": KEY})
    assert reply.headers["location"] == reached


def test_every_reply_has_the_policy(server):
    operator = Operator(server).sign_in()
    for address in ("", "sign-in", "nothing", "call?id=1", "dashboard.js"):
        policy = operator.get(address).headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )


def test_a_session_holds_on_every_node_until_sign_out_or_a_new_key(tmp_path, store_section):
    config = write_config(tmp_path, store_section)
    with serve(config, env=OPERATOR) as one, serve(config, env=OPERATOR) as two:
        kept, ended = Operator(one).sign_in(), Operator(one).sign_in()
        assert kept.at(two).is_signed_in and "Sign in" in ended.at(two).post("sign-out").text
        assert (kept.is_signed_in, ended.is_signed_in) == (True, False)
    with serve(config, env={"AGENT_REACH_OPERATOR_KEY": "a-new-key"}) as restarted:
        assert not kept.at(restarted).is_signed_in and Operator(restarted).sign_in("a-new-key").is_signed_in


def test_a_session_holds_on_nodes_that_each_made_a_key(tmp_path, postgres):
    env = {"DATABASE": postgres.new_database()}
    first, second = (write_config(tmp_path / n, {"store": {"database": "env:DATABASE"}}) for n in "ab")
    with serve(first, env=env) as one, serve(second, env=env) as two:
        operator = Operator(one).sign_in((tmp_path / "a/.reach/operator.key").read_text())
        wait_until(lambda: operator.at(two).is_signed_in)


def test_a_session_moves_with_the_store(tmp_path, postgres):
    env = OPERATOR | {"DATABASE": postgres.new_database()}
    with serve(write_config(tmp_path, {"tools": []}), env=env) as server:
        operator = Operator(server).sign_in()
    config = write_config(tmp_path, {"store": {"database": "env:DATABASE"}})
    assert cli("store", "move", "-c", config, env=env).returncode == 0
    with serve(config, env=env) as moved:
        assert operator.at(moved).is_signed_in


def test_start_says_where_it_is_and_loads_none_of_it(tmp_path):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "start", "--port", "0"]
    write_config(tmp_path, {"tools": []})
    with (
        (tmp_path / "imports").open("w") as imports,
        subprocess.Popen(
            command, cwd=tmp_path, env=environment(), stdout=subprocess.PIPE, stderr=imports
        ) as child,
    ):
        said = (child.stdout.readline() + child.stdout.readline()).decode()
        child.terminate()
    assert "/ui, and its operator key is in " in said and said.endswith(".reach/operator.key\n")
    imported = (tmp_path / "imports").read_text()
    assert "server.dashboard" in imported and "jinja2" not in imported and "dashboard.pages" not in imported
