import sys

from .. import mcp_server
from ..subject import Subject
from support.backend import Backend, drop, reply, stall


class McpChild(Subject):
    lacks = ("down",)  # a child that never started has no tools to call

    def start(self, keys):
        (self.folder / "effects").touch()
        backend = {"type": "mcp", "start_wait_ms": 60_000, "shared": True, "overrides": {"act": keys}}
        return {"backends": {"up": backend | self.place()}}

    def place(self):
        return {"command": [sys.executable, "-S", mcp_server.__file__]}

    def effects(self):
        return (self.folder / "effects").stat().st_size


class McpRemote(McpChild):
    lacks = ()

    def place(self):
        server = self.stack.enter_context(Backend())
        server.default = self.serve
        return {"url": server.url}

    def serve(self, handler, seen):
        if seen.method != "POST" or "id" not in seen.json:
            return reply(b"", 202 if seen.method == "POST" else 405, connection="close")(handler, seen)
        answer = mcp_server.respond(seen.json, self.folder)
        # Only a call's connection is kept, so that none outlives the server in the test of "down".
        kept = "keep-alive" if seen.json["method"] == "tools/call" else "close"
        behaviour = (
            drop if answer == "drop" else stall if answer == "hang" else reply(answer, connection=kept)
        )
        return behaviour(handler, seen)

    def arrange(self, how):
        if how == "down":
            self.stack.close()
        return {"how": how}
