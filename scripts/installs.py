#!/usr/bin/env python3
"""Installs Agent-Reach as a stranger would, outside the checkout, and checks each way.

    python3 scripts/installs.py [--extra NAME]... [PYTHON]...

With each interpreter, it installs a wheel of the working tree, and the last commit by its git URL. Both must
play the demo, and answer `--help` quickly. Then each extra's features must name the extra while it is
missing, and work once it alone is added. It needs a package index, and for `embeddings` the Hugging Face hub.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from extra_uses import USES, Failed, User, lazy_libraries

ROOT = Path(__file__).resolve().parent.parent
HELP_MS = 200
LIST_COMMANDS = """
from agent_reach.cli import main
def walk(command, path):
    print(*path)
    for name, inner in getattr(command, "commands", {}).items():
        walk(inner, [*path, name])
walk(main, [])
"""
faults = []


def report(what, fault):
    print("FAIL" if fault else "ok  ", what, *[fault] * bool(fault), flush=True)
    faults.extend([what] * bool(fault))


def pip(env, *arguments):
    subprocess.run([env / "bin/python", "-m", "pip", "--quiet", *arguments], cwd=env, check=True)


def check_wheel(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "src", text=True).splitlines()
    missing = sorted(set(tracked) - names)
    missing += ["LICENSE"] * (not any(name.endswith("dist-info/licenses/LICENSE") for name in names))
    report(f"{wheel.name} has every file", ", ".join(missing))


def check_bare(label, env):
    def first_commands(user):
        for command in ("demo", "init", "check", "schema"):
            user.run(env / "bin/agent-reach", command)

    for use in (first_commands, lazy_libraries):
        report(f"{label}: {use.__name__} work", outcome(env, use))


def check_help(label, env):
    """In CPU time, which a busy machine doesn't stretch. `--help` waits for nothing."""
    times = {}
    with User(env) as user:
        for command in user.python(LIST_COMMANDS).splitlines():
            before = sum(getrusage(RUSAGE_CHILDREN)[:2])
            user.run(env / "bin/agent-reach", *command.split(), "--help")
            times[command] = (sum(getrusage(RUSAGE_CHILDREN)[:2]) - before) * 1000
    slow = ", ".join(f"`{command}`" for command, ms in times.items() if ms >= HELP_MS)
    report(f"{label}: --help of {len(times)} commands, {max(times.values()):.0f} ms at most", slow)


def outcome(env, use):
    with User(env) as user:
        try:
            use(user)
        except Failed as failed:
            return str(failed)
    return None


def check_extra(label, bare, wheel, extra):
    for use in USES[extra]:
        said = outcome(bare, use) or "It worked."
        named = f"extra `{extra}`" in said
        report(f"{label}: {use.__name__} names the extra {extra}", None if named else said)
    env = bare.with_name(extra)
    shutil.copytree(bare, env, symlinks=True, copy_function=os.link)
    pip(env, "install", "--no-compile", f"{wheel}[{extra}]")
    for use in USES[extra]:
        report(f"{label}: {use.__name__} works with {extra} alone", outcome(env, use))
    shutil.rmtree(env)


def main():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    extras = sorted(extras.keys() - {"dev"})
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    parser.add_argument("--extra", action="append", choices=extras, help="Only these, and no git URL.")
    options = parser.parse_args()
    if untried := set(extras) - USES.keys():
        sys.exit(f"Add a use of {', '.join(sorted(untried))} to scripts/extra_uses.py.")

    with tempfile.TemporaryDirectory(prefix="agent-reach-installs-") as temporary:
        folder, wheel = Path(temporary), None
        for number, python in enumerate(options.pythons):
            label = subprocess.check_output([python, "--version"], text=True).strip()
            bare, cloned = folder / f"wheel-{number}", folder / f"git-{number}"
            subprocess.run([python, "-m", "venv", bare], check=True)
            if not wheel:
                pip(bare, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
                [wheel] = folder.glob("*.whl")
                check_wheel(wheel)
            if not options.extra:
                subprocess.run([python, "-m", "venv", cloned], check=True)
                commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
                pip(cloned, "install", f"git+{ROOT.as_uri()}@{commit}")
                check_bare(f"{label}, git", cloned)
            pip(bare, "install", wheel)
            check_bare(f"{label}, wheel", bare)
            check_help(label, bare)
            for extra in options.extra or extras:
                check_extra(label, bare, wheel, extra)
    sys.exit(f"{len(faults)} failed." if faults else 0)


if __name__ == "__main__":
    main()
