"""An answer as text and images, ready to be put in any provider's message."""

import base64
import re
from collections.abc import Container
from typing import Any, NamedTuple

from ..core import wording
from ..core.binary import described, is_binary
from ..core.jsontext import as_text, encode
from ..core.response import InvocationResponse
from .calls import ToolCall

MAX_IMAGE_CHARACTERS = 5 * 2**20  # Anthropic's limit, which is the lowest

# A provider refuses the whole request, and each one after it, over an image with the wrong label.
_SIGNATURES = re.compile(rb"(?s)(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)")


class Image(NamedTuple):
    media_type: str
    data: str  # base64


class Result(NamedTuple):
    call: ToolCall
    text: str  # never empty
    images: list[Image]
    is_error: bool


def result(call: ToolCall, answer: InvocationResponse, image_kinds: Container[str]) -> Result:
    texts, images = wording.outcome(answer), []
    if is_binary(data := answer.payload):
        kind = _image_kind(data)
        what = f"The result is {described(data)}"
        if kind in image_kinds and len(data["data"]) <= MAX_IMAGE_CHARACTERS:
            images.append(Image(f"image/{kind}", data["data"]))
            texts.append(f"{what}, which is attached.")
        else:
            texts.append(f"{what}, which can't be shown to you here. The call itself succeeded.")
    elif answer.ok or (data is not None and not answer.error):
        texts.append(text if (text := as_text(data)).strip() else encode(data).decode())
    return Result(call, "\n".join(texts + wording.remarks(answer)), images, not answer.ok)


def _image_kind(binary: dict[str, Any]) -> str:
    try:
        match = _SIGNATURES.match(base64.b64decode(binary["data"][:16]))
    except ValueError:
        return ""
    return str(match.lastgroup) if match else ""
