"""A2A's cards, events and replies, for `Backend` to send."""

import json

from .backend import reply
from .streams import CUT, SSE, streamed


def card(url, *skills):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    listed = [{"id": id, "description": "Acts."} for id in skills or ["act"]]
    return reply({"supportedInterfaces": [interface], "capabilities": {"streaming": True}, "skills": listed})


def task(state, *parts):
    made = {"artifacts": [{"artifactId": "a", "parts": parts}]} if parts else {}
    return {"task": {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}} | made}


def status(state):
    return {"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}}}


def artifact(text, append=False):
    made = {"artifactId": "a", "parts": [{"text": text}]}
    return {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": made, "append": append}}


def _envelope(value):
    return {"jsonrpc": "2.0", "id": 1} | (value if "error" in value else {"result": value})


def result(value):
    return reply(_envelope(value))


def error(code, message="No.", status=200):
    return reply(_envelope({"error": {"code": code, "message": message}}), status)


def events(*values):
    pieces = (value if value is CUT else f"data: {json.dumps(_envelope(value))}\n\n" for value in values)
    return streamed(*pieces, content_type=SSE)
