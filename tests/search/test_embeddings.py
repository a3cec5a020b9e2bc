"""Search with embeddings: from a scripted endpoint, and from real models."""

import asyncio
import shutil

import psutil
import pytest

from agent_reach import ConfigError
from agent_reach.search import vectors
from agent_reach.search.embeddings import ENGLISH_MODEL

from support.backend import Gate, reply, stall
from support.gateways import config_for, embedded, tool, write_config
from support.search import CATALOGUE, first

TOPICS = [("rain", "umbrella"), ("salary", "wages"), ("lamp", "dark")]
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"  # the same weights as the default, exported by others


def embed(handler, seen):
    rows = [
        [*(any(w in text.lower() for w in topic) + 0 for topic in TOPICS), 0.1] for text in seen.json["input"]
    ]
    reply({"data": [{"index": n, "embedding": row} for n, row in enumerate(rows)][::-1]})(handler, seen)


@pytest.fixture
def endpoint(backend, monkeypatch):
    monkeypatch.setenv("EMBEDDINGS_KEY", "key-of-the-endpoint")
    backend.default = embed
    settings = {"url": f"{backend.url}/v1", "model": "m", "api_key": "env:EMBEDDINGS_KEY", "wait_ms": 20_000}
    backend.search = lambda **keys: {"embeddings": settings | keys}
    return backend


def asked(endpoint):
    """The texts since the last look, without the probe."""
    texts = [text for seen in endpoint.at("/v1/embeddings") for text in seen.json["input"] if text != "tools"]
    endpoint.seen.clear()
    return texts


async def test_only_changed_texts_are_embedded_again(tmp_path, endpoint):
    search = endpoint.search(query_prefix="q: ")
    async with embedded(tmp_path, endpoint.url, *CATALOGUE, search=search) as gateway:
        assert first(await gateway.search("umbrella")) == "weather.forecast"
        assert {seen.headers["authorization"] for seen in endpoint.seen} == {"Bearer key-of-the-endpoint"}
        assert len(asked(endpoint)) == len(CATALOGUE) + 2  # and one example, and the query
        changed = [
            CATALOGUE[0] | {"examples": ["it is dark"]},
            *CATALOGUE[4:],
            tool("roof", description="Rain."),
        ]
        write_config(tmp_path, config_for(endpoint.url, *changed, search=search))
        await gateway.reload()
        assert first(await gateway.search("umbrella")) == "roof"
        assert sorted(asked(endpoint)) == ["q: it is dark", "q: umbrella", "roof: Rain."]
    async with embedded(tmp_path, endpoint.url, *changed, search=search) as gateway:
        assert first(await gateway.search("lamp")) == "calendar.add_event"
        assert asked(endpoint) == ["q: lamp"]
    async with embedded(tmp_path, endpoint.url, *changed, search=endpoint.search(model="other")) as gateway:
        await gateway.search("lamp")
        assert len(asked(endpoint)) == len(changed) + 2


async def test_nearness_in_meaning_shows_no_tool_of_another_caller(tmp_path, endpoint):
    for caller, allowed in ((None, True), ("clerk", False)):
        sections = {"search": endpoint.search(), "callers": {"clerk": {}}}
        async with embedded(tmp_path, endpoint.url, *CATALOGUE, caller=caller, **sections) as gateway:
            assert ("payroll.salaries" in str(await gateway.search("wages", 100))) is allowed


@pytest.mark.parametrize(
    "fault",
    [
        reply({"error": "bad key-of-the-endpoint"}, 401),
        reply(b"<html>"),
        reply({"data": []}),
        reply({"data": [{"embedding": [1]}]}),
    ],
)
async def test_a_failing_endpoint_leaves_search_by_words_and_says_so(
    tmp_path, endpoint, fault, caplog, monkeypatch
):
    monkeypatch.setattr(vectors, "_REST_S", 0)
    async with embedded(tmp_path, endpoint.url, *CATALOGUE, search=endpoint.search()) as gateway:
        for _ in ("while the tools are embedded", "at a query"):
            endpoint.default = fault
            answer = await gateway.call("search_tools", {"query": "rain"})
            assert first(answer.data["tools"]) == "weather.forecast" and "words alone" in answer.warnings[0]
            assert gateway.health(gateway.caller)["modules"]["search"]["status"] == "degraded"
            endpoint.default = embed
            assert first(await gateway.search("umbrella")) == "weather.forecast"
            assert gateway.health(gateway.caller)["status"] == "ok"
    assert "words alone" in caplog.text and "key-of-the-endpoint" not in caplog.text


