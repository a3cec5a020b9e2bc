"""For installs.py: a small use of each extra's features, which raises `Failed` unless it works.

The test suite tries these features against real servers. Here the question is only whether an extra brings
all that they import, so a database or a broker is a stand-in that counts as reached once it is dialled.
"""

import json
import os
import re
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ECHO = {
    "backends": {"echo": {"type": "command", "command": ["echo", "it works"]}},
    "tools": [{"name": "echo", "description": "Repeat some words.", "backend": "echo", "effect": "read"}],
}
WSDL = """<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:s="http://schemas.xmlsoap.org/wsdl/soap/"
  xmlns:x="http://www.w3.org/2001/XMLSchema" xmlns:t="urn:t" targetNamespace="urn:t">
<message name="m"><part name="text" type="x:string"/></message>
<portType name="p"><operation name="Say"><input message="t:m"/><output message="t:m"/></operation></portType>
<binding name="b" type="t:p"><s:binding style="rpc" transport="http://schemas.xmlsoap.org/soap/http"/>
<operation name="Say"><s:operation soapAction=""/><input><s:body use="literal" namespace="urn:t"/></input>
<output><s:body use="literal" namespace="urn:t"/></output></operation></binding>
<service name="s"><port name="p" binding="t:b"><s:address location="URL"/></port></service></definitions>"""


class Failed(Exception):
    pass


