"""Schemathesis on /openapi.json, as a caller and as the operator: no 500, and each reply as described."""

import json
import os
import subprocess
import tempfile
import venv
from pathlib import Path

from harness import KEY, OPERATOR_KEY, gateway

from support.backend import wait_until
from support.gateways import ROOT

_ENV = ROOT / ".cache/schemathesis"  # of its own, since it needs an older jsonschema-rs
_PROGRAM = _ENV / "bin/schemathesis"
_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# The gateway answers 502, 503 and 504 on purpose.
_SETTINGS = '[checks]\nnot_a_server_error.expected-statuses = ["2xx", "4xx", "502", "503", "504"]\n'


def fuzz(run):
    if not _PROGRAM.exists():
        venv.create(_ENV, with_pip=True)
        subprocess.run([_ENV / "bin/pip", "install", "--quiet", "schemathesis>=4.32,<5"], check=True)
    with gateway(run) as server, tempfile.TemporaryDirectory() as folder:
        described = server.request("GET", "/openapi.json", key=KEY)[1]
        Path(folder, "schemathesis.toml").write_text(_SETTINGS)
        env = os.environ | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("api_hooks.py"))}
        env |= {"KNOWN": json.dumps(_known(server)), "NO_PROXY": "127.0.0.1"}
        for who, key in (("caller", KEY), ("operator", OPERATOR_KEY)):
            paths = {path: _open_to(who, methods) for path, methods in described["paths"].items()}
            Path(folder, "openapi.json").write_text(json.dumps(described | {"paths": paths}))
            command = [_PROGRAM, "run", "openapi.json", "--url", server.url, "--checks", _CHECKS]
            command += ["-H", f"Authorization: Bearer {key}", "--seed", str(run.random.getrandbits(32))]
            command += ["--phases", "coverage,fuzzing", "--max-time", str(int(run.seconds / 2) or 1)]
            command += ["--continue-on-failure", "--no-shrink", "--generation-database", "none"]
            with run.case(who, "see above"):
                assert subprocess.run(command, cwd=folder, env=env).returncode == 0


def _open_to(who, methods):
    return {name: each for name, each in methods.items() if {who: []} in (each["security"] or [{who: []}])}


def _known(server):
    """Real values for the paths' parameters: calls in each state, runs and dead letters."""
    tools = [f"library.{name}" for name in ("find", "reserve", "fine", "lose", "refuse", "lend", "announce")]
    calls = [server.invoke(name, {"isbn": str(n)}, KEY)["call_id"] for name in tools for n in range(3)]

    def letters():
        return server.request("GET", "/v1/dead-letters", key=OPERATOR_KEY)[1]["dead_letters"]

    wait_until(letters)
    ids = [letter["id"] for letter in letters()]
    return {"name": [*tools, "library"], "call_id": calls, "run_id": calls[-6:-3], "id": ids}
