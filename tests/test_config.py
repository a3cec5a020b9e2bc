"""Config files and manifests: their spellings, their faults, and the forms that people save them in."""

import json

import pytest
import yaml

from agent_reach import ConfigError, Gateway

from support.backend import reply
from support.gateways import cli, config_for, embedded, tool, write_config

CLEAN = """\
# 图书馆
backends:
  library: {type: http, url: "http://127.0.0.1:9"}
tools:
  - name: 查书
    description: 按 ISBN 查书 📚
    backend: library
    effect: read
    version: "1.10"
    input_schema:
      type: object
      properties:
        country: {enum: ["NO", "on", "007", "2030-01-31"]}
"""
SAVED_AS = {
    "bom": ("reach-config.yaml", CLEAN.encode("utf-8-sig")),
    "crlf": ("reach-config.yaml", CLEAN.replace("\n", "\r\n").encode()),
    "utf-16": ("reach-config.yaml", CLEAN.encode("utf-16")),
    "yml": ("reach-config.yml", f"---\n{CLEAN}callers:\n...\n".encode()),
    "unquoted": ("reach-config.yaml", CLEAN.replace('"', "").encode()),
    "json in yaml": ("reach-config.yaml", json.dumps(yaml.safe_load(CLEAN), indent="\t").encode()),
    "json with bom": ("reach-config.json", json.dumps(yaml.safe_load(CLEAN)).encode("utf-8-sig")),
    "json with comments": (
        "reach-config.json",
        b"// 1\n" + json.dumps(yaml.safe_load(CLEAN), indent=1).replace(",\n", ", /* 2 */ // 3\n").encode(),
    ),
    "anchors": ("reach-config.yaml", CLEAN.replace("effect: read", "<<: &base {effect: read}").encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
async def test_a_file_as_people_save_it_loads_like_a_clean_one(tmp_path, monkeypatch, form):
    expected = await Gateway.from_config(write_config(tmp_path / "clean", CLEAN)).tools()
    assert expected[-1]["description"] == "按 ISBN 查书 📚"
    (tmp_path / SAVED_AS[form][0]).write_bytes(SAVED_AS[form][1])
    monkeypatch.chdir(tmp_path)
    assert await Gateway.from_config().tools() == expected


def faults(tmp_path, config):
    with pytest.raises(ConfigError) as raised:
        Gateway.from_config(write_config(tmp_path, config))
    return raised.value.faults


FAULTY = """\
servr: {port: 1}
callers:
  bot: {key: hunter2-literal}
backends:
  api:
    type: http
    url: localhost:9000
    credential: {type: bearer, secret: hunter2-literal}
  other: {type: htp}
tools:
  - name: a.b
    backend: apii
  - name: a.c
    backend: api
    timeout: 5
    effect: reed
    input_schema:
      type: object
      properties:
        id: {type: strng}
    output_profile:
      success_indicator: "code = 0"
      data_path: data
  - name: a_c
    backend: api
    aliases: [has space]
    input_schema: {properties: {isbn: {}}}
    request:
      path: /books/{isbm}
      metod: GET
  - description: nameless
"""


def test_check_reports_every_fault_with_its_line_and_fix(tmp_path):
    write_config(tmp_path, FAULTY)
    write_config(tmp_path, "name: x\nbackend: api\nname: y\n", "tools/twice.yaml")
    done = cli("check", "--json", cwd=tmp_path)
    found = {(f["file"], f["line"]): f["message"] for f in json.loads(done.stdout)["faults"]}
    expected = {
        1: "Did you mean 'server'?",
        3: "env:NAME",
        7: "http://",
        8: "literal secret",
        9: "Did you mean 'http'?",
        12: "Did you mean 'api'?",
        15: "Did you mean 'timeout_ms'?",
        16: '"read"',
        20: "not a valid JSON Schema",
        22: "not a CEL condition",
        23: "not a JSONPath",
        24: "already calls the tool 'a.c' (reach-config.yaml:13)",
        26: "without spaces",
        29: "Did you mean 'isbn'?",
        30: "Did you mean 'method'?",
        31: "name is missing",
    }
    assert "stands twice" in found.pop(("tools/twice.yaml", 3))
    for line, text in expected.items():
        assert text in found.pop(("reach-config.yaml", line))
    assert (done.returncode, found) == (1, {})
    assert "hunter2" not in done.stdout + done.stderr


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("server:\n\tport: 1\n", 2, "Indent with spaces"),
        ("server: {port: 1}\n---\ntools: []\n", 3, "one document"),
        ("- a\n", 1, "must be an object"),
        ("server:\n  port: eighty\n", 2, "server.port must be an integer"),
        ("tools_dir: nowhere\n", 1, "no folder"),
        ("callers:\n  bot:\n    tools:\n", 3, "must be an array"),
        ('{\n"server": {"port": 1,\n"port": 2}}', 3, "stands twice"),
        ("x: " + "[" * 300 + "]" * 300, 1, "levels deep"),
        (ALIAS_BOMB, 18, "Aliases expand"),
        ("x: !!python/object/apply:os.getcwd []\n", 1, "Unknown key"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_message(tmp_path, text, line, said):
    [fault] = faults(tmp_path, text)
    assert (fault.line, said in fault.message) == (line, True), fault


def test_text_in_another_encoding_asks_for_utf8(tmp_path):
    (tmp_path / "c.yaml").write_bytes(CLEAN.encode("gbk", "ignore"))
    with pytest.raises(ConfigError, match="UTF-8"):
        Gateway.from_config(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("tools", "api", "said"),
    [
        ([tool("a"), tool("a")], {}, "already calls"),
        ([tool("a"), tool("b", aliases=["a"])], {}, "already calls"),
        ([tool("retrieve_result_data")], {}, "built-in"),
        ([tool(path="/{isbm}", properties={"isbn": {}})], {}, "Did you mean 'isbn'?"),
        ([tool(properties={"a": {}}, transform={"request": {"rename": {"b": "c"}}})], {}, "no argument 'b'"),
        ([tool(input_schema={"$ref": "file:///etc/hostname"})], {}, "not a valid JSON Schema"),
        ([tool(input_schema={"type": "array"})], {}, "Arguments are an object"),
        ([], {"headers": {"Authorization": "Bearer x"}}, "holds a secret"),
        ([], {"url": "http://user:pass@127.0.0.1:9"}, "must not hold a password"),
    ],
)
def test_what_cannot_work_fails_the_load(tmp_path, tools, api, said):
    [fault] = faults(tmp_path, config_for("http://127.0.0.1:9", *tools, api=api))
    assert said in fault.message


async def test_long_and_chinese_names_get_distinct_wire_names(tmp_path):
    names = ["x" * 79 + "a", "x" * 79 + "b", "查书", "还书", "9lives"]
    gateway = Gateway.from_config(write_config(tmp_path, config_for("http://127.0.0.1:9", *map(tool, names))))
    wire = [gateway.registry.find(name).wire_name for name in names]
    assert len(set(wire)) == 5
    assert all(len(name) <= 64 and name.isascii() and name.isidentifier() for name in wire)
    assert [gateway.registry.find(name).name for name in wire] == names


MANIFESTS = r"""
- capability: shelf.count
  version: 1.0.0
  idempotent: true
  input_schema: {type: object, required: [isbns], properties: {isbns: {type: array, maxItems: 2}}}
  auth: {type: service_token, scope: "shelf:read"}
- tool_name: track_loan
  auth: {type: api_key, credential_ref: "env:LOANS_KEY"}
  parameters: {type: object, required: [loan], properties: {loan: {type: string, pattern: '^L\d{6}$'}}}
  execution: {endpoint: "URL/loans", method: POST, timeout_ms: 5000,
              retry_policy: {max_retries: 2, backoff_ms: 800}}
  output_profile: {success_indicator: "code == 0", data_path: $.data.steps}
---
tool_name: weather
effect: read
parameters: {city: {type: string, required: true}, type: {type: string}}
execution: {endpoint: "URL/weather/{city}?units=c", method: GET}
"""
SERVICES = """
backends:
  shelf.count: {type: http, url: URL/count}
callers:
  guest: {}
services:
  - name: rooms.book
    aliases: [reserve_room]
    endpoint: URL/api/bookings
    method: POST
    retry_policy: 2
    capabilities: [room, 预订]
    auth: {type: bearer_token, token_env: ROOMS_TOKEN}
"""


@pytest.fixture
def spelled(tmp_path, backend, monkeypatch):
    monkeypatch.setenv("LOANS_KEY", "loans-key")
    monkeypatch.setenv("ROOMS_TOKEN", "rooms-token")
    write_config(tmp_path, MANIFESTS.replace("URL", backend.url), "tools/team/shelf.YML")
    write_config(tmp_path, "not: [a tool", "tools/.#shelf.yaml")
    return write_config(tmp_path, SERVICES.replace("URL", backend.url))


async def test_the_other_spellings_work_like_canonical_tools(spelled, backend):
    backend.script("/loans", reply({"code": 0, "data": {"steps": ["out"]}}))
    async with Gateway.from_config(spelled) as gateway:
        assert (await gateway.call("shelf.count", {"isbns": ["1"]})).data["path"] == "/count"
        assert (await gateway.call("track_loan", {"loan": "L000001"})).data == ["out"]
        assert (await gateway.call("weather", {"city": "Bath", "type": "x"})).ok
        assert (await gateway.call("reserve_room", {"any": "thing"})).data["body"] == {"any": "thing"}
        assert (await gateway.call("weather", {})).error.code == "invalid_arguments"
        listed = {tool["name"]: tool for tool in await gateway.tools()}
    _, loan, weather, room = backend.seen
    assert (loan.headers["x-api-key"], room.headers["authorization"]) == ("loans-key", "Bearer rooms-token")
    assert weather.target == "/weather/Bath?units=c&type=x"
    assert (listed["shelf.count"]["effect"], listed["rooms.book"]["tags"]) == ("idempotent", ["room", "预订"])
    async with Gateway.from_config(spelled, caller="guest") as gateway:
        assert (await gateway.call("shelf.count", {"isbns": []})).error.code == "forbidden"


def test_check_names_assumed_effects_and_idle_retries(spelled):
    report = json.loads(cli("check", "--json", "--config", spelled).stdout)
    assert report["ok"] and report["assumed_effects"] == {"rooms.book": "write", "track_loan": "write"}
    assert sum("only when the request was never sent" in w["message"] for w in report["warnings"]) == 2


def test_a_fault_in_another_spelling_points_at_its_own_line(tmp_path):
    manifest = "tool_name: a\nparameters:\n  type: object\n  required: 5\nexecution:\n  endpoint: ftp://x/y\n"
    write_config(tmp_path, manifest, "tools/a.yaml")
    assert [fault.line for fault in faults(tmp_path, "")] == [4, 6]


async def test_half_an_emoji_in_a_description_can_be_listed(tmp_path):
    config = json.dumps(config_for("http://127.0.0.1:9", tool(description="cut \ud83d")))
    async with Gateway.from_config(write_config(tmp_path, config, "reach-config.json")) as gateway:
        assert "cut \ufffd" in [listed["description"] for listed in await gateway.tools()]


@pytest.mark.parametrize("path", ["$.a[?@.b > 1e999]", f"$.a[{'9' * 5000}]"], ids=["infinite", "long"])
def test_a_number_too_large_for_a_path_is_a_fault_of_the_config(tmp_path, path):
    with pytest.raises(ConfigError, match="is not a JSONPath"):
        embedded(tmp_path, "http://127.0.0.1:9", tool(output_profile={"data_path": path}))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("```yaml\nserver: {}\n```\n", "Markdown's fence"),
        ('policies: [{name: a, match: {}, target: b, weight: "0.5"}]', "Remove the quotes"),
        ("backends: {caf\xe9: {type: http}}\ntools: [{name: t, backend: cafe\u0301}]", "other characters"),
        ("backends: {a: {type: http}}\ntools: [{name: t, backend: \uff41}]", "other characters"),
    ],
)
def test_what_pasting_and_typing_leave_behind_is_named(tmp_path, text, said):
    with pytest.raises(ConfigError, match=said):
        Gateway.from_config(write_config(tmp_path, text))
