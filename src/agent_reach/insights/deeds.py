"""Tells a guessed name that means a tool from one that only looks like it, by its English verb."""

from ..core.nearest import words_of
from ..registry.tool import Tool

_READING = {0}
_DEEDS = [
    set(words.split())
    for words in (
        "get find list search read fetch lookup show check query view count track",
        "create add new make insert place submit reserve send pay charge buy",
        "update set edit change modify patch move rename",
        "delete remove cancel drop destroy revoke refund release undo stop",
    )
]


def asks_for_another_deed(name: str, tool: Tool) -> bool:
    """With `delete_order` for an alias of `get_order`, an agent would be told that it had deleted it."""
    asked, done = (
        {deed for deed, words in enumerate(_DEEDS) if not words.isdisjoint(words_of(text[:200]).split())}
        for text in (name, tool.name)
    )
    if tool.effect == "read":
        return bool(asked) and not asked & (done | _READING)
    return bool(asked) and not asked & done and (bool(done) or asked == _READING)
