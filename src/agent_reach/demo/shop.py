"""A small shop service with the faults that real ones have. It knows nothing of the gateway."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, urlsplit

_PRODUCTS: list[dict[str, Any]] = [
    {"sku": "TEA-1", "name": "Green tea", "cents": 450, "stock": 12},
    {"sku": "MUG-2", "name": "Stoneware mug", "cents": 1200, "stock": 4},
    {"sku": "POT-3", "name": "Iron teapot", "cents": 5900, "stock": 1},
]


class Shop(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.orders: list[Any] = []
        self.payments: list[Any] = []
        self.shipping_requests = 0
        self.reservations: dict[int, Any] = {}
        self.redemptions: dict[int, Any] = {}
        self.numbers = count(1)


class _Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/products":
            found = [p for p in _PRODUCTS if p["cents"] <= float(query.get("max_cents", "inf"))]
            self._reply(200, {"products": found[: int(float(query.get("limit", 50)))]})
        elif url.path == "/shipping":
            self.server.shipping_requests += 1
            if self.server.shipping_requests % 3:
                self._reply(503, {"error": "the carrier is busy"})
            else:
                self._reply(200, {"country": query["country"], "cents": 490, "days": 3})
        elif product := next((p for p in _PRODUCTS if url.path == f"/products/{p['sku']}"), None):
            self._reply(200, product)
        else:
            self._reply(404, {"error": "no such product"})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/payments":
            self.server.payments.append(body)  # and no reply
        elif self.path == "/parcels":
            self._reply(422, {"error": f"no carrier delivers to {body['country']}"})
        elif self.path == "/orders":
            self.server.orders.append(body)
            self._reply(201, {"order": len(self.server.orders), **body})
        else:
            number = next(self.server.numbers)
            self._kept(self.path)[number] = body
            self._reply(201, {"id": number})

    def do_DELETE(self) -> None:
        path, _, number = self.path.rpartition("/")
        self._reply(200 if self._kept(path).pop(int(number), None) else 404, {})

    def _kept(self, path: str) -> dict[int, Any]:
        return self.server.reservations if path == "/reservations" else self.server.redemptions

    def _reply(self, status: int, value: Any) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The tour does the talking."""
