"""The manual stays true to the code."""

import re
import subprocess
import sys

import pytest

from agent_reach.config import document
from agent_reach.config.settings import Settings
from agent_reach.config.source import File, Report, Source
from agent_reach.config.tool import ToolKeys

from support.backend import reply
from support.gateways import ROOT, cli, serve, write_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("script", "page"), [("error_reference.py", "errors.md"), ("config_reference.py", "config-reference.md")]
)
def test_a_generated_page_is_current(script, page):
    printed = subprocess.run([sys.executable, ROOT / "scripts" / script], capture_output=True, check=True)
    is_current = (ROOT / "docs" / page).read_bytes() == printed.stdout
    assert is_current, f"Run: python scripts/{script} > docs/{page}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_yaml_examples_use_real_keys(page):
    for block in blocks(page, "yaml"):
        for value in document.parse(block.encode()):
            source = Source(value, File(page), Report())
            if isinstance(value, dict) and "name" not in value:
                source.parse(Settings if value.keys() & set(Settings.__struct_fields__) else ToolKeys)
            assert not source.report.faults, block


def test_the_readmes_example_runs(tmp_path, backend):
    [config], [program] = blocks(PAGES[0], "yaml")[:1], blocks(PAGES[0], "python")[:1]
    backend.script("/books/9780141439518", reply({"title": "Emma"}))
    path = write_config(tmp_path, config.replace("http://127.0.0.1:9000", backend.url))
    assert cli("check", cwd=tmp_path).returncode == 0
    with serve(path) as server:
        code = program.replace("http://localhost:8080", server.url)
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "succeeded {'title': 'Emma'}\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w/.-]*\.md|)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / name if name else page).read_text("utf-8"))
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []
