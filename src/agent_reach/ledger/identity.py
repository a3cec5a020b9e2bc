"""When two calls are the same."""

from hashlib import blake2b
from typing import Any

import msgspec

from ..core.jsontext import encode_sorted, exact_number, uncollected


def _whole_or_exact(text: str) -> Any:
    number = exact_number(text)
    return int(number) if isinstance(number, float) and number.is_integer() else number


_with_whole_numbers = msgspec.json.Decoder(float_hook=_whole_or_exact).decode


def canonical(value: Any) -> bytes:
    """JSON in which neither the order of keys nor 5 against 5.0 makes a difference."""
    text = encode_sorted(value)
    if b".0," in text or b".0}" in text or b".0]" in text:
        return encode_sorted(uncollected(_with_whole_numbers, text))
    return text


def key_digest(caller: str, user: str | None, key: str) -> bytes:
    return digest((caller, user, "key", key))


def digest(labels: tuple[str | None, ...], content: bytes = b"") -> bytes:
    return blake2b(encode_sorted(labels) + content, digest_size=16).digest()


def chain_of(caller: str, user: str | None, correlation_id: str) -> bytes:
    return digest((caller, user, "chain", correlation_id))