class StandIn(BaseHTTPRequestHandler):
    """Echoes a POST, and hangs up on any other protocol."""

    timeout = 0.5

    def handle(self):
        self.server.dialled.set()
        try:
            if self.rfile.peek(4).startswith(b"POST"):
                self.handle_one_request()
        except OSError:
            return

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", self.headers["content-type"])
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class User(ExitStack):
    """Works in an empty folder, with one installation and one stand-in server."""

    def __init__(self, env):
        super().__init__()
        self._python = env / "bin/python"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), StandIn))
        self.server.dialled = threading.Event()
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(self.server.shutdown)
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}"
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("AGENT_REACH", "AWS", "PYTHON"))
        }
        self.variables = inherited | {
            "AWS_ACCESS_KEY_ID": "stand-in",
            "AWS_SECRET_ACCESS_KEY": "stand-in",
            "AWS_EC2_METADATA_DISABLED": "true",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "MODEL_KEY": "stand-in",
        }

    def run(self, *command):
        options = {"cwd": self.folder, "env": self.variables, "text": True, "input": "a-value"}
        done = subprocess.run(command, **options, capture_output=True, timeout=300)
        if done.returncode:
            raise Failed(done.stdout + done.stderr)
        return done.stdout + done.stderr

    def python(self, program):
        return self.run(self._python, "-c", program)

    def config(self, sections, name="reach-config.json"):
        (self.folder / name).write_text(json.dumps(sections))

    def cli(self, sections, *arguments, says=""):
        self.config(sections)
        said = self.run(self._python, "-m", "agent_reach", *arguments)
        if says not in said:
            raise Failed(said)

    def dials(self, sections, *arguments):
        said = "Nothing was dialled."
        try:
            self.cli(sections, *arguments, says="\0")
        except Failed as failed:
            said += str(failed)
        if not self.server.dialled.is_set() or "No module named" in said:
            raise Failed(said)

    @contextmanager
    def serving(self, sections):
        """Gives the line in which the gateway says where it listens."""
        self.config(sections | {"state_dir": "served"}, "served.json")
        start = [self._python, "-m", "agent_reach", "start", "--config", "served.json", "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(start, cwd=self.folder, env=self.variables, **pipes) as gateway:
            said = ""
            try:
                for line in gateway.stdout:
                    if line.startswith("Agent-Reach serves"):
                        yield line
                        return
                    said += line
                raise Failed(said)
            finally:
                gateway.terminate()


def backend(**keys):
    return {"backends": {"b": keys}}


def lazy_libraries(user):
    """These are imported at their first use, and a newer Python may have got other versions of them."""
    profile = {"success_indicator": "size(a) == 1", "data_path": "$.a[?match(@, 'it.*')]"}
    tool = ECHO["tools"][0] | {"request": {"output": "json"}, "output_profile": profile}
    config = {"backends": {"echo": {"type": "command", "command": ["echo", '{"a": ["it works"]}']}}}
    user.cli(config | {"tools": [tool]}, "call", "echo", says='[\n  "it works"')
    user.cli(ECHO, "search", "repeating", says="echo")
    user.cli({}, "secret", "set", "a/b")


def a2a_backend(user):
    user.cli(backend(type="a2a", url=user.url, start_wait_ms=0), "check")


def a2a_both_ways(user):
    with user.serving(ECHO | {"a2a": {"tools": ["echo"]}}) as line:
        agent = backend(type="a2a", url=re.search(r"http\S+", line)[0], start_wait_ms=60_000)
        user.cli(agent, "call", "b.echo", '{"data": {}}', says="it works")


def grpc_from_a_proto_file(user):
    proto = ROOT / "src/agent_reach/server/grpc/agent_reach.proto"
    user.cli(backend(type="grpc", url=f"grpc://{user.address}", proto=str(proto)), "tools", says="ListTools")


def grpc_both_ways(user):
    with user.serving(ECHO | {"server": {"grpc": {"port": 0}}}) as line:
        service = backend(type="grpc", url="grpc://" + re.search(r"gRPC: ([\d.:]+)", line)[1])
        user.cli(service, "call", "b.Gateway.Invoke", '{"tool": "echo"}', says="it works")


def soap_call(user):
    (user.folder / "say.wsdl").write_text(WSDL.replace("URL", user.url))
    user.cli(backend(type="soap", spec="say.wsdl"), "call", "b.Say", '{"text": "it works"}', says="it works")


def sql(scheme):
    def sql_call(user):
        database = backend(type="sql", url=f"{scheme}://ann@{user.address}/stock", free_form="read")
        user.dials(database, "call", "b.describe")

    return sql_call


def store(key, url):
    def shared_store(user):
        user.variables["STORE_URL"] = url.format(user.address)
        user.dials(ECHO | {"store": {key: "env:STORE_URL"}}, "call", "echo")

    return shared_store


def model(provider):
    def chat(user):
        entry = {"provider": provider, "model": "m", "base_url": user.url, "api_key_env": "MODEL_KEY"}
        user.dials(ECHO | {"model": entry | {"max_retries": 0}}, "chat", "hello")

    return chat


def framework(module, function):
    def framework_tools(user):
        user.config(ECHO)
        user.python(
            f"from agent_reach.integrations.{module} import {function} as f; assert f('reach-config.json')"
        )

    return framework_tools


def broker(scheme):
    def event_broker(user):
        main = {"url": f"{scheme}://{user.address}", "publish": ["*"]}
        tool = {"name": "tell", "backend": "b", "request": {"event": "Told"}}
        config = backend(type="events") | {"tools": [tool], "events": {"brokers": {"main": main}}}
        with user.serving(config):
            if not user.server.dialled.wait(30):
                raise Failed("Nothing was dialled.")

    return event_broker


def protobuf_spans(user):
    user.dials(ECHO | {"traces": {"url": user.url, "protocol": "http/protobuf"}}, "call", "echo")


def kms_key(user):
    kms = {"key_id": "alias/reach", "region": "eu-west-1", "endpoint_url": user.url}
    user.dials({"vault": {"kms": kms}}, "secret", "set", "a/b")


def backup_resolver(user):
    user.cli(ECHO | {"egress": {"dns": {"backup": [user.address]}}}, "call", "echo")


def search_by_meaning(user):
    user.config(ECHO | {"search": {"embeddings": True}})
    user.python("""
import asyncio, agent_reach
async def main():
    async with agent_reach.Gateway.from_config() as gateway:
        await gateway.finder.prepare("parrot")
        assert await gateway.search("parrot")
asyncio.run(main())""")


USES = {
    "a2a": [a2a_backend, a2a_both_ways],
    "anthropic": [model("anthropic")],
    "aws": [kms_key],
    "dns": [backup_resolver],
    "embeddings": [search_by_meaning],
    "grpc": [grpc_from_a_proto_file, grpc_both_ways],
    "langchain": [framework("langchain", "reach_tools")],
    "mysql": [sql("mysql")],
    "nats": [broker("nats")],
    "openai": [model("openai")],
    "openai-agents": [framework("openai_agents", "reach_tools")],
    "otlp": [protobuf_spans],
    "postgres": [sql("postgresql"), store("database", "postgresql://ann@{}/reach")],
    "pydantic-ai": [framework("pydantic_ai", "reach_toolset")],
    "redis": [store("redis", "redis://{}"), broker("redis")],
    "soap": [soap_call],
}
