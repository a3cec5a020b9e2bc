import json

from ..subject import Subject
from support.backend import Backend, drop, reply, stall


class Http(Subject):
    """Other protocols over HTTP replace `config` and `answers`."""

    def start(self, keys):
        self.server, self.how, self.count = self.stack.enter_context(Backend()), "work", 0
        self.server.default = self.serve
        return self.config(keys)

    def config(self, keys):
        tool = {"name": self.tool, "backend": "up", "request": {"method": "PUT", "path": "/act"}}
        return {"backends": {"up": {"type": "http", "url": self.server.url}}, "tools": [tool | keys]}

    def answers(self):
        return {"work": reply({"done": True}), "refuse": reply(status=422), "fail": reply(status=500)}

    def serve(self, handler, seen):
        self.count += self.how != "refuse"
        (self.answers() | {"drop": drop, "hang": stall})[self.how](handler, seen)

    def arrange(self, how):
        self.how = how
        if how == "down":
            self.stack.close()
        return {"how": how}

    def effects(self):
        return self.count


class OpenApi(Http):
    def config(self, keys):
        how = {"name": "how", "in": "query", "schema": {"type": "string"}}
        paths = {"/act": {"put": {"operationId": "act", "parameters": [how]}}}
        (self.folder / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
        backend = {"type": "openapi", "spec": "api.json", "url": self.server.url, "overrides": {"act": keys}}
        return {"backends": {"up": backend}}
