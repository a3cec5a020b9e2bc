"""A2A's messages as JSON in the form of revision 1.0, checked and translated from 0.3 by the SDK.

Protobuf holds every number as a double, so `data` and `metadata` are kept out of the SDK's way.
"""

from collections.abc import Callable
from typing import Any

from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as legacy
from a2a.types import a2a_pb2
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.message import Message
from msgspec import Raw

from ...core.peer import Json

VERSION_HEADER = "a2a-version"
CARD_PATH = "/.well-known/agent-card.json"
LEGACY_METHODS = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "CancelTask": "tasks/cancel",
    "SubscribeToTask": "tasks/resubscribe",
    "GetExtendedAgentCard": "agent/getAuthenticatedExtendedCard",
}

_WRAPPED = "data_part_compat"  # the SDK's mark on data that 0.3 can carry only inside an object


class Malformed(ValueError):
    pass


def read_event(event: Any, *, is_legacy: bool) -> Json:
    """A task, a message or an update, under the key that says which. Raises `Malformed`."""

    def convert(event: Json) -> Message:
        if not is_legacy:
            return ParseDict(event, a2a_pb2.StreamResponse(), ignore_unknown_fields=True)
        reply = legacy.SendStreamingMessageSuccessResponse.model_validate({"result": event})
        return conversions.to_core_stream_response(reply)

    if not (found := _through(event, lambda event: MessageToDict(convert(event)))):
        raise Malformed("it is neither a task nor a message")
    return found


def read_send(params: Any, *, is_legacy: bool) -> Json:
    """The parameters of `SendMessage`. Raises `Malformed`."""

    def convert(params: Json) -> Message:
        if not is_legacy:
            return ParseDict(params, a2a_pb2.SendMessageRequest(), ignore_unknown_fields=True)
        request = legacy.SendMessageRequest.model_validate({"id": 0, "params": params})
        return conversions.to_core_send_message_request(request)

    return _through(params, lambda params: MessageToDict(convert(params)))


def legacy_send(params: Json) -> Json:
    def convert(params: Json) -> Json:
        request = conversions.to_compat_send_message_request(
            ParseDict(params, a2a_pb2.SendMessageRequest()), 0
        )
        return request.params.model_dump(mode="json", by_alias=True, exclude_none=True)

    return _through(params, convert, to_legacy=True)


def legacy_event(event: Json) -> Json:
    def convert(event: Json) -> Json:
        reply = conversions.to_compat_stream_response(ParseDict(event, a2a_pb2.StreamResponse()))
        return reply.result.model_dump(mode="json", by_alias=True, exclude_none=True)

    return _through(event, convert, to_legacy=True)


def _through(message: Any, convert: Callable[[Json], Json], *, to_legacy: bool = False) -> Json:
    kept: list[Any] = []

    def hide(node: Any) -> Any:
        if type(node) is not dict:
            return list(map(hide, node)) if type(node) is list else node
        if "data" in node:
            node = _wrapped(node) if to_legacy else _unwrapped(node)
        hidden = {}
        for key, value in node.items():
            if key == "data" or (key == "metadata" and type(value) is dict):
                hidden[key] = {"kept": len(kept)}
                kept.append(value)
            elif key != "timestamp":  # unused here, and often written without a zone
                hidden[key] = hide(value)
        return hidden

    def restore(node: Any) -> Any:
        if type(node) is not dict:
            return list(map(restore, node)) if type(node) is list else node
        return kept[int(node["kept"])] if "kept" in node else {k: restore(v) for k, v in node.items()}

    if type(message) is not dict:
        raise Malformed("it is not a JSON object")
    try:
        converted: Json = restore(convert(hide(message)))
    except (ParseError, ValueError, TypeError) as error:
        raise Malformed(" ".join(str(error).split())[:300]) from None
    return converted


def _wrapped(part: Json) -> Json:
    if type(part["data"]) in (dict, Raw):  # which is an object, already encoded
        return part
    return part | {"data": {"value": part["data"]}, "metadata": {_WRAPPED: True}}


def _unwrapped(part: Json) -> Json:
    data, marks = part["data"], part.get("metadata")
    is_wrapped = type(marks) is dict and marks.get(_WRAPPED) and type(data) is dict
    return part | {"data": data.get("value")} if is_wrapped else part
