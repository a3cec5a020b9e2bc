"""An MCP server with one tool, which ends as it is told to. As a program it speaks on stdio."""

import json
import sys
from pathlib import Path

_RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {}},
    "tools/list": {"tools": [{"name": "act", "inputSchema": {"type": "object"}}]},
}


def respond(message, folder):
    """The reply to a request; or else "drop" or "hang"."""
    outcome = {"error": {"code": -32601, "message": "No such method."}}
    if message["method"] in _RESULTS:
        outcome = {"result": _RESULTS[message["method"]]}
    elif message["method"] == "tools/call":
        how = message["params"]["arguments"]["how"]
        outcome = {"error": {"code": -32602, "message": "Not that."}}
        if how != "refuse":
            with (folder / "effects").open("a") as effects:
                effects.write("x")
            if how in ("drop", "hang"):
                return how
            outcome = {"result": {"content": [{"type": "text", "text": how}], "isError": how == "fail"}}
    return {"jsonrpc": "2.0", "id": message["id"]} | outcome


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        answer = respond(message, Path()) if "id" in message else "hang"
        if answer == "drop":
            break
        if answer != "hang":
            print(json.dumps(answer), flush=True)
