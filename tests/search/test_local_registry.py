"""`LocalToolRegistry`: a folder of manifests, used without a server."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_reach import ConfigError, LocalToolRegistry

from support.gateways import config_for, tool, write_config


@pytest.fixture
def folder(tmp_path, backend):
    manifests = [
        {
            "tool_name": "track_loan",
            "description": "Where a loan stands.",
            "parameters": {"loan": {"type": "string"}},
            "execution": {"endpoint": f"{backend.url}/loans", "method": "GET"},
        },
        {
            "tool_name": "lend",
            "description": "Lend a book to a member.",
            "effect": "write",
            "execution": {"endpoint": f"{backend.url}/lend", "method": "POST"},
        },
    ]
    return write_config(tmp_path, manifests, "my tools/library.yaml").parent


def test_a_folder_is_listed_and_called_from_any_thread(folder):
    with LocalToolRegistry(folder) as registry, ThreadPoolExecutor(4) as threads:
        assert {"track_loan", "lend"} <= {entry["name"] for entry in registry.tools()}
        answers = threads.map(lambda n: registry.call("track_loan", {"loan": f"L{n}"}), range(8))
        assert [answer.data["query"] for answer in answers] == [{"loan": [f"L{n}"]} for n in range(8)]
    with pytest.raises(RuntimeError, match="closed"):
        registry.tools()


async def test_it_works_beside_a_running_event_loop(folder):
    with LocalToolRegistry(folder) as registry:
        answers = await asyncio.gather(*(registry.arun(registry.gateway.call("track_loan")) for _ in "ab"))
        assert all(answer.ok for answer in answers)
        assert registry.call("track_loan").ok


def test_a_write_is_remembered_by_the_next_program_though_nothing_was_closed(folder, backend):
    program = """from agent_reach import LocalToolRegistry
registry = LocalToolRegistry("./my tools")
print(registry.call("lend", {"isbn": "1"}, idempotency_key="k").replayed)"""
    for replayed in (False, True):
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=folder.parent, capture_output=True, text=True
        )
        assert (done.stdout, done.stderr) == (f"{replayed}\n", "")
    assert len(backend.seen) == 1


def test_the_config_that_owns_the_folder_applies(tmp_path, backend, folder):
    write_config(tmp_path, config_for(backend.url))
    write_config(tmp_path, tool("shelf.count"), "tools/shelf.yaml")
    with LocalToolRegistry(tmp_path / "tools") as owned, LocalToolRegistry(folder) as other:
        assert owned.call("shelf.count").ok
        assert other.call("shelf.count").error.code == "tool_not_found"


def test_faults_name_their_place(tmp_path):
    with pytest.raises(ConfigError, match="No such folder"):
        LocalToolRegistry(tmp_path / "tools")
    write_config(tmp_path, "name: a\ndescripton: b\n", "tools/a.yaml")
    with pytest.raises(ConfigError, match=r"a\.yaml:2: Unknown key 'descripton'"):
        LocalToolRegistry(tmp_path / "tools")
