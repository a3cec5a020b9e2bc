"""Loads the module that a backend names."""

import hashlib
import importlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from ...config.source import SpecError


def file_of(name: str, folder: Path) -> Path | None:
    return folder / os.path.expanduser(name) if name.endswith(".py") else None


def load_module(name: str, folder: Path) -> ModuleType:
    """A file is run anew each time, and a dotted name is imported as usual. Raises `SpecError`."""
    file = file_of(name, folder)
    if file and not file.is_file():
        raise SpecError(f"There is no file {file}. Correct `module`.", "module")
    # Last on the path, so that it shadows no installed package.
    if (home := str(file.parent if file else folder)) not in sys.path:
        sys.path.append(home)
    importlib.invalidate_caches()
    try:
        return _run(file) if file else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(home)]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        fix = "Install it, or correct its name" if isinstance(error, ModuleNotFoundError) else "Mend it"
        raise SpecError(
            f"{name} can't be imported{place}: {type(error).__name__}: {error}. {fix}.", "module"
        ) from None


def _run(file: Path) -> ModuleType:
    """From its source: cached bytecode can miss an edit that is made within a second."""
    place = hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:8]
    module = ModuleType(f"{file.stem}_{place}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and type hints look there
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
