"""Several gateway processes for one config: nodes that share a Redis, or the workers of one node."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil

from .gateways import Running, serve, write_config


@contextmanager
def nodes(folder, config, redis, count=3, env=None):
    (folder / "redis.url").write_text(redis.url)
    path = write_config(folder, config | {"store": config.get("store", {}) | {"redis": "file:redis.url"}})
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        running = list(pool.map(lambda _: stack.enter_context(serve(path, env=env)), range(count)))
        yield running
        assert not any("Traceback" in node.stderr() for node in running), running[0].stderr()


class Worker(Running):
    """One connection, which was made while the other workers were paused."""

    def __init__(self, server, process, others):
        self.process = process
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        for other in others:
            other.suspend()
        self.request("GET", "/readyz")
        for other in others:
            other.resume()

    def request(self, method, path, body=None, key=None, headers=None):
        sent = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        self._connection.request(method, path, body and json.dumps(body), sent | (headers or {}))
        response = self._connection.getresponse()
        text = response.read()
        return response.status, json.loads(text) if text[:1] in (b"{", b"[") else text


def workers_of(server):
    processes = psutil.Process(server.process.pid).children()
    return [Worker(server, one, [other for other in processes if other != one]) for one in processes]


@contextmanager
def workers(folder, config, count=3, env=None):
    with serve(write_config(folder, config | {"server": {"workers": count}}), env=env) as server:
        yield workers_of(server)
        assert "Traceback" not in server.stderr(), server.stderr()
