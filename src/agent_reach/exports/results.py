"""An answer as text and images, ready to be put in any provider's message."""

import base64
import re
from collections.abc import Container
from typing import Any, NamedTuple

from ..core import wording
from ..core.binary import described, is_binary, media_in
from ..core.jsontext import as_text, encode
from ..core.response import InvocationResponse
from .calls import ToolCall

MAX_IMAGE_CHARACTERS = 5 * 2**20  # Anthropic's limit, which is the lowest
MAX_MEDIA = 20  # in one result
_SHORT_MEDIA = 64  # characters that could occur in the text by chance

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
    original = answer.original or {}
    blocks = original.get("content") or original.get("media", [])
    media = (
        [answer.payload] if is_binary(answer.payload) else [found for found in map(media_in, blocks) if found]
    )
    texts, images = wording.outcome(answer), []
    if media and "content" in original and "structuredContent" not in original:
        # The data is an MCP server's list of blocks.
        texts += [as_text(block.get("text", block)) for block in blocks if not media_in(block)]
    elif not answer.error and not is_binary(answer.payload):
        texts.append(_without(media, answer.payload))
    for each in media[:MAX_MEDIA]:
        # An error may hold text alone.
        if answer.ok and (kind := _image_kind(each["data"])) in image_kinds:
            images.append(Image(f"image/{kind}", each["data"]))
            texts.append(f"The tool gave {described(each)}, attached here.")
        else:
            texts.append(f"The tool gave {described(each)}, which can't be shown to you here.")
    if len(media) > MAX_MEDIA:
        texts.append(f"It gave {len(media) - MAX_MEDIA:,} more files, which are left out.")
    return Result(call, "\n".join(texts + wording.remarks(answer)), images, not answer.ok)


def _without(media: list[dict[str, str]], data: Any) -> str:
    """The data as text. An MCP server may repeat its media there, outside the token budget."""
    text = as_text(data)
    for each in media:
        text = text.replace(each["data"], "(given separately)") if len(each["data"]) > _SHORT_MEDIA else text
    return text if text.strip() else encode(data).decode()


def _image_kind(data: str) -> str:
    """Empty for anything that a provider would refuse."""
    try:
        match = len(data) <= MAX_IMAGE_CHARACTERS and _SIGNATURES.match(base64.b64decode(data, validate=True))
    except ValueError:
        return ""
    return str(match.lastgroup) if match else ""
