"""Marked fields and a server's secrets stay out of its results, and nothing else is damaged."""

import json

import pytest

from .scripted_server import IMAGE, definition, structured
from .servers import Raw, child
from support.gateways import serve, write_config

MARKER = "zq7marker"
SCHEMA = {"type": "object", "properties": {"postgres": {}, "postgres_schema": {}}, "required": ["postgres"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("secrets")


@pytest.fixture(scope="module")
def server(folder):
    up = child(
        folder,
        {"tools": [definition("give"), definition("look", inputSchema=SCHEMA)]},
        env={"WORD": "env:WORD", "NUMBER": "env:NUMBER"},
        overrides={"*": {"sensitive": ["ssn"]}, "give": {"sensitive": ["card"]}},
    )
    config = write_config(folder, {"backends": {"up": up}})
    with serve(config, env={"WORD": "postgres", "NUMBER": "100000"}) as running:
        yield running


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    "result",
    [
        structured({"ssn": MARKER, "kept": "visible"}),
        {
            "content": [text(f"It is {MARKER}."), IMAGE],
            "structuredContent": {"ssn": MARKER, "kept": "visible"},
        },
        {
            "content": [
                text(json.dumps({"card": {"n": [MARKER, "}"], "m": MARKER}, "kept": "visible"})),
                IMAGE,
            ]
        },
        {"content": [text(f"ssn={MARKER}&kept=visible")]},
        {"content": [text('{"kept": "visible", "card": ["' + MARKER)]},
        {"content": [text("visible")], "_meta": {"ssn": MARKER}},
    ],
    ids=range(6),
)
def test_mcp_clients_get_marked_fields_masked(server, result):
    got = Raw(server).call("up_give", result)
    assert MARKER not in json.dumps(got)
    assert "visible" in got["content"][0]["text"]
    assert (IMAGE in got["content"]) == (IMAGE in result["content"])
    assert "were replaced" in got["_meta"]["warnings"][0]


def test_an_echo_of_a_marked_argument_is_not_stored(server, folder):
    value = f"{MARKER}-echoed"
    got = Raw(server).call("up_give", {"content": [], "structuredContent": {"ssn": value}})
    assert got["structuredContent"] == {"ssn": "[redacted]"}
    assert not any(value.encode() in file.read_bytes() for file in (folder / ".reach").glob("ledger.db*"))


def test_a_plain_secret_is_removed_only_where_it_stands_alone(server):
    ordinary = {"cents": 2100000, "note": "2100000 in postgres_schema", "postgres": 1}
    answer = server.invoke("up.give", structured(ordinary))
    assert (answer["data"], answer["warnings"]) == (ordinary, [])
    answer = server.invoke("up.give", structured({"pin": 100000, "url": "db://u:postgres@host"}))
    assert answer["data"] == {"pin": "[redacted]", "url": "db://u:[redacted]@host"}
    assert "A secret" in answer["warnings"][0]
    listed = next(tool for tool in Raw(server).ask("tools/list")["tools"] if tool["name"] == "up_look")
    assert listed["inputSchema"]["required"] == ["postgres"]
    assert listed["inputSchema"]["properties"].keys() >= SCHEMA["properties"].keys()
