"""The official conformance suite, through the gateway."""

import re
import subprocess

import pytest

from .servers import FIXTURE, PATIENT
from support.gateways import node_environment, program, serve, write_config


@pytest.mark.parametrize(
    ("revision", "upstream", "scenarios"),
    [("2026-07-28", "stateless", 37), ("2025-11-25", "stateless", 30), ("2025-11-25", "handshake", 30)],
)
def test_every_required_scenario_passes(tmp_path, revision, upstream, scenarios):
    suite = program("conformance")
    backend = PATIENT | {"command": [*FIXTURE, "stdio"], "prefix": False, "revision": upstream}
    backend["client_features"] = ["elicitation", "sampling", "roots"]
    # The suite also runs its optional scenarios, which would wait a minute for this tool.
    backend["overrides"] = {"slow_compute": {"background": True, "effect": "read"}}
    config = {"backends": {"fixture": backend}, "server": {"shutdown_timeout_ms": 1000}}
    with serve(write_config(tmp_path, config)) as server:
        command = [suite, "server", "--url", f"{server.url}/mcp", "--requirements", revision]
        done = subprocess.run(command, cwd=tmp_path, env=node_environment(), capture_output=True, text=True)
        assert "Traceback" not in server.stderr()
    summary, _, unscored = done.stdout.partition("=== SUMMARY ===")[2].partition("Not scored")
    passed = set(re.findall(r"✓ ([\w-]+)", summary)) - set(re.findall(r"[✓✗] ([\w-]+)", unscored))
    assert (done.returncode, len(passed)) == (0, scenarios), done.stdout[-6000:]
