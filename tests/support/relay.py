"""A TCP relay that loses or holds back what follows from chosen bytes."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    """When a client's bytes hold `marker`, `fault` strikes:

    lose request  both connections end, and the server never sees those bytes
    lose answer   both end once the server has answered them
    hold answer   the client hears no more
    """

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.upstream_port = self.server_address[1], upstream_port
        self.marker = self.fault = None
        self.closing = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing = True
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        relay, client, fault = self.server, self.request, None
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.upstream_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not relay.closing:
                for end in select.select([client, server], [], [], 0.2)[0]:
                    data = end.recv(2**16)
                    if end is client and relay.marker and relay.marker in data:
                        fault = relay.fault
                    if not data or fault == ("lose request" if end is client else "lose answer"):
                        return
                    if end is client or fault != "hold answer":
                        (server if end is client else client).sendall(data)
