from ..subject import Subject
from support.databases import Database
from support.relay import Relay


class Sqlite(Subject):
    engine = "sqlite"
    lacks = ("fail", "drop", "hang")  # an error undoes the work, and there is no connection to lose

    def start(self, keys):
        self.database = Database.new(self.engine, self.folder, self.fixture)
        self.database.run("create table effects (how varchar(9) check (how <> 'refuse'))")
        tool = {"name": self.tool, "backend": "up", "request": {"sql": "insert into effects values (:how)"}}
        return {"backends": {"up": {"type": "sql", "url": self.url()}}, "tools": [tool | keys]}

    def url(self):
        return self.database.url

    def arrange(self, how):
        if how == "down":
            self.database.url += ".moved"
            (self.folder / "stock.db").rename(self.folder / "stock.db.moved")
        return {"how": how}

    def effects(self):
        return self.database.count("effects")


class Postgres(Sqlite):
    engine = "postgres"
    lacks = ("fail",)

    def url(self):
        self.relay = self.stack.enter_context(Relay(self.database.port))
        return self.database.url.replace(f":{self.database.port}/", f":{self.relay.port}/")

    def arrange(self, how):
        self.relay.marker = b"COMMIT"
        self.relay.fault = {"drop": "lose answer", "hang": "hold answer"}.get(how)
        if how == "down":
            self.stack.close()
        return {"how": how}


class Mysql(Postgres):
    engine = "mysql"
    lacks = ()

    def start(self, keys):
        config = super().start(keys)
        self.database.run(
            "create procedure act(how text) begin insert into effects values (how); "
            "if how = 'fail' then commit; signal sqlstate '45000'; end if; end"
        )
        config["tools"].append(config["tools"][0] | {"name": "up.call", "request": {"sql": "call act(:how)"}})
        return config

    def arrange(self, how):
        self.tool = "up.call" if how == "fail" else "up.act"
        return super().arrange(how)
