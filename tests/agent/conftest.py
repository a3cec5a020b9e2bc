import pytest

from support.gateways import config_for, tool, write_config

FIND = tool(
    "shelf.find", "GET", "/find", {"title": {"type": "string"}}, ["title"], effect="read", group="shelf",
    description="Look a book up by its title.",
)  # fmt: skip
PAY = tool("pay", "POST", "/pay", {"cents": {"type": "integer"}}, ["cents"], effect="write", group="money")


@pytest.fixture
def configure(tmp_path, backend):
    """Writes a config with a read, a declared write and any other tools."""
    return lambda *tools, **sections: write_config(
        tmp_path, config_for(backend.url, FIND, PAY, *tools, **sections)
    )
