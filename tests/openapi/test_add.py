"""`agent-reach add openapi`."""

import json

import pytest
import yaml

from support.backend import reply
from support.gateways import cli, write_config
from support.openapi import document, operation, parameter

SECURED = {
    "security": [{"key": []}],
    "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}},
}
PATHS = operation(parameter("q"), id="find") | operation(method="delete", path="/all", id="wipe")


def test_from_a_url_to_the_first_call(tmp_path, backend):
    backend.script("/api.json", *[reply(document(PATHS, servers=[{"url": "/v1"}], **SECURED))] * 3)
    added = cli(
        "add",
        "openapi",
        f"{backend.url}/api.json",
        "--secret",
        "env:KEY",
        "--exclude",
        "DELETE *",
        cwd=tmp_path,
    )
    assert f"Added zoo to reach-config.yaml: 1 tool at {backend.url}/v1" in added.stdout, added.stderr
    assert "KEY is not set" in added.stderr
    called = cli("call", "zoo.find", '{"q": "x"}', cwd=tmp_path, env={"KEY": "the-secret"})
    assert called.returncode == 0, called.stderr
    assert (backend.seen[-1].target, backend.seen[-1].headers["x-key"]) == ("/v1/t?q=x", "the-secret")


def test_a_file_is_named_from_the_configs_folder(tmp_path, backend):
    config = write_config(tmp_path, "# mine\nbackends: {}\n", "gateway/reach.yaml")
    write_config(tmp_path, document(PATHS), "gateway/specs/api.yaml")
    options = [
        "--url",
        backend.url,
        "--name",
        "pets",
        "--no-prefix",
        "--config",
        "gateway/reach.yaml",
        "--json",
    ]
    added = cli("add", "openapi", "gateway/specs/api.yaml", *options, cwd=tmp_path)
    assert json.loads(added.stdout)["tools"] == ["find", "wipe"]
    assert config.read_text().startswith("# mine\n")
    entry = {"type": "openapi", "spec": "specs/api.yaml", "url": backend.url, "prefix": False}
    assert yaml.safe_load(config.read_text()) == {"backends": {"pets": entry}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["api.yaml"], "Add --url"),
        (["gone.yaml"], "Can't read"),
        (["api.yaml", "--url", "http://127.0.0.1", "--secret", "hunter2"], "literal secret"),
        (["api.yaml", "--url", "http://127.0.0.1", "--include", "fnd"], "Did you mean"),
    ],
)
def test_nothing_is_written_if_the_backend_would_not_work(tmp_path, arguments, message):
    write_config(tmp_path, document(PATHS, **SECURED), "api.yaml")
    added = cli("add", "openapi", *arguments, cwd=tmp_path)
    assert added.returncode == 1 and message in added.stderr and "hunter2" not in added.stderr
    assert not (tmp_path / "reach-config.yaml").exists()
