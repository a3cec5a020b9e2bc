"""The JSON Schema for editors: it describes every key, and takes what the loader takes."""

import json
import subprocess
import sys
from importlib import import_module

import jsonschema
import pytest

from agent_reach import Gateway, adapters
from agent_reach.config import document
from agent_reach.config.settings import Settings
from agent_reach.reference.backends import TYPES
from agent_reach.reference.keys import keys_of
from agent_reach.reference.schema import all_shapes

from support.docs import PAGES, configs
from support.gateways import ROOT, cli, write_config

SPELLINGS = r"""
- capability: shelf.count
  version: 1.0.0
  description: Copies on the shelf.
  owner: stacks
  timeout_ms: 1500
  idempotent: true
  input_schema: {type: object, required: [isbns], properties: {isbns: {type: array, maxItems: 50}}}
  auth: {type: service_token, scope: "shelf:read"}
- tool_name: track_loan
  auth: {type: api_key, credential_ref: "vault:/prod/loans_key"}
  parameters: {loan: {type: string, pattern: '^L\d{6}$', source: previous_step.output.id}}
  execution: {endpoint: "http://127.0.0.1:9000/loans", method: POST, timeout_ms: 5000,
              retry_policy: {max_retries: 2, backoff_ms: 800}}
  output_profile: {success_indicator: "code == 0", data_path: $.data.steps}
  canary: true
- {service_name: rooms.list, endpoint: "http://127.0.0.1:9200/rooms", method: GET}
---
services:
  - name: rooms.book
    aliases: [reserve_room]
    endpoint: http://127.0.0.1:9200/api/bookings
    retry_policy: 2
    capabilities: [room, 预订]
    health_check: /healthz
    auth: {type: bearer_token, token_env: ROOMS_TOKEN}
---
{$schema: ./manifest.schema.json, name: rooms.count, backend: rooms.book, request: {path: /count}}
"""


def validator(*options):
    schema = json.loads(cli("schema", *options).stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.fixture(scope="module")
def config():
    return validator()


@pytest.fixture(scope="module")
def manifest():
    return validator("--manifest")


def test_every_key_is_described():
    missing = {
        f"{shape.__module__}: {shape.__name__}.{key.name}"
        for shape in all_shapes(TYPES)
        for key in keys_of(shape)
        if not key.description
    }
    assert not missing, (
        'Put a """description""" on the line below each of these fields, then run '
        "`python scripts/config_reference.py > docs/config-reference.md`:\n" + "\n".join(sorted(missing))
    )


def test_no_section_is_left_open():
    names = [key.name for key in keys_of(Settings) if "Any]" in str(key.type)]
    assert not names, f"Name the shape of the entries of {names} in reference/keys.py."


def test_every_type_of_backend_is_described():
    built_in = {}
    for name, place in adapters._TYPES.items():
        module, _, attribute = place.partition(":")
        built_in[name] = getattr(import_module(module, adapters.__name__), attribute).settings_type
    described = {name: backend.settings for name, backend in TYPES.items()}
    assert described == built_in, "List each type of backend in reference/backends.py."


def test_the_schema_needs_no_extra_and_a_gateway_does_not_need_it():
    program = """
import sys, agent_reach.cli, agent_reach.gateway, agent_reach.server.app
assert "agent_reach.reference" not in sys.modules
sys.modules.update(dict.fromkeys("a2a grpc google zeep lxml psycopg pymysql redis nats pydantic".split()))
agent_reach.cli.main(["schema"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "descriptor_set" in done.stdout, done.stderr


def test_it_takes_every_example(config):
    # The type in adapters.md is another package's.
    examples = [each for page in PAGES if page.name != "adapters.md" for each in configs(page)]
    assert len(examples) > 50
    for file in [ROOT / "deploy/reach-config.yaml", ROOT / "src/agent_reach/demo/reach-config.yaml"]:
        examples += document.parse(file.read_bytes())
    for example in examples:
        config.validate(example)


async def test_it_takes_every_spelling_that_the_loader_takes(tmp_path, config, manifest, monkeypatch):
    monkeypatch.setenv("ROOMS_TOKEN", "a-token")
    write_config(tmp_path, SPELLINGS, "tools/shelf.yaml")
    names = {tool["name"] for tool in await Gateway.from_config(write_config(tmp_path, "callers:")).tools()}
    assert names >= {"shelf.count", "track_loan", "rooms.list", "rooms.book", "rooms.count"}
    tools, services, single = document.parse(SPELLINGS.encode())
    for value in (tools, services, single, None):
        manifest.validate(value)
    for value in ({"tools": tools}, services, {"callers": None}, None):
        config.validate(value)


@pytest.mark.parametrize(
    "text",
    [
        "servr: {}",
        "server: {prot: 1}",
        "server: {port: '80'}",
        "callers: {a: {scope: []}}",
        "backends: {a: {type: htp}}",
        "backends: {a: {url: x}}",
        "backends: {a: {type: http, spec: x}}",
        "backends: {a: {type: a2a, url: x, instances: []}}",
        "backends: {a: {type: mcp, overrides: {b: {aproval: required}}}}",
        "backends: {a: {type: http, credential: {type: bearer, secrt: env:A}}}",
        "tools: [{name: a, efect: read}]",
        "tools: [{name: a, effect: reed}]",
        "tools: [{name: a, request: {method: GET, pth: /}}]",
        "tools: [{name: a, request: {sql: a, path: /}}]",
        "tools: [{name: a, endpoint: x}]",
        "tools: [{capability: a, parameters: {}}]",
        "tools: [{tool_name: a, execution: {endpont: x}}]",
        "services: [{name: a, helth_check: /}]",
        "flows: [{name: a, steps: [{id: a, tool: b, argments: {}}]}]",
        "flows: [{name: a, backend: b, steps: [{id: a, tool: b}]}]",
        "policies: [{name: a, targt: b}]",
    ],
)
def test_it_refuses_a_mistake(config, manifest, text):
    [value] = document.parse(text.encode())
    assert not config.is_valid(value)
    assert not manifest.is_valid(value)
    assert not manifest.is_valid(value.get("tools", value))


@pytest.mark.parametrize("name", ["reach-config.yaml", "deep/gateway.json"])
def test_init_points_an_editor_at_the_schema(tmp_path, config, name):
    cli("init", "--config", name, cwd=tmp_path)
    path = tmp_path / name
    [value] = document.parse(path.read_bytes())
    hint = value.get("$schema") or path.read_text().split()[2].removeprefix("$schema=")
    assert json.loads((path.parent / hint).read_text("utf-8")) == config.schema
    config.validate(value)
