import os

import pytest
from hypothesis import settings

from support.backend import Backend
from support.databases import MariaDb
from support.servers import Postgres, Redis
from support.stores import new_store, store, store_section  # noqa: F401

# No framework or SDK may report to its maker.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already run side by side

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would be skipped.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"Skips are not allowed: {report.longrepr}"
    return report


@pytest.fixture
def backend():
    with Backend() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    """Shared, so take `postgres.new_database()`. A test that stops or pauses one starts its own."""
    with Postgres() as server:
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    """Shared, so take `mariadb.new_database()`."""
    with MariaDb() as server:
        yield server
