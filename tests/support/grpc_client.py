"""A client of the gRPC interface, built from the published .proto as a user's would be."""

import json
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

grpc = pytest.importorskip("grpc")

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory  # noqa: E402
from google.rpc import status_pb2  # noqa: E402
from grpc_tools import protoc  # noqa: E402

PUBLISHED = Path(str(files("agent_reach"))) / "server/grpc/agent_reach.proto"
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


@cache
def compiled(proto):
    """Its descriptor set, its pool, and its messages by their short names."""
    includes = [proto.parent, files("grpc_tools") / "_proto", Path(status_pb2.__file__).parents[2]]
    with tempfile.NamedTemporaryFile() as output:
        flags = [*(f"-I{path}" for path in includes), "--include_imports", f"-o{output.name}"]
        assert protoc.main(["protoc", *flags, str(proto)]) == 0
        content = output.read()
    pool = descriptor_pool.DescriptorPool()
    classes = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(content).file, pool)
    short = {name.rpartition(".")[2]: kind for name, kind in classes.items()}
    return SimpleNamespace(descriptor_set=content, pool=pool, **short)


def as_answer(message):
    """In the form of REST's."""
    answer = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    answer["data"] = json.loads(answer.pop("data_json"))
    if error := answer.setdefault("error", None):
        error["details"] = json.loads(error.pop("details_json"))
        error["retry_after_ms"] = int(error["retry_after_ms"]) if "retry_after_ms" in error else None
    return answer | ({"chunks": message.chunks} if "chunks" in answer else {})


class GatewayClient:
    def __init__(self, address, key=None, ca=None):
        self.types = types = compiled(PUBLISHED)
        options = [*DIRECT, ("grpc.use_local_subchannel_pool", 1)]
        if ca:
            self.channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(ca), options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.metadata = [("authorization", f"Bearer {key}")] if key else []

        def method(kind, name, reply):
            path = f"/agent_reach.v1.Gateway/{name}"
            return kind(path, lambda m: m if type(m) is bytes else m.SerializeToString(), reply.FromString)

        self.invoke = method(self.channel.unary_unary, "Invoke", types.InvocationResponse)
        self.invoke_stream = method(self.channel.stream_stream, "InvokeStream", types.InvocationChunk)
        self.list_tools = method(self.channel.unary_unary, "ListTools", types.ListToolsResponse)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def request(self, name, arguments=None, **options):
        text = json.dumps(arguments or {}, ensure_ascii=False)
        return self.types.InvocationRequest(tool=name, arguments_json=text, **options)

    def call(self, name, arguments=None, metadata=(), timeout=None, **options):
        request = self.request(name, arguments, **options)
        return as_answer(self.invoke(request, metadata=[*self.metadata, *metadata], timeout=timeout))

    def tool_names(self):
        return [tool.name for tool in self.list_tools(b"", metadata=self.metadata).tools]
