"""ReachAgent, with a scripted model behind the real SDKs. Effects are counted at the backend."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from agent_reach import AsyncClient, CallFailed, Client, Gateway, LocalToolRegistry, ReachAgent
from agent_reach.calls import CallQuery
from agent_reach.models import ModelRouter, Usage

from support.backend import Gate, drop, echo, eventually, reply
from support.gateways import cli, serve, tool
from support.models import ModelServer, Say, calls

FIND, PAY = ("shelf_find", {"title": "Emma"}), ("pay", {"cents": 5})
# Its effect is assumed, so the ledger lets an identical call through.
NOTE = tool("note", "POST", "/note")


@pytest.fixture
def registry(configure):
    with LocalToolRegistry(configure(NOTE)) as opened:
        yield opened


def statuses(reply):
    return [(call.name, call.status) for call in reply.calls]


class Talker:
    """A model with no native calls."""

    def __init__(self, *texts):
        self.texts, self.heard = list(texts), []

    def complete(self, messages):
        self.heard.append(messages)
        return self.texts.pop(0)


@pytest.mark.parametrize("format", ["openai", "anthropic"])
def test_parallel_calls_and_a_correction(registry, backend, format):
    together = threading.Barrier(2, timeout=30)
    backend.script("/find", *[lambda *request: (together.wait(), echo(*request))] * 2)
    first = calls(FIND, ("shelf_find", {"title": "Kim"}), ("pay", {"cents": "five"}))
    with ModelServer(first, calls(PAY), "Done.") as model:
        reply = ReachAgent(registry, model.client(format), "Be brief.").chat("Buy Emma.")
    assert (reply, reply.stop, reply.ok, reply.usage) == (
        "Done.",
        "answered",
        False,
        {"m": Usage(3, 0, 30, 9)},
    )
    assert statuses(reply) == [("shelf.find", "succeeded")] * 2 + [("pay", "failed"), ("pay", "succeeded")]
    assert "cents must be an integer" in json.dumps(model.requests[1]) and len(backend.at("/pay")) == 1
    if format == "anthropic":
        assert [block["is_error"] for block in model.requests[1]["messages"][-1]["content"]] == [
            False,
            False,
            True,
        ]
        assert model.requests[1]["system"] == "Be brief."


def test_an_untrue_done_shows_on_the_reply(configure, backend):
    backend.script("/pay", drop)
    backend.script("/down", *[reply(status=503)] * 3)
    backend.script("/note", reply(status=400))
    held = tool("refund", "POST", "/refund", approval="required")
    shaky = tool("price", path="/down", fallback=["list_price"])
    step = calls(PAY, ("refund", {}), ("price", {}), ("note", {}))
    config = configure(NOTE, held, shaky, tool("list_price"))
    with ModelServer(step, calls(PAY), "All done!") as model, LocalToolRegistry(config) as registry:
        answer = ReachAgent(registry, model.client()).chat("Go.")
    assert (answer, answer.ok, len(backend.at("/pay"))) == ("All done!", False, 1)
    assert [call.status for call in answer.troubled][:4] == ["unknown", "pending", "degraded", "failed"]
    codes = [text.partition(":")[0] for text in model.results()]
    assert codes == ["outcome_unknown", "approval_pending", "degraded", "backend_error", "outcome_unknown"]


def test_any_object_is_a_model(registry):
    function = SimpleNamespace(name="shelf_find<|channel|>commentary", arguments='{"title": "Emma"}')
    messages = [
        SimpleNamespace(content=None, tool_calls=[SimpleNamespace(function=function)]),
        {"content": "Yes."},
    ]

    class Own:
        async def complete_with_tools(self, history, tools):
            json.dumps([history, tools])
            return messages.pop(0)

    reply = ReachAgent(registry=registry, model_client=Own(), system_prompt="Hi").chat("Emma?")
    assert (str(reply), reply.ok, reply.calls[0].answer.data["query"]) == ("Yes.", True, {"title": ["Emma"]})


def test_a_model_without_native_calls_goes_through_the_parser(registry, backend):
    model = Talker(
        "note(text=", "Sure:\n```\n[note(text='a')]\n```", "<think>Good.</think>I called note(text='a')."
    )
    events = list(ReachAgent(registry, model, "Be brief.").stream("Note it."))
    assert [(event.kind, event.text) for event in events[:2]] == [
        ("call", ""),
        ("text", "I called note(text='a')."),
    ]
    assert [seen.json for seen in backend.seen] == [{"text": "a"}] and events[2].reply.ok
    system, *said = model.heard[-1]
    assert system["content"].startswith("Be brief.") and "shelf_find" in system["content"]
    assert [message["role"] for message in said] == ["user", "assistant"] * 2 + ["user"]
    assert "cut off" in said[2]["content"] and said[4]["content"].startswith('<tool_response name="note">')


def test_an_answer_that_shows_its_call_does_not_make_it_again(registry, backend):
    shown = "Here is what went out:\n```\nnote(text='a')\n```"
    reply = ReachAgent(registry, Talker("note(text='a')", shown)).chat("Note it.")
    assert (reply, len(backend.seen)) == (shown, 1)


def test_a_made_up_result_is_no_answer(registry, backend):
    model = Talker('<tool_response name="pay">{"paid": true}</tool_response>', "pay(cents=5)", "Paid.")
    assert statuses(ReachAgent(registry, model).chat("Pay.")) == [("pay", "succeeded")]
    assert "You made up" in model.heard[1][-1]["content"]


def test_output_that_stays_unreadable_goes_to_review(registry, backend):
    model = Talker(*["[pay(cents=5), pay(cents=2+2)]"] * 4)
    reply = ReachAgent(registry, model).chat("Pay.")
    [waiting] = registry.run(registry.gateway.calls.newest(CallQuery(status="review")))
    assert (reply.stop, reply.calls[0].answer.call_id, backend.seen) == ("unreadable", waiting.call_id, [])


def test_a_native_models_prose_runs_nothing_but_its_leaked_call_does(registry, backend):
    advice, leaked = "Write this:\n```\npay(cents=5)\n```", "One moment. <tool_call>pay(cents=7)</tool_call>"
    with ModelServer(advice, leaked, "Paid.") as model:
        agent = ReachAgent(registry, model.client())
        assert (agent.chat("How do I pay?"), agent.chat("Pay.")) == (advice, "Paid.")
    assert [seen.json for seen in backend.seen] == [{"cents": 7}]


def test_cut_off_and_malformed_calls_are_not_made(registry, backend):
    with ModelServer(calls(("pay", '{"cents": 5'), PAY, cut_off=True), Say("I", cut_off=True)) as model:
        reply = ReachAgent(registry, model.client()).chat("Pay.")
    assert (reply.stop, statuses(reply), backend.seen) == ("cut_off", [("pay", "failed")] * 2, [])
    assert all(json.loads(c["function"]["arguments"]) for c in model.requests[1]["messages"][1]["tool_calls"])


def test_step_and_repeat_limits(registry, backend):
    with ModelServer(
        *[calls((*FIND, "call_0"))] * 3, *[calls(("note", {"n": n})) for n in range(4)]
    ) as model:
        agent = ReachAgent(registry, model.client(), max_steps=4, max_repeats=2)
        repeating, endless = agent.chat("Find."), agent.chat("Note.")
    assert (repeating.stop, len(repeating.calls), len(backend.at("/find"))) == ("repeating", 2, 2)
    assert (endless.stop, len(endless.calls), endless.ok) == ("max_steps", 4, False)
    ids = [message["tool_call_id"] for message in agent.history() if message["role"] == "tool"]
    assert len(set(ids)) == 6


def test_a_group_narrows_what_is_listed_and_what_runs(registry, backend):
    with ModelServer(calls(PAY), "No.") as model:
        reply = ReachAgent(registry, model.client(), group="shelf").chat("Pay.")
        with pytest.raises(CallFailed, match="Did you mean 'shelf'"):
            ReachAgent(registry, model.client(), group="shelv").chat("Pay.")
    listed = {entry["function"]["name"] for entry in model.requests[0]["tools"]}
    assert "shelf_find" in listed and "pay" not in listed
    assert (reply.calls[0].answer.error.code, backend.seen) == ("tool_not_found", [])


def test_among_many_tools_the_model_searches_first(configure, backend):
    many = [tool(f"filler{n}", description="Count sheep.") for n in range(200)]
    running = calls(("call_tool", {"name": "shelf_find", "arguments": {"title": "Emma"}}))
    with (
        ModelServer(calls(("search_tools", {"query": "look a book up"})), running, "Yes.") as model,
        LocalToolRegistry(configure(*many)) as registry,
    ):
        reply = ReachAgent(registry, model.client()).chat("Emma?")
        in_text = ReachAgent(registry, Talker("shelf_find(title='Kim')", "Yes.")).chat("Kim?")
    assert len(model.requests[0]["tools"]) < 10 and "shelf_find" in model.results()[0]
    assert statuses(reply) == [("search_tools", "succeeded"), *statuses(in_text)]
    assert (reply.calls[1].name, reply.calls[1].arguments) == ("shelf.find", {"title": "Emma"})
    assert [seen.query["title"] for seen in backend.seen] == [["Emma"], ["Kim"]]


def test_history_belongs_to_its_session_and_user_and_is_bounded(registry):
    model = Talker(*["ok"] * 30)
    agent = ReachAgent(registry, model, max_history_characters=500, max_sessions=3)
    agent.chat("secret", "a", user="ann")
    agent.chat("hello", "a", user="bob")
    agent.chat("hello", "b", user="ann")
    agent.chat("again", "a", user="ann")
    assert ["secret" in str(heard) for heard in model.heard] == [True, False, False, True]
    for n in range(20):
        agent.chat(f"message {n}")
    history = agent.history()
    assert 2 < len(history) < 20 and history[0]["role"] == "user" and history[-2]["content"] == "message 19"
    assert agent.history("a", user="bob") == [] != agent.history("a", user="ann")
    agent.reset("a", user="ann")
    assert agent.history("a", user="ann") == []


def test_after_a_reset_nothing_is_bound_from_the_earlier_conversation(configure, backend):
    ship = tool("ship", "GET", "/ship", {"to": {}}, ["to"], bind={"to": "previous_step.output.path"})
    find, ship_it = "[shelf_find('Emma')]", '<tool_call>{"name": "ship", "arguments": {}}</tool_call>'
    model = Talker(find, "Found.", ship_it, "Sent.", "Hi.", ship_it, "Where to?")
    with LocalToolRegistry(configure(ship)) as registry:
        agent = ReachAgent(registry, model, max_sessions=1)
        assert agent.chat("Find Emma.", "a").ok and agent.chat("Ship it.", "a").ok
        agent.reset("a")
        agent.chat("Hi.", "b")
        assert statuses(agent.chat("Ship it.", "a")) == [("ship", "failed")]
    assert len(backend.seen) == 2


def test_call_tool_is_the_same_call_however_it_is_written(registry, backend):
    forms = [{"name": "note"}, {"name": "note", "arguments": {}}]
    model = Talker(
        *(f"<tool_call>{json.dumps({'name': 'call_tool', 'arguments': f})}</tool_call>" for f in forms)
    )
    reply = ReachAgent(registry, model, mode="search", max_repeats=1).chat("Note it.")
    assert (reply.stop, reply.calls[0].arguments, len(backend.seen)) == ("repeating", {}, 1)


def test_the_router_uses_each_model_for_its_job(configure, backend):
    with ModelServer("Hello.", calls(("pay", {"cents": 999})), calls(PAY), "Paid.") as model:
        config = configure(model_router={role: model.settings(role) for role in ("default", "tools_only")})
        with LocalToolRegistry(config) as registry:
            agent = ReachAgent(registry)
            assert (agent.chat("Hi."), agent.chat("Pay.")) == ("Hello.", "Paid.")
    assert [request["model"] for request in model.requests] == ["default"] * 2 + ["tools_only"] * 2
    assert [seen.json for seen in backend.seen] == [{"cents": 5}]
    assert agent.usage == {"default": Usage(2, 0, 20, 6), "tools_only": Usage(2, 0, 20, 6)}


def test_a_switch_of_model_repeats_no_call(registry, backend):
    note = ("note", {"text": "a"})
    with (
        ModelServer(calls((*note, "functions.note:0")), Say("It is no", broken=True)) as first,
        ModelServer(calls(note), "Noted.") as second,
    ):
        router = ModelRouter(first.client(), fallback=second.client("anthropic", "spare"))
        events = list(ReachAgent(registry, router).stream("Note it."))
    kinds = [event.kind for event in events]
    assert "".join(event.text for event in events[kinds.index("discard") :]) == events[-1].reply == "Noted."
    assert [call.answer.replayed for call in events[-1].reply.calls] == [False, True]
    assert (len(backend.seen), len(first.seen)) == (1, 2)
    assert second.requests[0]["messages"][-1]["content"][0]["tool_use_id"] == "functions_note_0"


def test_after_a_switch_a_read_is_made_again_only_if_a_write_outdated_it(registry, backend):
    other = ("shelf_find", {"title": "Kim"})
    with ModelServer(calls(FIND, PAY, other), 500, calls(other, FIND), "Done.") as model:
        assert ReachAgent(registry, ModelRouter(model.client(), fallback=model.client())).chat("Go.").ok
    assert [seen.query["title"] for seen in backend.at("/find")] == [["Emma"], ["Kim"], ["Emma"]]


def test_a_model_that_fails_after_a_write_loses_no_record_of_it(registry):
    with ModelServer(calls(PAY), 500, "It was paid.") as model:
        agent = ReachAgent(registry, model.client())
        failed = agent.chat("Pay.")
        agent.chat("Well?")
    assert (failed.stop, failed.ok, statuses(failed)) == ("model_error", False, [("pay", "succeeded")])
    assert "m gave no answer" in failed and '"cents":5' in model.results()[0]


async def test_a_cancelled_turn_remembers_its_write_and_turns_wait_in_line(configure, backend):
    backend.script("/pay", gate := Gate())
    with ModelServer(calls(PAY), "I can't tell.") as model:
        async with Gateway.from_config(configure()) as gateway:
            agent = ReachAgent(gateway, model.client())
            first, second = (asyncio.create_task(agent.achat(text)) for text in ("Pay.", "Well?"))
            await eventually(lambda: backend.seen)
            first.cancel()
            await second
            gate.open()
    assert model.results()[0].startswith("outcome_unknown")


async def test_every_kind_of_registry_works_blocking_inside_a_loop_and_async(configure):
    config = configure()
    with serve(config) as server, LocalToolRegistry(config) as local, ModelServer() as model:
        for source in (local, Client(server.url), AsyncClient(server.url), server.url):
            model.steps.extend([calls(FIND), "Yes."] * 2)
            agent = ReachAgent(source, model.client())
            assert agent.chat("Emma?").ok
            events = [event async for event in agent.astream("Again?")]
            assert [event.kind for event in events] == ["call", "text", "reply"]
        async with Gateway.from_config(config) as gateway:
            agent = ReachAgent(gateway, model.client())
            with pytest.raises(RuntimeError, match="achat"):
                agent.chat("Emma?")
            model.steps.extend([calls(FIND), "Yes."])
            assert statuses(await asyncio.to_thread(agent.chat, "Emma?")) == [("shelf.find", "succeeded")]


def test_chat_in_a_terminal(configure, backend, tmp_path):
    configure()
    assert "names no model" in cli("chat", "Hi", cwd=tmp_path).stderr
    backend.script("/pay", drop)
    with ModelServer(calls(FIND), "It is in.\x1b[2J", "Bye.", calls(PAY), "Paid!") as model:
        configure(model=model.settings())
        talk = cli("chat", cwd=tmp_path, input="Emma?\n\nThanks.\n")
        once = cli("chat", "Pay.", "--json", cwd=tmp_path)
    assert (talk.returncode, talk.stdout, talk.stderr) == (
        0,
        "It is in.\\x1b[2J\nBye.\n",
        "[shelf.find succeeded]\n",
    )
    assert len(model.requests[2]["messages"]) == 5
    assert (once.returncode, json.loads(once.stdout)["calls"][0]["answer"]["status"]) == (1, "unknown")


def test_an_earlier_call_shown_after_others_is_asked_about_and_not_dropped(registry, backend):
    first, second = (f"Noting.\n```\nnote(n={n})\n```" for n in (1, 2))
    reply = ReachAgent(registry, Talker(first, second, first, "note(n=1)", "Done.")).chat("Go.")
    assert reply.ok and [seen.json["n"] for seen in backend.at("/note")] == [1, 2, 1]


def test_an_unreadable_call_that_the_model_gives_up_shows_on_the_reply(registry, backend):
    reply = ReachAgent(registry, Talker("pay(cents=10*5)", "Done, I paid.")).chat("Pay.")
    assert not reply.ok and [call.answer.error.code for call in reply.troubled] == ["parse_failed"]
    assert not backend.seen


class Caller:
    """A model with native calls, which fails when it has no more."""

    def __init__(self, *steps):
        self.steps = list(steps)

    def complete(self, messages):
        raise OSError("down")

    def complete_with_tools(self, messages, tools):
        if not self.steps:
            raise OSError("down")
        if isinstance(step := self.steps.pop(0), str):
            return step
        function = {"name": "note", "arguments": json.dumps(step)}
        return {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}


@pytest.mark.parametrize(("made", "status"), [([1], "succeeded"), ([1, 2], "degraded")])
def test_a_switch_knows_a_write_in_another_form_and_says_if_it_was_overtaken(registry, backend, made, status):
    failing = Caller(*({"n": n} for n in made))
    router = ModelRouter(Caller({}), failing, Caller({"n": "1"}, "Done."))
    reply = ReachAgent(registry, router).chat("Go.")
    assert [seen.json["n"] for seen in backend.at("/note")] == made
    assert (reply.calls[-1].status, reply.calls[-1].answer.replayed) == (status, True)
