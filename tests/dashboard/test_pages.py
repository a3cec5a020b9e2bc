"""What the pages say, and what their forms do."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_reach.server.dashboard.pages import PAGES

from support.backend import Backend, Gate, drop, free_port, reply, wait_until
from support.dashboard import KEY, OPERATOR, Operator, field
from support.gateways import config_for, serve, tool, write_config
from support.nodes import workers_of

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TOOLS = [
    tool("read", path="/read", properties={"text": TEXT, "n": NUMBER, "on": {"type": "boolean"}}),
    tool("pay", "POST", "/pay", {"n": NUMBER, "tags": {"type": "array"}}, effect="write", scopes=["pay"]),
    tool("plain", "POST", "/plain"),
    tool("held", "POST", "/held", {"card": TEXT, "n": NUMBER}, approval="required", sensitive=["card"]),
    tool("book", "POST", "/book", effect="write", compensation=[{"tool": "unbook"}]),
    tool("unbook", "POST", "/unbook", effect="write"),
    {"name": "announce", "backend": "bus", "request": {"event": "Sold"}},
    tool("mail", "POST", "/mail", effect="write"),
    tool("v", path="/1", version="1"),
    tool("v", path="/2", version="2", canary={"users": ["beta"]}),
]
FLOWS = [{"name": "trip", "steps": [{"id": "one", "tool": "book"}, {"id": "two", "tool": "plain"}]}]
EVENTS = {
    "subscriptions": {
        "receipts": {"event": "Sold", "tool": "mail", "caller": "bot", "arguments": {"n": "$.data.n"}}
    }
}
CALLERS = {"bot": {"key": "env:BOT", "scopes": ["pay"]}, "poor": {"key": "env:POOR"}}
ENV = OPERATOR | {"BOT": "bot", "POOR": "poor"}


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    with Backend() as backend:
        config = config_for(backend.url, *TOOLS, flows=FLOWS, callers=CALLERS, events=EVENTS)
        config["backends"]["bus"] = {"type": "events"}
        with serve(write_config(tmp_path_factory.mktemp("ui"), config), env=ENV) as server:
            operator = Operator(server).sign_in()
            operator.backend = backend
            operator.call = lambda name, arguments=None, **keys: server.invoke(name, arguments, "bot", **keys)
            yield operator
            assert "Traceback" not in server.stderr(), server.stderr()


def last_audited(ui):
    entry = ui.server.request("GET", "/v1/audit", key=KEY)[1]["entries"][0]
    assert entry["origin"] == "dashboard from 127.0.0.1" and entry["by"] == "Operator 1"
    return entry["action"], entry["outcome"]


def attempt(ui, name, key=None, caller="bot", **form):
    key = key or field(ui.get(f"tool?name={name}"), "key")
    return ui.post(f"try?name={name}", key=key, caller=caller, **form)


@pytest.mark.parametrize("off", [{}, {"records": {"enabled": False}, "metrics": {"enabled": False}}])
def test_an_empty_gateway_says_what_to_do_on_every_page(tmp_path, off):
    with serve(write_config(tmp_path, {"tools": []} | off), env=OPERATOR) as server:
        operator = Operator(server).sign_in()
        for name in PAGES.keys() - {"call", "run", "tool", "audit"}:
            page = operator.get(name)
            assert 'class="empty"' in page.html or (off and ".enabled" in page.text), name
        assert "Traceback" not in server.stderr()


def test_a_bad_address_gets_a_page_that_says_why(ui):
    for address, status, said in [
        ("?window=2h", 400, "one of 15m"),
        ("calls?status=fine", 400, "status"),
        ("calls?since=yesterday", 400, "since"),
        ("audit?before=x", 400, "before"),
        ("flows?state=x", 400, "state"),
        (f"call?id={'0' * 32}", 404, "No such call"),
        ("run?id=%00", 404, "No such run"),
        ("tool?name=raed", 404, "read"),
        ("nothing", 404, "no such page"),
    ]:
        page = ui.get(address)
        assert page.status == status and said in page.text, address


def test_a_call_shows_what_the_backend_said_and_each_attempt(ui):
    ui.backend.script("/read", reply({}, 503), reply({"stock": 9007199254740993, "名": "茶"}))
    answer = ui.call("read", {"n": "3"}, intent="Is it in stock?", correlation_id="order-9")
    assert answer["call_id"] in ui.get("calls?id=order-9&since=2020-01-01T00:00").html
    text = ui.get(f"call?id={answer['call_id']}").text
    for said in (
        "9007199254740993",
        '"名": "茶"',
        "Is it in stock?",
        "n repaired",
        "The agent sent, as repaired",
        "(status 503)",
        "attempt 2",
    ):
        assert said in text
    for window in ("15m", "1h", "24h", "7d", "30d"):
        assert "Reach funnel" in ui.get(f"?window={window}").text


def test_the_form_sends_values_by_their_types_and_leaves_empty_ones_out(ui):
    page = attempt(ui, "read", **{"field:text": "007", "field:n": "", "field:on": "true"})
    assert ui.backend.seen[-1].query == {"text": ["007"], "on": ["true"]} and "Answer succeeded" in page.text
    attempt(ui, "pay", **{"field:n": "9007199254740993", "field:tags": '["茶"]'})
    assert ui.backend.seen[-1].json == {"n": 9007199254740993, "tags": ["茶"]}
    assert last_audited(ui) == ("tool.try", "done") and "cookie" not in ui.backend.seen[-1].headers
    sent = len(ui.backend.seen)
    assert "invalid_arguments" in attempt(ui, "pay", **{"field:n": "many"}).text
    assert "not valid JSON" in attempt(ui, "plain", json="{oops").text
    assert "forbidden" in attempt(ui, "pay", caller="poor").text
    assert attempt(ui, "pay", caller="local").status == 400 and len(ui.backend.seen) == sent


def test_a_form_that_is_sent_twice_writes_once_even_where_repeats_are_allowed(ui):
    key, before = field(ui.get("tool?name=plain"), "key"), len(ui.backend.at("/plain"))
    ui.backend.script("/plain", gate := Gate())
    with ThreadPoolExecutor() as pool:
        clicks = [pool.submit(attempt, ui, "plain", key) for _ in range(3)]
        wait_until(lambda: len(ui.backend.at("/plain")) > before)
        gate.open()
        pages = [click.result() for click in clicks] + [attempt(ui, "plain", key)]
    assert len(ui.backend.at("/plain")) == before + 1
    assert sum("nothing was sent again" in page.text for page in pages) == 3


def test_a_write_is_repeated_only_on_purpose_and_then_once(ui):
    form, before = {"field:n": "77"}, len(ui.backend.at("/pay"))
    attempt(ui, "pay", **form)
    earlier = field(attempt(ui, "pay", **form), "repeat_of")
    assert len(ui.backend.at("/pay")) == before + 1
    for _ in range(2):
        assert "Answer succeeded" in attempt(ui, "pay", repeat_of=earlier, **form).text
    assert len(ui.backend.at("/pay")) == before + 2


def test_sensitive_values_show_only_on_reveal_and_a_denial_sends_nothing(ui):
    tried = attempt(ui, "held", **{"field:card": "card-4242", "field:n": "1"})
    id = re.search(r'call_id "(\w+)"', tried.text)[1]
    for page in (tried, *map(ui.get, ("review", "calls", f"call?id={id}", "audit"))):
        assert "card-4242" not in page.html
    assert "card-4242" in ui.post(f"reveal?id={id}").text and last_audited(ui) == ("call.reveal", "done")
    assert "Operator 1 denied it (too much)" in ui.post(f"deny?id={id}", note="too much").text
    assert ui.post(f"approve?id={id}").status == 409 and last_audited(ui) == ("call.approve", "conflict")
    assert not ui.backend.at("/held")


@pytest.mark.parametrize(("action", "status"), [("applied", "succeeded"), ("not-applied", "failed")])
def test_an_unknown_write_is_resolved(ui, action, status):
    ui.backend.script("/pay", drop)
    id = ui.call("pay", {"tags": [action]})["call_id"]
    assert "outcome unknown" in ui.get("review").text
    assert f"now stands as {status}" in ui.post(f"{action}?id={id}").text
    assert f"pay unknown now {status}" in ui.get(f"call?id={id}").text


@pytest.mark.parametrize("action", ["retry", "dismiss"])
def test_a_stopped_run_is_decided_on(ui, action):
    ui.backend.script("/plain", reply({}, 422))
    ui.backend.script("/unbook", reply({}, 409))
    id = ui.call("trip", user=action)["call_id"]
    assert "1 flow run stopped" in ui.get("").text and id in ui.get("flows?state=review").html
    assert "trip compensated" in ui.post(f"{action}?id={id}").text
    assert last_audited(ui) == (f"flow.{action}", "done")


@pytest.mark.parametrize(
    ("action", "said", "sent"),
    [("replay", "was delivered", 2), ("discard", "was discarded", 1), ("replay-all", "No dead letters", 2)],
)
def test_a_dead_letter_is_decided_on(ui, action, said, sent):
    ui.backend.script("/mail", reply({}, 422))
    ui.call("announce", {"n": f"<i>{action}"})
    wait_until(lambda: "1 dead letter" in ui.get("").text)
    page = ui.get("events").html
    assert f"&lt;i&gt;{action}" in page
    assert said in ui.post(re.search(rf'action="\./({action}\?[^"]+)"', page)[1]).text
    assert last_audited(ui) == (f"event.{action.replace('-', '_')}", "done")
    wait_until(lambda: sum(seen.json == {"n": f"<i>{action}"} for seen in ui.backend.at("/mail")) == sent)


def test_a_letter_that_may_have_been_acted_on_is_replayed_only_on_purpose(tmp_path):
    fails_once = (
        "import os, sys; first = not os.path.exists('ran'); open('ran', 'a').write('x'); sys.exit(first)"
    )
    config = {
        "backends": {
            "bus": {"type": "events"},
            "job": {"type": "command", "command": [sys.executable, "-c", fails_once]},
        },
        "tools": [
            {"name": "announce", "backend": "bus", "request": {"event": "Sold"}},
            {"name": "job", "backend": "job"},
        ],
        "events": {"subscriptions": {"s": {"event": "Sold", "tool": "job", "caller": "local"}}},
    }
    with serve(write_config(tmp_path, config), env=OPERATOR) as server:
        operator = Operator(server).sign_in()
        server.invoke("announce")
        id = wait_until(lambda: re.search(r"replay-anyway\?id=(\w+)", operator.get("events").html))[1]
        assert operator.post(f"replay?id={id}").status == 409 and (tmp_path / "ran").read_text() == "x"
        operator.post(f"replay-anyway?id={id}")
        wait_until(lambda: (tmp_path / "ran").read_text() == "xx")


def test_a_deferred_write_is_cancelled_and_the_checks_say_why_it_waits(tmp_path):
    saved = tool(method="POST", effect="write", fallback=["deferred_sync"])
    with serve(
        write_config(tmp_path, config_for(f"http://127.0.0.1:{free_port()}", saved)), env=OPERATOR
    ) as server:
        operator, id = Operator(server).sign_in(), server.invoke("t")["call_id"]
        assert "can't be reached" not in operator.get("doctor").text
        assert "can't be reached: Connection refused" in operator.post("check").text
        assert "Cancel the call" in operator.get(f"call?id={id}").text
        wait_until(lambda: "t pending now failed" in operator.post(f"cancel?id={id}").text)


def test_takedown_holds_even_for_a_version_that_was_brought_back(ui):
    def served(user):
        answer = ui.call("v", user=user)
        return answer["data"]["path"] if answer["ok"] else answer["error"]["code"]

    assert "v@2 is taken down" in ui.post("take-down?id=v@2&tool=v").text and served("beta") == "/1"
    ui.post("bring-back?id=v@2&tool=v@2")
    assert (served("beta"), served("main")) == ("/2", "/1")
    assert "Bring it back" in ui.post("take-down?id=v&tool=v").text and served("beta") == "tool_not_found"
    assert (
        last_audited(ui) == ("DELETE /v1/tools/{name}", "done") and "Taken down: v " in ui.get("tools").text
    )
    ui.post("bring-back?id=v&tool=v")
    ui.post("promote?id=v@2&tool=v")
    assert served("main") == "/2"


def test_the_graph_draws_tools_that_follow_each_other_in_a_circle(ui):
    for name in ("read", "plain", "book", "read", "book", "plain", "plain"):
        assert ui.call(name, {"n": len(ui.backend.seen)}, session_id="circle")["ok"]
    assert ui.get("graph").html.count('class="edge') == 5


def test_canaries_and_breakers_are_those_of_all_workers(tmp_path, backend):
    config = config_for(
        backend.url, *TOOLS[-2:], TOOLS[0], server={"workers": 2}, api={"breaker": {"min_calls": 1}}
    )
    backend.script("/2", *[reply({}, 404)] * 10)
    with serve(write_config(tmp_path, config), env=OPERATOR) as server:
        workers, operator = workers_of(server), Operator(server).sign_in()
        for worker in workers:
            for user in ["beta", "main"] * 20:
                worker.invoke("v", user=user)
        for worker in workers:
            page = worker.request(
                "GET", "/ui/tool?name=v", headers={"cookie": operator.cookie, "host": "gw"}
            )[1]
            text = " ".join(re.sub(r"<[^>]*>", " ", page.decode()).split())
            assert "Stable 1 40 100%" in text and "Canary 2 40 75%" in text and "fails more often" in text
        backend.default = reply({}, 500)
        wait_until(lambda: workers[0].invoke("read")["error"]["code"] == "circuit_open")
        page = workers[1].request("GET", "/ui/backends", headers={"cookie": operator.cookie, "host": "gw"})[1]
        assert re.search(rb"breaker (half )?open", page)
