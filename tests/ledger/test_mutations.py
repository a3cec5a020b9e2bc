"""`scripts/mutations.py` is slow, and so seldom run. This keeps it from falling behind the code."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MUTATIONS = runpy.run_path(str(ROOT / "scripts/mutations.py"))["MUTATIONS"]


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_finds_its_place(name):
    for file, text, _ in MUTATIONS[name]:
        assert (ROOT / "src/agent_reach" / file).read_text().count(text) == 1
