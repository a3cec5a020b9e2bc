"""Authenticated encryption. `cryptography` is imported here, on first use, and so off the event loop."""

import os

_FORMAT = b"\x01"  # AES-256-GCM: this byte, a nonce, the ciphertext and its tag
_NONCE_BYTES = 12


def seal(key: bytes, plain: bytes, label: str) -> bytes:
    """The label is authenticated too, so that a value can't be moved under another name."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE_BYTES)
    return _FORMAT + nonce + AESGCM(key).encrypt(nonce, plain, _FORMAT + label.encode())


def unseal(key: bytes, sealed: bytes, label: str) -> bytes | None:
    """None if the key is wrong, or anything was changed."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    form, nonce, rest = sealed[:1], sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :]
    try:
        return AESGCM(key).decrypt(nonce, rest, form + label.encode())
    except (InvalidTag, ValueError):
        return None


def derive(master: str) -> bytes:
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return HKDF(SHA256(), 32, None, b"agent-reach vault").derive(master.encode())
