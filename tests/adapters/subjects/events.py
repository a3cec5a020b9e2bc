import sqlite3
from contextlib import closing

from ..subject import Subject


class Events(Subject):
    # The outbox takes any event that the call path lets through, in one transaction on a file.
    lacks = ("refuse", "fail", "drop", "hang")

    def start(self, keys):
        self.outbox = self.folder / ".reach/work.db"
        tools = [
            {"name": self.tool, "backend": "up", "request": {"event": "Acted"}} | keys,
            {"name": "up.pass_on", "backend": "up", "request": {"event": "Unheard"}},
        ]
        events = {"subscriptions": {"all": {"event": "Acted", "tool": "up.pass_on"}}}
        return {"backends": {"up": {"type": "events"}}, "tools": tools, "events": events}

    def arrange(self, how):
        if how == "down":
            self.outbox.mkdir(parents=True)
        return {"how": how}

    def effects(self):
        if not self.outbox.is_file():
            return 0
        with closing(sqlite3.connect(self.outbox)) as outbox:
            return outbox.execute("SELECT count(*) FROM work").fetchone()[0]
