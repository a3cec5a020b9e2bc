"""A real gRPC server for shop.proto, and a wire to it that can be cut."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from .grpc_client import compiled, grpc

from google.protobuf.message_factory import GetMessageClass  # isort: skip
from google.rpc.status_pb2 import Status  # isort: skip
from grpc_health.v1 import health, health_pb2_grpc  # isort: skip
from grpc_reflection.v1alpha import reflection  # isort: skip

PROTO = Path(__file__).with_name("shop.proto")
shop = compiled(PROTO)


def fail(code, message="no", *details, trailers=()):
    def answer(request, context):
        status = Status(code=grpc.StatusCode[code].value[0], message=message)
        for detail in details:
            status.details.add().Pack(detail)
        context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString()), *trailers])
        context.abort(grpc.StatusCode[code], message)

    return answer


def hang(request, context):
    """Until the client gives up."""
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()
    context.abort(grpc.StatusCode.CANCELLED, "")


class Shop:
    """`answers` has each method's handler, by name. `seen` has every call that reached one."""

    def __init__(self, *, reflects=True, credentials=None, port=0, proto=PROTO, options=(), interceptors=()):
        self.seen, self.health = [], health.HealthServicer()
        self.answers = {
            "Count": lambda *_: shop.Copies(copies=3),
            "Reserve": lambda *_: shop.Copies(copies=2),
            "Watch": lambda *_: (shop.Copies(copies=n) for n in range(3)),
            "Echo": lambda request, _: request,
        }
        pool = compiled(proto).pool
        service = pool.FindServiceByName("shop.v1.Stock")
        handlers = {method.name: self._handler(method) for method in service.methods}
        self._server = grpc.server(
            ThreadPoolExecutor(128),
            [grpc.method_handlers_generic_handler(service.full_name, handlers)],
            interceptors,
            [("grpc.so_reuseport", 0), *options],
        )
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self._server)
        if reflects:
            reflection.enable_server_reflection([service.full_name, health.SERVICE_NAME], self._server, pool)
        address = f"127.0.0.1:{port}"
        secure = credentials and self._server.add_secure_port(address, credentials)
        self.port = secure or self._server.add_insecure_port(address)
        self.url = f"grpc{'s' * bool(credentials)}://127.0.0.1:{self.port}"

    def _handler(self, method):
        def answer(request, context):
            seen = SimpleNamespace(method=method.name, request=request, left_s=context.time_remaining())
            seen.metadata, seen.peer = dict(context.invocation_metadata()), context.peer_identities()
            seen.ended = threading.Event()
            context.add_callback(seen.ended.set) or seen.ended.set()
            self.seen.append(seen)
            return self.answers[method.name](request, context)

        kind = grpc.unary_stream_rpc_method_handler if method.server_streaming else None
        return (kind or grpc.unary_unary_rpc_method_handler)(
            answer,
            GetMessageClass(method.input_type).FromString,
            lambda reply: reply if type(reply) is bytes else reply.SerializeToString(),
        )

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()


class Wire:
    """Passes bytes on to a port. As a proxy it first takes a CONNECT, whose head it keeps in `tunnels`."""

    def __init__(self, port, *, as_proxy=False):
        self._target, self._as_proxy, self._sockets, self.tunnels = port, as_proxy, [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"grpc://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self._as_proxy:
                    self.tunnels.append(near.recv(4096).decode())
                    near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                far = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError):
            while content := source.recv(2**16):
                sink.sendall(content)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def drop(self, request, context):
        """As a handler: the connection is lost after the request has arrived."""
        self.cut()
        hang(request, context)
