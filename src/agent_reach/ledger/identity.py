"""When two calls are the same."""

from hashlib import blake2b
from typing import Any

import msgspec

from ..core.jsontext import exact_number


def _whole_or_exact(text: str) -> Any:
    number = exact_number(text)
    return int(number) if isinstance(number, float) and number.is_integer() else number


_sorted_json = msgspec.json.Encoder(order="sorted", decimal_format="number").encode
_with_whole_numbers = msgspec.json.Decoder(float_hook=_whole_or_exact).decode


def canonical(value: Any) -> bytes:
    """JSON in which neither the order of keys nor 5 against 5.0 makes a difference."""
    text = _sorted_json(value)
    if b".0," in text or b".0}" in text or b".0]" in text:
        return _sorted_json(_with_whole_numbers(text))
    return text


def digest(labels: tuple[str | None, ...], content: bytes = b"") -> bytes:
    return blake2b(_sorted_json(labels) + content, digest_size=16).digest()
