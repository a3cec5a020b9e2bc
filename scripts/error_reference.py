#!/usr/bin/env python3
"""Prints docs/errors.md from the list of codes."""

from agent_reach.core.codes import CODES

print("""# Errors

These are all the values of `error.code`. The layer says what went wrong: the request itself
(`intent`), a rule (`policy`), or the way to the backend (`dispatch`). Read `side_effect`, and not the
code, to learn whether anything was changed. `scripts/error_reference.py` writes this page.

| Code | Layer | HTTP | Meaning |
|---|---|---|---|""")
for name, code in CODES.items():
    print(f"| `{name}` | {code.layer} | {code.http_status} | {code.meaning} |")
