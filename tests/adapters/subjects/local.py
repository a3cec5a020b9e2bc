import os
import sys

from ..subject import Subject

SCRIPT = """#!/bin/sh
[ "$1" = refuse ] && exit 64
printf x >> effects
case "$1" in
  fail) exit 1;;
  drop) kill -9 $$;;
  hang) exec sleep 600;;
esac
echo done
"""

MODULE = """
import asyncio, pathlib, threading
from agent_reach import Refused, tool

release = threading.Event()

def begin(how):
    if how == "refuse":
        raise Refused("No.")
    with open(pathlib.Path(__file__).with_name("effects"), "a") as effects:
        effects.write("x")
    if how == "fail":
        raise OSError("halfway")
    return how == "hang"
"""


class Command(Subject):
    def start(self, keys):
        (self.folder / "effects").touch()
        (self.folder / "act").write_text(SCRIPT)
        (self.folder / "act").chmod(0o700)
        request = {"args": ["$.how"], "refused_statuses": [64]}
        return {
            "backends": {"up": {"type": "command", "command": ["./act"]}},
            "tools": [{"name": self.tool, "backend": "up", "request": request} | keys],
        }

    def arrange(self, how):
        if how == "down":
            os.remove(self.folder / "act")
        return {"how": how}

    def effects(self):
        return (self.folder / "effects").stat().st_size


class StreamedCommand(Command):
    def start(self, keys):
        return super().start(keys | {"stream": True})


class PythonBlocking(Subject):
    lacks = ("down", "drop")  # it runs in the gateway's own process
    function = "def act(how: str):\n    return begin(how) and release.wait(600)"

    def start(self, keys):
        (self.folder / "effects").touch()
        (self.folder / "acts.py").write_text(f"{MODULE}\n@tool\n{self.function}")
        self.stack.callback(self._release)
        return {"backends": {"up": {"type": "python", "module": "acts.py", "overrides": {"act": keys}}}}

    def _release(self):
        for module in list(sys.modules.values()):
            if vars(module).get("__file__") == str(self.folder / "acts.py"):
                module.release.set()

    effects = Command.effects


class PythonAsync(PythonBlocking):
    function = "async def act(how: str):\n    return begin(how) and await asyncio.Event().wait()"


class PythonGenerator(PythonBlocking):
    function = (
        "def act(how: str):\n    hangs = begin(how)\n    yield 1\n    yield hangs and release.wait(600)"
    )
