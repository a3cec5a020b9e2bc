"""The section `store`."""

import re
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import asdict

from ..core.references import read_reference
from ..store.store import Store
from .settings import StoreSettings
from .source import Source

_is_local_reference = re.compile(r"(env|file):\s*\S").match


def check_store(settings: StoreSettings, source: Source) -> bool:
    """Whether its database can be tried."""
    faulty = [key for key, value in asdict(settings).items() if value and not _is_local_reference(value)]
    for key in faulty:
        source.at(key).fault(
            "This URL may hold a password, and is needed before the vault opens. Write env:NAME or file:PATH."
        )
    if settings.database and not find_spec("psycopg"):
        source.at("database").fault("PostgreSQL needs psycopg. Install the extra `postgres`.")
        source.report.raise_faults()
    if settings.redis and not find_spec("redis"):
        source.at("redis").fault("Redis needs its client. Install the extra `redis`.")
    return "database" not in faulty


def open_store(settings: StoreSettings, folder: Path, state_dir: Path) -> Store:
    return Store(state_dir, partial(_url, settings.database, folder) if settings.database else None)


def _url(reference: str, folder: Path) -> str:
    """Some commands run in spite of a config's faults, and must not print a literal URL."""
    return read_reference(reference, folder) if _is_local_reference(reference) else ""
