"""MariaDB on a free loopback port, and one face for a database of each kind."""

import itertools
import os
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlsplit

from .gateways import program
from .servers import Server

ENGINES = ("sqlite", "postgres", "mysql")


class MariaDb(Server):
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
    crash_signal = signal.SIGKILL

    def __init__(self, *options):
        super().__init__()
        self._options = options
        self._numbers = itertools.count()

    def _small(self):
        sizes = ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]
        return [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            "--innodb-flush-log-at-trx-commit=2",
            *sizes,
        ]

    def prepare(self):
        install = [program("mariadb-install-db"), *self._small(), "--auth-root-authentication-method=normal"]
        install.append("--skip-test-db")
        subprocess.run(install, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        places = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [
            program("mariadbd"),
            *self._small(),
            *places,
            "--character-set-server=utf8mb4",
            *self._options,
        ]

    def is_ready(self):
        import pymysql

        with suppress(pymysql.OperationalError):
            return bool(Database(f"mysql://root@127.0.0.1:{self.port}/").run("select 1"))
        return False

    def new_database(self):
        """The URL of an empty database."""
        url, name = f"mysql://root@127.0.0.1:{self.port}/", f"test_{next(self._numbers)}"
        Database(url).run(f"create database {name}")
        return url + name


class Database:
    """The test's own way in, beside the gateway's."""

    def __init__(self, url):
        self.url = url
        self.port = urlsplit(url).port
        self.engine = urlsplit(url).scheme.replace("postgresql", "postgres")

    @classmethod
    def new(cls, engine, folder, fixture):
        if engine == "sqlite":
            return cls(f"sqlite:///{folder}/stock.db")
        if engine == "mysql":
            return cls(fixture("mariadb").new_database())
        # A schema costs far less than a database does. Its login is no superuser.
        server, name = fixture("postgres"), f"sql_{os.urandom(6).hex()}"
        cls(server.url).run(f"create role {name} login", f"create schema authorization {name}")
        return cls(server.url.replace("reach@", f"{name}@"))

    def connect(self):
        parts = urlsplit(self.url)
        if self.engine == "sqlite":
            return sqlite3.connect(parts.path[1:], isolation_level=None, timeout=30)
        if self.engine == "postgres":
            import psycopg

            return psycopg.connect(self.url, autocommit=True)
        import pymysql

        place = {"host": parts.hostname, "port": parts.port, "database": parts.path[1:] or None}
        return pymysql.connect(user=parts.username, autocommit=True, ssl_disabled=True, **place)

    def run(self, *statements):
        """The rows of the last."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def count(self, table):
        return self.run(f"select count(*) from {table}")[0][0]
