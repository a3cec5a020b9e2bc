"""The manual's pages, and the examples in them."""

import re

from agent_reach.config import document
from agent_reach.config.settings import Settings

from .gateways import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def configs(page):
    """Each YAML example as a whole config. One that shows some keys of a tool gets a tool around them."""
    for block in blocks(page, "yaml"):
        for value in document.parse(block.encode()):
            if value.keys() <= set(Settings.__struct_fields__):
                yield value
            else:
                tool = {"name": "t", "backend": "b"} | value
                yield {"backends": {tool["backend"]: {"type": "http"}}, "tools": [tool]}
