"""Bytes inside a JSON result."""

import base64
from typing import Any


def binary(content: bytes, content_type: str) -> dict[str, str]:
    return {"content_type": content_type, "encoding": "base64", "data": base64.b64encode(content).decode()}


def bytes_of(value: dict[str, str]) -> bytes:
    """Raises `ValueError`."""
    try:
        return base64.b64decode(value["data"], validate=True)
    except ValueError:
        raise ValueError("A value is marked as base64, and is not. Correct its `data`.") from None


def described(value: dict[str, str]) -> str:
    """For a reader who is not given the bytes."""
    return f"{len(value['data'].rstrip('=')) * 3 // 4:,} bytes of {value['content_type'][:100]}"


def is_binary(value: Any) -> bool:
    return (
        type(value) is dict
        and len(value) == 3
        and value.get("encoding") == "base64"
        and isinstance(value.get("content_type"), str)
        and isinstance(value.get("data"), str)
    )


def media_in(block: dict[str, Any]) -> dict[str, str] | None:
    """The bytes in an MCP content block, in the form above; None if it holds none."""
    if (kind := block.get("type")) not in ("image", "audio", "resource"):
        return None
    holder = block.get("resource") if kind == "resource" else block
    data = holder.get("data", holder.get("blob")) if isinstance(holder, dict) else None
    if not isinstance(holder, dict) or not isinstance(data, str):
        return None
    content_type = str(holder.get("mimeType") or "application/octet-stream")
    return {"content_type": content_type, "encoding": "base64", "data": data}
