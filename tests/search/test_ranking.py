"""What the default search finds, and through which interfaces."""

import json
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach import AsyncClient, CallFailed, Client, LocalToolRegistry

from support.gateways import cli, config_for, embedded, serve, tool, write_config
from support.search import CATALOGUE, first, names

URL = "http://127.0.0.1:9"  # never dialled
CLERK = {"clerk": {"key": "env:CLERK_KEY", "scopes": ["calendar"]}}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranking")
    write_config(folder, config_for(URL))
    with LocalToolRegistry(write_config(folder, CATALOGUE, "tools/all.yaml").parent) as opened:
        yield opened


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Will it be raining tomorrow?", "weather.forecast"),
        ("list the pull requests", "forge.listPullRequests"),
        ("github", "forge.listPullRequests"),
        ("ＧＩＴＨＵＢ", "forge.listPullRequests"),
        ("reviews", "forge.listPullRequests"),
        ("scheduling", "calendar.add_event"),
        ("a slot on Friday", "calendar.add_event"),
        ("turn the lights off", "lights.turn_off"),
        ("turn the lights on", "lights.turn_on"),
        ("postcode", "shop.quote"),
        ("parcels", "shop.quote"),
        ("overnight", "shop.quote"),
        ("我的包裹到哪里了？", "快递.跟踪"),
        ("书", "图书.查询"),
        ("帮我安排一个meeting", "calendar.add_event"),
        ("staff discount coupon", None),  # a withheld argument
        ("xylophone", None),
        ("the of and", None),
        ("", None),
    ],
)
def test_each_part_of_a_tool_is_searched(registry, query, expected):
    assert first(registry.search(query)) == expected


def test_a_name_comes_first_in_every_spelling(registry):
    for name in ("calendar.add_event", "calendar_add_event", " schedule ", "安排会议"):
        best, *rest = registry.search(name)
        assert (best["name"], best["exact"]) == ("calendar.add_event", True)
        assert all(not other["exact"] and other["score"] <= best["score"] for other in rest)
        assert best["name"] not in names(rest)
    assert not registry.search("Schedule")[0]["exact"]


@given(st.text())
def test_any_text_is_a_query(registry, query):
    scores = [entry["score"] for entry in registry.search(query, 3)]
    assert len(scores) <= 3 and scores == sorted(scores, reverse=True)


def test_only_the_start_of_a_long_query_is_read(registry):
    assert names(registry.search("rain " + "z" * 1_000_000 + " salary")) == ["weather.forecast"]


def many(count, seed):
    """Enough tools share the first few words for those to be scored as columns."""
    chance, words = random.Random(seed), [f"w{a}{b}x" for a in "bcdfg" for b in "klmnp"]
    texts = (" ".join(chance.choices(words, range(50, 0, -2), k=12)) for _ in range(count))
    return [tool(f"t{seed}_{n}", description=text) for n, text in enumerate(texts)], words


async def test_results_depend_only_on_the_callers_present_tools(tmp_path):
    (own, words), (hidden, _), (gone, _) = many(150, 1), many(400, 2), many(60, 3)
    queries = [" ".join(words[n : n + 4]) for n in range(0, 24, 3)] + ["t2_7", "t3_7"]
    async with embedded(tmp_path / "alone", URL, *own) as gateway:
        expected = [await gateway.search(query, 20) for query in queries]
    callers = {"some": {"tools": ["t1_*", "t3_*"]}}
    earlier = [*gone, *hidden, *(entry | {"description": "other"} for entry in own[:50]), *own[50:120]]
    async with embedded(tmp_path, URL, *earlier, caller="some", callers=callers) as gateway:
        assert first(await gateway.search("t3_7")) == "t3_7"
        write_config(tmp_path, config_for(URL, *hidden, *own, callers=callers))
        await gateway.reload()
        assert [await gateway.search(query, 20) for query in queries] == expected


async def test_every_interface_gives_the_same_results(tmp_path):
    config = write_config(tmp_path, config_for(URL, *CATALOGUE, callers=CLERK))
    query, env = "calendar salary rain", {"CLERK_KEY": "key-of-clerk", "AGENT_REACH_API_KEY": "key-of-clerk"}
    async with embedded(tmp_path, URL, *CATALOGUE, caller="clerk", callers=CLERK) as gateway:
        expected = await gateway.search(query)
    assert names(expected) == ["calendar.add_event", "weather.forecast"]
    assert expected[0]["effect"] == "write" and "title" in expected[0]["input_schema"]["properties"]
    printed = cli("search", *query.split(), "--caller", "clerk", "--config", config).stdout
    assert [line.split()[1] for line in printed.splitlines()] == ["TOOL", *names(expected)]

    with serve(config, env=env) as server, Client(server.url, "key-of-clerk") as client:

        def post(body, key="key-of-clerk"):
            return server.request("POST", "/v1/search", body, key)

        assert post({"query": query}) == (200, {"tools": expected})
        assert client.search(query, 1) == expected[:1]
        async with AsyncClient(server.url, "key-of-clerk") as other:
            assert await other.search(query) == expected
        printed = cli("search", query, "--json", "--url", server.url, env=env).stdout
        assert json.loads(printed) == {"tools": expected}

        assert post({"query": query}, key=None)[0] == 401
        for body, named in [
            ({}, "query"),
            ({"query": "a", "limt": 1}, "limt"),
            ({"query": "a", "limit": 0}, "limit"),
        ]:
            status, answer = post(body)
            assert status in (400, 422) and named in answer["error"]["message"]
    with pytest.raises(CallFailed, match="gateway_unavailable"):
        client.search(query)


def test_nothing_is_loaded_before_the_first_query(tmp_path):
    write_config(tmp_path, config_for(URL, *CATALOGUE, search={"embeddings": True}))
    program = """import asyncio, sys, agent_reach.server.app
async def main():
    async with agent_reach.Gateway.from_config() as gateway:
        await gateway.tools("openai", mode="search")
asyncio.run(main())
print(sorted({"Stemmer", "numpy", "onnxruntime", "agent_reach.search.catalog"} & sys.modules.keys()))"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
