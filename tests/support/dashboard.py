"""An operator at the dashboard without a browser: it keeps a cookie and sends forms."""

import html
import http.client
import re
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlencode

KEY = "the-operator-key"
OPERATOR = {"AGENT_REACH_OPERATOR_KEY": KEY}


class Operator:
    def __init__(self, server, cookie="", csrf=""):
        self.server, self.cookie, self.csrf = server, cookie, csrf

    def request(self, method, address, form=None, **headers):
        headers = {"cookie": self.cookie} | {name.replace("_", "-"): v for name, v in headers.items()}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=60)) as connection:
            # One name for all nodes, as behind a load balancer.
            connection.request(method, f"/ui/{address}", form and urlencode(form), {"host": "gw"} | headers)
            response = connection.getresponse()
            body = response.read().decode()
        text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
        return SimpleNamespace(status=response.status, headers=response.headers, html=body, text=text)

    def get(self, address):
        return self.request("GET", address)

    def post(self, address, **form):
        """It follows a redirect."""
        reply = self.request("POST", address, {"csrf": self.csrf} | form)
        return self.get(reply.headers["location"].removeprefix("./")) if reply.status == 303 else reply

    def sign_in(self, key=KEY, name="Operator 1"):
        reply = self.request("POST", "sign-in", {"key": key, "name": name})
        self.cookie = reply.headers["set-cookie"].partition(";")[0]
        self.csrf = field(self.get("audit"), "csrf")
        return self

    def at(self, server):
        return Operator(server, self.cookie, self.csrf)

    @property
    def is_signed_in(self):
        return {200: True, 303: False}[self.get("audit").status]


def field(page, name):
    return re.search(rf'name="{name}" value="(\w+)"', page.html)[1]
