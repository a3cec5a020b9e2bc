"""Fixtures that run a test once on SQLite and once on PostgreSQL."""

import pytest

from agent_reach.config.settings import StoreSettings
from agent_reach.config.store import open_store

from .gateways import config_for, write_config


def section_for(url, folder):
    (path := folder / "database.url").write_text(url)
    return {"store": {"database": f"file:{path}"}}


@pytest.fixture(params=["sqlite", "postgres"])
def store_section(request, tmp_path):
    """To merge into a config."""
    if request.param == "sqlite":
        return {}
    return section_for(request.getfixturevalue("postgres").new_database(), tmp_path)


@pytest.fixture
def new_store(store_section, tmp_path):
    """Each call gives one more process's view of the same store."""
    made = []

    def make():
        settings = StoreSettings(**store_section.get("store", {}))
        made.append(open_store(settings, tmp_path, tmp_path / ".reach"))
        return made[-1]

    yield make
    for store in made:
        if store.pool:
            store.pool.close()


@pytest.fixture
def store(new_store):
    return new_store()


def node_config(folder, name, url, backend, *tools, **sections):
    """A node shares nothing with the others but the database at `url`."""
    (folder := folder / name).mkdir(exist_ok=True)
    return write_config(folder, config_for(backend.url, *tools, **sections, **section_for(url, folder)))
