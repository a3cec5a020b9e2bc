"""PostgreSQL, Redis and NATS on free loopback ports. A test may stop, start and pause them."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from .backend import free_port, wait_until
from .gateways import program


class Server:
    """Use it in a `with` block. Its data lasts from `stop` to `start`."""

    user = None

    def __init__(self):
        self.port, self.process = free_port(), None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="reach-"))
        try:
            if self.user:
                shutil.chown(self.folder, self.user)
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, user=self.user, stdout=log, stderr=log
            )
        wait_until(self._started, 60)

    def _started(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self.is_ready()

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        """At once, as in a crash."""
        if self.process:
            self.process.send_signal(self.crash_signal)
            self.process.wait(60)
            self.process = None

    @contextmanager
    def paused(self):
        """It keeps its connections, and answers nothing."""
        parent = psutil.Process(self.process.pid)
        parent.suspend()
        processes = [parent, *parent.children(recursive=True)]
        try:
            _signal(processes, signal.SIGSTOP)
            yield
        finally:
            _signal(processes, signal.SIGCONT)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Postgres(Server):
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None  # it refuses to run as root
    crash_signal = signal.SIGQUIT

    def __init__(self, *settings, fsync=False):
        """A crash of the server alone loses nothing without `fsync`; a benchmark turns it on."""
        super().__init__()
        self.url = f"postgresql://reach@127.0.0.1:{self.port}/postgres"
        self._settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            f"fsync={fsync}",
            *settings,
        ]
        self._numbers = itertools.count()

    def prepare(self):
        initdb = [
            program("initdb"),
            "-D",
            "data",
            "-U",
            "reach",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        settings = [part for setting in self._settings for part in ("-c", setting)]
        return [program("postgres"), "-D", "data", "-p", str(self.port), *settings]

    def is_ready(self):
        import psycopg

        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"


class Redis(Server):
    """It keeps nothing across a restart."""

    crash_signal = signal.SIGKILL

    def __init__(self, *arguments):
        super().__init__()
        self.url, self._arguments = f"redis://127.0.0.1:{self.port}", arguments

    def command(self):
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [program("redis-server"), *address, "--save", "", *self._arguments]


class Pooler(Server):
    """PgBouncer, before the PostgreSQL of `url`."""

    user = Postgres.user
    crash_signal = signal.SIGKILL

    def __init__(self, url, mode="session", size=20):
        super().__init__()
        port = urlsplit(url).port
        self.url = url.replace(f":{port}/", f":{self.port}/")
        self._config = f"""[databases]\n* = host=127.0.0.1 port={port} user=reach\n[pgbouncer]
listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any
pool_mode = {mode}\ndefault_pool_size = {size}\n"""

    def command(self):
        (self.folder / "pooler.ini").write_text(self._config)
        return [program("pgbouncer"), "pooler.ini"]


class Nats(Server):
    """With JetStream."""

    crash_signal = signal.SIGKILL

    def __init__(self, *arguments):
        super().__init__()
        self.url, self._arguments = f"nats://127.0.0.1:{self.port}", arguments

    def command(self):
        address = ["-a", "127.0.0.1", "-p", str(self.port)]
        return [program("nats-server"), *address, "-js", "-sd", "data", *self._arguments]