async def test_neither_searches_nor_calls_wait_for_a_long_indexing(tmp_path, endpoint):
    endpoint.script("/v1/embeddings", embed, gate := Gate(embed))
    endpoint.script("/weather", reply({}))
    async with embedded(tmp_path, endpoint.url, *CATALOGUE, search=endpoint.search(wait_ms=1)) as gateway:
        answer = await gateway.call("search_tools", {"query": "rain"})
        assert first(answer.data["tools"]) == "weather.forecast" and "aren't ready" in answer.warnings[0]
        assert (await gateway.call("weather.forecast")).ok
        gate.open()
        await gateway.finder.prepare()
        endpoint.default = stall
        for _ in range(3):
            assert first(await gateway.search("rain")) == "weather.forecast"
        assert gateway.health(gateway.caller)["modules"]["search"]["status"] == "degraded"


async def test_a_damaged_cache_costs_only_time(tmp_path, endpoint, caplog):
    write_config(tmp_path, "not a database " * 100, ".reach/vectors.db")
    async with embedded(tmp_path, endpoint.url, *CATALOGUE, search=endpoint.search()) as gateway:
        assert first(await gateway.search("umbrella")) == "weather.forecast"
    assert caplog.text.count("safe to delete") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "http://127.0.0.1:9"}, "Add `model`"),
        ({"url": "127.0.0.1", "model": "m"}, "not an HTTP URL"),
        ({"url": "http://127.0.0.1:9", "model": "m", "api_key": "sk-123"}, "literal secret"),
        ({"api_key": "env:KEY"}, "Add `url`"),
        ({"model": "./models/mini"}, "no folder"),
        ({"modle": "m"}, "Did you mean 'model'"),
    ],
)
def test_bad_settings_fail_the_load(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        embedded(tmp_path, "http://127.0.0.1:9", search={"embeddings": settings})


def model_processes():
    return [child for child in psutil.Process().children() if "agent_reach.search.model" in child.cmdline()]


async def by_meaning(gateway, query):
    await gateway.finder.prepare(query)
    answer = await gateway.call("search_tools", {"query": query})
    assert not answer.warnings
    return answer.data["tools"]


def downloaded(name, *files):
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(name, allow_patterns=["config.json", "tokenizer.json", *files])
    except OSError as error:
        pytest.skip(f"{name} can't be downloaded: {error}")


async def test_hub_models_find_by_meaning_in_and_across_languages(tmp_path, backend, monkeypatch):
    downloaded(ENGLISH_MODEL)
    monkeypatch.setattr(vectors, "_REST_S", 0)
    search = {"embeddings": {"wait_ms": 20_000}}
    async with embedded(tmp_path, backend.url, *CATALOGUE, search=search) as gateway:
        assert first(await by_meaning(gateway, "Should I take an umbrella?")) == "weather.forecast"
        [process] = model_processes()
        process.kill()
        assert (await gateway.call("search_tools", {"query": "umbrella"})).warnings
        assert first(await by_meaning(gateway, "How much do the staff earn?")) == "payroll.salaries"

        abandoned = [asyncio.create_task(gateway.search("How much do the staff earn?")) for _ in range(20)]
        await abandoned[0]
        for task in abandoned:
            task.cancel()
        assert first(await by_meaning(gateway, "Should I take an umbrella?")) == "weather.forecast"
        assert first(await by_meaning(gateway, "明天会下雨吗")) == "weather.forecast"
    assert not model_processes()


async def test_a_graph_built_from_weights_agrees_with_a_published_one_in_a_folder(tmp_path, backend):
    shutil.copytree(downloaded(ONNX_MODEL, "onnx/model.onnx"), tmp_path / "my model")
    scores = []
    for model in (ENGLISH_MODEL, "my model"):
        search = {"embeddings": {"model": model, "wait_ms": 20_000}}
        async with embedded(tmp_path, backend.url, *CATALOGUE, search=search) as gateway:
            scores.append({t["name"]: t["score"] for t in await by_meaning(gateway, "Is it dark outside?")})
    assert len(scores[0]) == 5 and scores[0] == pytest.approx(scores[1], abs=0.001)


async def test_a_folder_without_a_model_is_named_in_the_log(tmp_path, backend, caplog):
    (tmp_path / "empty").mkdir()
    async with embedded(
        tmp_path, backend.url, *CATALOGUE, search={"embeddings": {"model": "empty"}}
    ) as gateway:
        await gateway.finder.prepare()
        assert first(await gateway.search("rain")) == "weather.forecast"
    assert "empty can't be used: it needs tokenizer.json" in caplog.text
