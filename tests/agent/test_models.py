"""The model clients, through the real SDKs, and their config."""

import json
import subprocess
import sys

import pytest

from agent_reach import ConfigError, Gateway
from agent_reach.config.load import load
from agent_reach.models import ModelError, ModelRouter, Usage, configured_model

from support.gateways import serve, write_config
from support.models import ModelServer, Say, calls

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]

each_provider = pytest.mark.parametrize("format", ["openai", "anthropic"])


@each_provider
def test_a_client_gives_text_and_openai_style_calls(format):
    with ModelServer("Hi.", calls(("f", {"a": 1}, "id1"))) as server:
        client = server.client(format, options={"temperature": 0})
        assert client.complete(HELLO) == "Hi."
        [call] = client.complete_with_tools(HELLO, TOOLS)["tool_calls"]
    assert (call["id"], call["function"]["name"]) == ("id1", "f")
    assert json.loads(call["function"]["arguments"]) == {"a": 1}
    assert "tools" not in server.requests[0]
    assert server.requests[1]["temperature"] == 0


@each_provider
def test_a_stream_gives_the_same_answer(format):
    say, pieces = calls(("f", {"city": "Oslo"}, "a"), ("f", {}, "b"), text="Let me see."), []
    with ModelServer(say, say) as server:
        client = server.client(format)
        whole, streamed = client.answer(HELLO, TOOLS), client.answer(HELLO, TOOLS, pieces.append)
    assert streamed.as_message() == whole.as_message()
    assert streamed.usage == whole.usage == Usage(1, 0, 10, 3)
    assert len(pieces) > 1 and "".join(pieces) == "Let me see."


@each_provider
def test_a_broken_stream_is_an_error_and_a_token_limit_marks_the_call(format):
    with ModelServer(calls(("f", {"n": 100}), broken=True), calls(("f", {"n": 1}), cut_off=True)) as server:
        with pytest.raises(ModelError, match="ended before the answer"):
            server.client(format).answer(HELLO, TOOLS, print)
        assert server.client(format).answer(HELLO, TOOLS).calls[0].cut_off


@each_provider
def test_a_providers_key_goes_to_no_other_url(format, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "the-real-key")
    with ModelServer("Hi.") as server:
        server.client(format).complete(HELLO)
    assert "the-real-key" not in str(server.seen[0].headers)


def test_content_in_parts_is_text_without_the_thinking():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    say, pieces = Say(extra={"content": [thinking, {"type": "text", "text": "Hi."}]}), []
    with ModelServer(say, say) as server:
        assert (
            server.client().complete(HELLO) == server.client().answer(HELLO, [], pieces.append).text == "Hi."
        )
    assert pieces == ["Hi."]


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "model_length", "error", "abort"])
def test_other_servers_reasons_to_stop_mark_the_call(reason):
    with ModelServer(calls(("f", {"n": 1}), reason=reason)) as server:
        assert server.client().answer(HELLO, TOOLS).calls[0].cut_off


def test_reasoning_goes_back_to_its_author_alone():
    with ModelServer(Say(calls=[("f", {})], extra={"reasoning_content": "Hm."}), "", "") as server:
        author = server.client()
        history = [*HELLO, author.complete_with_tools(HELLO, TOOLS)]
        author.complete_with_tools(history, TOOLS)
        server.client().complete_with_tools(history, TOOLS)
    assert [r["messages"][-1].get("reasoning_content") for r in server.requests[1:]] == ["Hm.", None]


def test_a_router_picks_by_need_falls_back_and_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "a-model-key")
    with ModelServer("Hi.", calls(("f", {})), 500, "Spare.", 401, 401) as server:
        roles = {
            r: server.settings(r, api_key_env="MODEL_KEY") for r in ("default", "tools_only", "fallback")
        }
        router = configured_model(load(write_config(tmp_path, {"model_router": roles})))
        assert router.complete(HELLO) == "Hi."
        assert router.complete_with_tools(HELLO, TOOLS)["tool_calls"]
        assert router.complete(HELLO) == "Spare."
        with pytest.raises(ModelError, match=r"default gave no answer.*\[redacted\].* Then fallback"):
            router.complete(HELLO)
    assert server.seen[0].headers["authorization"] == "Bearer a-model-key"
    assert router.usage == {
        "default": Usage(3, 2, 10, 3),
        "tools_only": Usage(1, 0, 10, 3),
        "fallback": Usage(2, 1, 10, 3),
    }


def test_an_object_that_is_no_model_is_refused():
    with pytest.raises(TypeError, match="not a model client"):
        ModelRouter("some-model")


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        ("model: {provider: openai}", "Name the model"),
        ("model: {provider: openai_compatible, default_model: m}", "base_url must be"),
        ("model: {provider: openai, model: m, api_key_env: sk-abc}", "never the key"),
        ("model: {provider: opnai, model: m}", '"openai"'),
        ("model: {provider: openai, modle: m}", "Did you mean 'model'"),
        ("model_router: {fallback: {provider: openai, model: m}}", "default is missing"),
        ("reach: {intent_parser: {max_retries: -1}}", "at least 0"),
        (
            "model: {provider: openai, model: m}\nmodel_router: {default: {provider: openai, model: m}}",
            "replaces `model`",
        ),
    ],
)
def test_a_fault_in_the_config_names_its_fix(tmp_path, config, fault):
    with pytest.raises(ConfigError) as raised:
        Gateway.from_config(write_config(tmp_path, config))
    assert fault in str(raised.value)


def test_the_gateway_starts_without_a_key_and_imports_no_sdk(tmp_path, backend):
    model = {"provider": "deepseek", "default_model": "some-model", "base_url": backend.url}
    path = write_config(tmp_path, {"model": model})
    with serve(path, env={"DEEPSEEK_API_KEY": ""}) as server:
        assert server.request("GET", "/readyz")[0] == 200
        assert "Set the environment variable DEEPSEEK_API_KEY" in server.stderr()
    code = (
        "import sys, agent_reach.server.app, agent_reach.cli.advice as a;"
        "a.advise(a.Gateway.from_config(sys.argv[1])); print({'openai', 'anthropic'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code, path], capture_output=True).stdout == b"set()\n"
