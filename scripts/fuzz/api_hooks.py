"""Runs inside Schemathesis."""

import json
import os
from itertools import cycle

import schemathesis

_KNOWN = {name: cycle([*values, None]) for name, values in json.loads(os.environ["KNOWN"]).items()}


@schemathesis.hook
def before_call(context, case, kwargs):
    """Most paths name something that exists. No body names an address, which the gateway might dial."""
    for name in case.path_parameters or ():
        if name in _KNOWN and (value := next(_KNOWN[name])):
            case.path_parameters[name] = value
    if isinstance(case.body, dict) and "://" in (text := json.dumps(case.body, default=str)):
        case.body = json.loads(text.replace("://", ":"))
    if "wait_ms" in (case.query or ()):
        case.query["wait_ms"] = 1
