from pathlib import Path
from xmlrpc.client import Fault, dumps

from .http import Http
from support.backend import reply

WSDL = Path(__file__).parents[1] / "shop.wsdl"


def envelope(body, status=200):
    spaces = 'xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:t="urn:shop"'
    return reply(f"<e:Envelope {spaces}><e:Body>{body}</e:Body></e:Envelope>".encode(), status, "text/xml")


def fault(code, status=500):
    return envelope(
        f"<e:Fault><faultcode>e:{code}</faultcode><faultstring>No.</faultstring></e:Fault>", status
    )


class Soap(Http):
    def config(self, keys):
        backend = {"type": "soap", "spec": str(WSDL), "url": self.server.url, "overrides": {"act": keys}}
        return {"backends": {"up": backend}}

    def answers(self):
        return {"work": envelope("<t:acted/>"), "refuse": fault("Client"), "fail": fault("Server")}


class XmlRpc(Http):
    def config(self, keys):
        tool = {"name": self.tool, "backend": "up", "request": {"method": "act"}}
        return {"backends": {"up": {"type": "xmlrpc", "url": self.server.url}}, "tools": [tool | keys]}

    def answers(self):
        outcomes = {"work": (True,), "refuse": Fault(-32602, "No."), "fail": Fault(1, "Oops.")}
        return {
            k: reply(dumps(v, methodresponse=True).encode(), 200, "text/xml") for k, v in outcomes.items()
        }
