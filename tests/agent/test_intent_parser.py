"""Parsing through a gateway: the early check, asking the model again, and the review queue."""

from email import message_from_bytes

import pytest
from aiosmtpd.controller import Controller

from agent_reach import AsyncClient, Client, Gateway, IntentParser
from agent_reach.calls import CallQuery, Decision, Resolution

from support.backend import eventually, free_port
from support.gateways import cli, serve, tool
from support.models import ModelServer, Say
from support.network import leaks

BROKEN = '<tool_call>{"name": "pay", "arguments": {"cents": 5 00}}</tool_call>'
PAID = [{"name": "pay", "arguments": {"cents": 500}}]


async def test_over_rest_it_gives_calls_or_actions_and_runs_nothing(configure, backend):
    callers = {"bot": {"key": "env:BOT", "rate_limit": {"per_second": 0.001, "burst": 9}}}
    config = configure(tool("secret", scopes=["admin"]), callers=callers)
    with serve(config, env={"BOT": "bot-key"}) as server, Client(server.url, "bot-key") as client:
        assert client.parse("Sure: [shelf_find('Emma'), pay(500)]").data["calls"] == [
            {"name": "shelf.find", "arguments": {"title": "Emma"}},
            *PAID,
        ]
        async with AsyncClient(server.url, "bot-key") as other:
            [action] = (await other.parse("pay(cents=500)", actions=True)).data["calls"]
        assert client.parse("Nothing to do.").data == {"calls": []}
        assert "holds no call" in client.parse("Nothing to do.", required=True).error.message
        assert "No tool is named 'secret'" in client.parse("[secret(a=1)]").error.message
        own = [{"name": "f", "input_schema": {"properties": {"n": {"type": "integer"}}}}]
        assert client.parse("f('3')", tools=own).data["calls"] == [{"name": "f", "arguments": {"n": 3}}]
        assert "n must be an integer" in client.parse("f('x')", tools=own).error.message
        malformed = [{"name": "f", "input_schema": {"allOf": 1}}]
        assert client.parse("f(1)", tools=malformed).error.code == "invalid_request"
        status, body = server.request("POST", "/v1/parse", {"text": BROKEN}, "bot-key")
        assert (status, body["status"], body["error"]["code"]) == (422, "failed", "parse_failed")
        assert client.parse("").error.code == "rate_limited"
        assert server.request("POST", "/v1/parse", {"txet": ""}, "bot-key")[0] == 400
        assert server.request("POST", "/v1/parse", {"text": ""})[0] == 401
    assert (action, backend.seen) == ({"action_type": "pay", "params": {"cents": 500}}, [])


async def test_the_model_is_asked_again_with_its_output_and_the_error(configure):
    with ModelServer('pay(cents="many")', Say("pay(cents=5)", cut_off=True), "pay(cents=500)") as model:
        async with Gateway.from_config(configure(model=model.settings())) as gateway:
            parser = IntentParser(gateway)
            answer = await parser.parse(BROKEN, messages=[{"role": "user", "content": "Pay five dollars."}])
            assert (await parser.parse("Nothing to do.")).data == {"calls": []}
    assert (answer.data["calls"], answer.retries, len(model.seen)) == (PAID, 3, 3)
    system, *said = (message["content"] for message in model.requests[1]["messages"])
    assert '"cents"' in system and said[:2] == ["Pay five dollars.", BROKEN]
    assert "a comma or } is expected" in said[2] and "cents must be an integer" in said[4]


async def test_after_three_tries_a_person_is_told_once_and_can_settle_it(configure, backend):
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append((envelope.rcpt_tos, message_from_bytes(envelope.content).get_payload(decode=True)))
            return "250 OK"

    mail = Controller(mailbox := Mailbox(), "127.0.0.1", free_port(), ready_timeout=60)
    mail.start()
    notify = {"email": {"to": "desk@example.com", "smtp_host": "127.0.0.1", "smtp_port": mail.port}}
    reach = {"intent_parser": {"fallback_contact": "ops@example.com"}}
    try:
        with ModelServer(*[BROKEN] * 6) as model:
            config = configure(model=model.settings(), notify=notify, reach=reach)
            async with Gateway.from_config(config) as gateway:
                first, second = [await IntentParser(gateway).parse(BROKEN) for _ in range(2)]
                [waiting] = await gateway.calls.newest(CallQuery(status="review"))
                await eventually(lambda: mailbox)
                assert not (await gateway.calls.approve(first.call_id, Decision())).ok
                await gateway.calls.resolve(
                    first.call_id, Resolution(outcome="applied", data={"calls": PAID})
                )
                settled = await gateway.get_call(first.call_id)
    finally:
        mail.stop()
    assert (first.status, first.error.code, first.retries, len(model.seen)) == (
        "pending",
        "parse_failed",
        3,
        6,
    )
    assert first.call_id == second.call_id == waiting.call_id and waiting.arguments == {"text": BROKEN}
    [(recipients, body)] = mailbox
    assert recipients == ["ops@example.com"] and first.call_id.encode() in body and b"cents" not in body
    assert (settled.data, backend.seen) == ({"calls": PAID}, [])


async def test_an_unreadable_text_that_may_hold_a_sensitive_value_is_kept_encrypted(configure, tmp_path):
    charge = tool("charge", "POST", "/charge", {"card": {"type": "string"}}, sensitive=["card"])
    text = "[charge(card='marker-4111' 5)]"
    async with Gateway.from_config(configure(charge)) as gateway:
        failed = await IntentParser(gateway).parse(text, on_failure="fail")
        held = await IntentParser(gateway).parse(text, on_failure="review")
        [waiting] = await gateway.calls.newest(CallQuery(status="review"))
        revealed = await gateway.calls.reveal(held.call_id, Decision())
        records = (await gateway.records.search(code="parse_failed")).records
        assert (await gateway.records.stats()).total.codes == {"parse_failed": 2}
    assert "marker-4111" in failed.error.message and len(records) == 2 and "marker" not in repr(records)
    assert (waiting.arguments, revealed.arguments) == ({"text": "[redacted]"}, {"text": text})
    assert not leaks(tmp_path, "marker-4111")


async def test_without_a_key_or_a_mail_server_it_says_so_and_still_queues(configure, backend, tmp_path):
    model = {"provider": "openai", "model": "m", "base_url": backend.url, "api_key_env": "NO_SUCH_KEY"}
    config = configure(model=model, reach={"intent_parser": {"fallback_contact": "ops@example.com"}})
    checked = cli("check", cwd=tmp_path)
    assert checked.returncode == 0 and "notify.email" in checked.stdout + checked.stderr
    async with Gateway.from_config(config) as gateway:
        answer = await IntentParser(gateway).parse(BROKEN)
    assert (answer.status, backend.seen) == ("pending", [])
    assert "NO_SUCH_KEY" in answer.warnings[0] and "got no mail" in answer.warnings[1]


@pytest.mark.parametrize("enabled", [True, False])
async def test_the_early_check_can_be_turned_off_but_not_the_call_paths(configure, enabled):
    config = configure(reach={"intent_parser": {"enable_schema_validation": enabled}})
    async with Gateway.from_config(config) as gateway:
        assert (await IntentParser(gateway).parse("pay(cents='many')")).ok is not enabled
        assert (await IntentParser(gateway).parse("pay(cents='500')")).ok
        assert (await gateway.call("pay", {"cents": "many"})).error.code == "invalid_arguments"
