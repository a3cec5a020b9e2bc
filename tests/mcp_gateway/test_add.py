"""`agent-reach add mcp`."""

import json

import pytest
import yaml

from agent_reach.cli.add.mcp_secrets import is_secret

from .servers import SCRIPTED, Remote
from support.gateways import cli

TOKEN = "ghp_a1B2c3D4e5F6g7H8i9J0"


def backends(folder):
    return yaml.safe_load((folder / "reach-config.yaml").read_text())["backends"]


def vault_paths(folder):
    return [
        each["path"] for each in json.loads(cli("secret", "list", "--json", cwd=folder).stdout)["secrets"]
    ]


def test_a_command_is_tried_added_and_callable_with_its_secrets_moved(tmp_path):
    options = ["-e", "API_KEY=hunter22", "-e", "MODE=fast", "--include", "e*", "--pin"]
    done = cli("add", "mcp", "up", *options, "--", *SCRIPTED, "--password", "open sesame", cwd=tmp_path)
    assert "Added up to reach-config.yaml: 2 tools" in done.stdout, done.stderr
    written = (tmp_path / "reach-config.yaml").read_text() + done.stdout + done.stderr
    assert "hunter22" not in written and "sesame" not in written
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"hunter22" in file.read_bytes()]
    assert backends(tmp_path)["up"]["env"]["API_KEY"].removeprefix("vault:") in vault_paths(tmp_path)
    data = json.loads(cli("call", "up.env", "--json", cwd=tmp_path).stdout)["data"]
    assert (data["env"]["API_KEY"], data["env"]["MODE"]) == ("[redacted]", "fast")
    assert data["argv"] == ["--password", "[redacted]"]
    assert "exists" in cli("add", "mcp", "up", "--", "other", cwd=tmp_path).stderr


def test_a_server_that_does_not_start_leaves_nothing_behind(tmp_path):
    done = cli("add", "mcp", "up", "-e", f"TOKEN={TOKEN}", "--", "no-such-program", cwd=tmp_path)
    assert (
        done.returncode == 1 and "no program 'no-such-program'" in done.stderr and "--no-check" in done.stderr
    )
    assert not (tmp_path / "reach-config.yaml").exists()
    (tmp_path / "reach-config.yaml").touch()
    assert vault_paths(tmp_path) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_desktop_clients_file_is_read_as_people_save_it(tmp_path, backend, encoding):
    url = Remote(backend).config["url"]
    servers = {
        "My Files": {
            "command": SCRIPTED[0],
            "args": SCRIPTED[1:],
            "env": {"A": "${MINE}", "B": TOKEN, "N": 5},
        },
        "wiki": {"url": f"{url}?api_key=abcdef", "headers": {"Authorization": "Bearer plainword"}},
        "off": {"command": "x", "disabled": True},
        "itself": {"command": "agent-reach", "args": ["stdio"]},
        "absent": {"command": "no-such-program --flag"},
        "odd": {"args": []},
    }
    text = json.dumps({"mcpServers": servers}, indent=1)[:-1] + ", // a comment\n}"
    (tmp_path / "client.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    done = cli("add", "mcp", "client.json", "--json", cwd=tmp_path, env={"MINE": "mine"})
    report, written = json.loads(done.stdout), backends(tmp_path)
    listed = {each["backend"]: bool(each["tools"]) for each in report["backends"]}
    assert listed == {"My-Files": True, "wiki": True, "absent": False} and len(report["warnings"]) == 4
    assert not [secret for secret in (TOKEN, "abcdef", "plainword") if secret in str(written) + done.stdout]
    assert written["My-Files"]["env"]["A"] == "env:MINE"
    assert written["absent"]["command"] == ["no-such-program", "--flag"]
    sent = backend.seen[0]
    assert (sent.target, sent.headers["authorization"]) == ("/mcp?api_key=abcdef", "Bearer plainword")


def test_a_variable_of_the_servers_own_is_left_to_it(tmp_path):
    server = {"command": "bridge", "args": ["X-Team:${TEAM}", "${workspaceFolder}"], "env": {"TEAM": "blue"}}
    cli("add", "mcp", "-", "--no-check", cwd=tmp_path, input=json.dumps({"servers": {"up": server}}))
    assert backends(tmp_path)["up"]["command"] == ["bridge", "X-Team:${TEAM}", str(tmp_path)]


@pytest.mark.parametrize("target", ["http://[bad", "program 'unclosed"])
def test_a_malformed_target_is_a_message(tmp_path, target):
    done = cli("add", "mcp", "up", "--no-check", "--", target, cwd=tmp_path)
    assert done.returncode == 2 and "can't be read" in done.stderr


def test_a_file_without_servers_is_a_message(tmp_path):
    assert "lists no servers" in cli("add", "mcp", "-", cwd=tmp_path, input="[]").stderr
    assert "line 2" in cli("add", "mcp", "-", cwd=tmp_path, input='{"a":\n"b" "c"}').stderr


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GITHUB_PAT", "word", True),
        ("MAX_TOKENS", "100000", False),
        ("AUTH_MODE", "password", False),
        ("apiKey", "word", True),
        ("DB_PASSWORD", "1234", True),
        ("ANYTHING", TOKEN, True),
        ("", "postgresql://ann:pw@127.0.0.1/db", True),
        ("", "Server=db;Password=pw", True),
        ("", "--token=word", True),
        ("", "Authorization: Bearer word", True),
        ("HEADERS", '{"x-api-key": "word"}', True),
        ("url", "https://example.com/s/0f3a9c1e7b5d4a2c8e6f/mcp", True),
        ("", "@modelcontextprotocol/server-filesystem@2026.8.31", False),
        ("MEMORY_FILE_PATH", "/home/ann/memory.json", False),
        ("NODE_ENV", "production", False),
        ("MAX_TOKENS", "4096", False),
        ("url", "https://example.com/mcp?toolsets=issues", False),
    ],
)
def test_secrets_are_told_from_settings(name, value, secret):
    assert is_secret(name, value) is secret
