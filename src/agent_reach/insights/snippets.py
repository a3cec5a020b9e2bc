"""Suggested config, ready to paste."""

import json
from typing import Any

import yaml

from ..core.jsontext import encode


def as_yaml(value: dict[str, Any]) -> str:
    plain = json.loads(encode(value))  # no decimals, and no anchors for what is shared
    is_nested = any(type(item) in (dict, list) for item in plain.values())
    style = None if is_nested else False  # None writes the innermost level on one line
    return yaml.safe_dump(plain, allow_unicode=True, sort_keys=False, default_flow_style=style, width=100)
