"""A small shop service with the faults that real ones have. It knows nothing of the gateway."""

import json
import random
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import yaml

PRODUCTS: list[dict[str, Any]] = [
    {"sku": "TEA-1", "name": "Green tea", "cents": 450, "stock": 12},
    {"sku": "MUG-2", "name": "Stoneware mug", "cents": 1200, "stock": 4},
    {"sku": "POT-3", "name": "Iron teapot", "cents": 5900, "stock": 1},
]
CLOSED_VOUCHER = "GIFT-LAST"  # it is closed once spent, so no money can be put back on it

_OUTAGE_S, _OUTAGE_EVERY_S = 45, 300


class Shop(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.orders: list[Any] = []
        self.payments: list[Any] = []
        self.shipping_requests = 0
        self.reservations: dict[int, Any] = {}
        self.redemptions: dict[int, Any] = {}
        self.numbers = count(1)
        self.opened: float | None = None  # from then on it takes its time, and has outages

    @property
    def has_outage(self) -> bool:
        return self.opened is not None and (time.monotonic() - self.opened) % _OUTAGE_EVERY_S < _OUTAGE_S


class _Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        path, query = url.path, dict(parse_qsl(url.query))
        sku = query.get("sku", path.removeprefix("/products/"))
        product = next((p for p in PRODUCTS if p["sku"] == sku), None)
        if path.startswith("/west/") and self.server.has_outage:
            self._reply(503, {"error": "the database is restarting"})
        elif path.endswith("/healthz"):
            self._reply(200, {})
        elif path == "/openapi.json":
            self._reply(200, yaml.safe_load(files(__package__).joinpath("openapi.yaml").read_bytes()))
        elif path == "/products":
            found = [p for p in PRODUCTS if p["cents"] <= float(query.get("max_cents", "inf"))]
            self._reply(200, {"products": found[: int(float(query.get("limit", 50)))]}, usual_ms=35)
        elif path == "/shipping":
            self.server.shipping_requests += 1
            if self.server.shipping_requests % 3:
                self._reply(503, {"error": "the carrier is busy"})
            else:
                self._reply(200, {"country": query["country"], "cents": 490, "days": 3})
        elif product:
            self._tell_of(product, path)
        else:
            self._reply(404, {"error": "no such product"})

    def _tell_of(self, product: dict[str, Any], path: str) -> None:
        is_new = path.startswith("/v2/")
        if path.endswith("/stock"):
            self._reply(200, {"sku": product["sku"], "in_stock": product["stock"]})
        elif path.startswith("/reviews/"):
            hangs = path.endswith("/summary") and random.random() < (0.4 if self.server.has_outage else 0.04)
            self._reply(200, {"stars": 4.6, "reviews": 128}, usual_ms=2000 if hangs else 70)
        elif is_new and random.random() < 0.15:
            self._reply(422, {"error": "the model has no vector for this product"})
        elif path.endswith("/recommendations"):
            others = [other["sku"] for other in PRODUCTS if other is not product]
            self._reply(200, {"goes_with": others}, usual_ms=30 if is_new else 90)
        else:
            self._reply(200, product)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/payments":
            self.server.payments.append(body)
            if not body["order"].endswith("7"):  # else no reply
                self._reply(201, {"charged": body["cents"]}, usual_ms=160)
        elif self.path == "/parcels" and body["country"] == "AQ":
            self._reply(422, {"error": f"no carrier delivers to {body['country']}"})
        elif self.path == "/receipts" and "@" not in body["email"]:
            self._reply(422, {"error": "that is no address"})
        elif self.path == "/orders":
            self.server.orders.append(body)
            self._reply(201, {"order": f"A-{1000 + len(self.server.orders)}", **body}, usual_ms=45)
        else:
            number = next(self.server.numbers)
            self._kept(self.path)[number] = body
            self._reply(201, {"id": number})

    def do_DELETE(self) -> None:
        path, _, number = self.path.rpartition("/")
        if self._kept(path).get(int(number), {}).get("voucher") == CLOSED_VOUCHER:
            self._reply(409, {"error": "the voucher is closed"})
        else:
            self._reply(200 if self._kept(path).pop(int(number), None) else 404, {})

    def _kept(self, path: str) -> dict[int, Any]:
        return {"/reservations": self.server.reservations, "/redemptions": self.server.redemptions}.get(
            path, {}
        )

    def _reply(self, status: int, value: Any, usual_ms: float = 12) -> None:
        if self.server.opened is not None:
            time.sleep(usual_ms * random.lognormvariate(0, 0.45) / 1000)
        body = json.dumps(value).encode()
        with suppress(ConnectionError):  # the gateway has stopped waiting
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The tour does the talking."""
