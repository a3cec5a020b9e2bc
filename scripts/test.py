#!/usr/bin/env python3
"""Runs the tests, in an environment that it creates. Arguments go to pytest.

Tests that need a program which is missing are skipped and named; `--no-skips` makes them fail.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENV = ROOT / ".venv"
CACHE = ROOT / ".cache"
PYTHON = ENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST_NODE = 22


def install(wanted: Path, stamp: Path, command: list) -> bool:
    """Runs an installer, unless `wanted` is as it was at the last success."""
    if stamp.exists() and stamp.read_bytes() == wanted.read_bytes():
        return True
    print(f"Installing what {wanted.relative_to(ROOT)} lists", flush=True)
    if subprocess.run(command, cwd=ROOT).returncode:
        return False
    shutil.copyfile(wanted, stamp)
    return True


def has_node() -> bool:
    if not shutil.which("node") or not shutil.which("npm"):
        return False
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    return int(version.lstrip("v").partition(".")[0] or 0) >= OLDEST_NODE


def install_node_programs() -> None:
    node = CACHE / "node"
    os.environ["PATH"] = f"{node / 'bin'}{os.pathsep}{os.environ['PATH']}"
    if not has_node() and shutil.which("micromamba"):
        subprocess.run(["micromamba", "create", "-qy", "-p", node, "-c", "conda-forge", "nodejs=24"])
    if not has_node():
        print(
            f"Node.js {OLDEST_NODE} or later is missing, so the tests with JavaScript peers will be skipped."
        )
        return
    wanted, folder = ROOT / "tests/node/package.json", CACHE / "npm"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(wanted, folder)
    npm = [shutil.which("npm"), "install", "--prefix", folder, "--no-audit", "--no-fund", "--loglevel=error"]
    install(wanted, folder / "installed.json", npm)


def install_from_conda(name: str) -> None:
    folder = CACHE / name
    if not shutil.which(name) and not folder.exists() and shutil.which("micromamba"):
        subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", name])


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Agent-Reach needs Python 3.11 or later.")
    if not PYTHON.exists():
        venv.create(ENV, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".[dev,embeddings]"]
    if not install(ROOT / "pyproject.toml", ENV / "installed.toml", pip):
        return 1
    install_node_programs()
    for name in ("vault", "grpcurl", "docker-compose"):
        install_from_conda(name)
    # The tests start hundreds of processes, which need compiled bytecode to start quickly.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    pytest = [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"]
    return subprocess.run([*pytest, *sys.argv[1:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
