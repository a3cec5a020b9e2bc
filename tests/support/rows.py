"""Ledger rows, for the tests below the call path."""

from agent_reach.ledger.row import Row


def draft(store, number, now=1000.0, **fields):
    defaults = {
        "id": f"{int(now * 1000):012x}{number:020x}",
        "caller": "bot",
        "user": None,
        "tool": "pay",
        "backend": "api",
        "effect": "write",
        "declared": True,
        "on_repeat": "confirm",
        "revision": "1",
        "fingerprint": b"same",
        "twin": b"same",
        "looks_for_twin": False,
        "arguments": b"{}",
        "created": now,
        "state": "sent",
        "owner": store.owner,
        "due": now + 100,
    }
    return Row(**defaults | fields)
