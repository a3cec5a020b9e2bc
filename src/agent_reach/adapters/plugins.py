"""Types of backend that other packages add, by entry point."""

from importlib.metadata import entry_points

from ..config.source import SpecError
from .base import Adapter

GROUP = "agent_reach.adapters"


def added_types() -> set[str]:
    return entry_points(group=GROUP).names


def load_added(kind: str) -> type[Adapter]:
    """Only the package whose type a config names is imported. Raises `SpecError`."""
    found = list(entry_points(group=GROUP, name=kind))
    packages = " and ".join(sorted(entry.dist.name if entry.dist else entry.module for entry in found))
    if len({entry.value for entry in found}) > 1:
        raise SpecError(f"The type {kind!r} is added by both {packages}. Uninstall one.", "type")
    try:
        adapter = found[0].load()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise SpecError(
            f"The type {kind!r} can't be loaded from {packages}: {problem}. Reinstall it.", "type"
        ) from None
    if not (isinstance(adapter, type) and issubclass(adapter, Adapter)) or adapter.__abstractmethods__:
        raise SpecError(
            f"{found[0].value} of {packages} is not an Adapter with `bind`. Tell its author.", "type"
        )
    return adapter
