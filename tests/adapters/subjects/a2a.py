from .http import Http
from support.a2a_wire import card, events, result, status, task


class A2a(Http):
    def config(self, keys):
        self.server.script("/.well-known/agent-card.json", *[card(self.server.url)] * 10)
        up = {"type": "a2a", "url": self.server.url, "start_wait_ms": 60_000, "overrides": {"act": keys}}
        return {"backends": {"up": up}}

    def answers(self):
        return {
            "work": events(task("WORKING"), status("COMPLETED")),
            "refuse": result(task("REJECTED")),
            "fail": events(task("WORKING"), status("FAILED")),
        }

    def arrange(self, how):
        return {"data": super().arrange(how)}
