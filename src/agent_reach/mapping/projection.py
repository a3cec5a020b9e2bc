"""Field selection and summary lines for results."""

import re
from typing import Any

from ..config.source import SpecError
from ..core.jsontext import as_text
from .selector import MISSING, Selector

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_MAX_VALUE_LENGTH = 500

_Tree = dict[str, "_Tree | None"]


class Fields:
    """Keeps the named fields. `author.name` reaches into objects, and lists are seen through."""

    def __init__(self, names: list[str]) -> None:
        self._tree: _Tree = {}
        for name in sorted(names, key=lambda name: -name.count(".")):  # a whole field wins over its parts
            if name.startswith("$."):
                raise SpecError(f"fields takes dotted names. Write {name[2:]!r}.", names.index(name))
            *parents, leaf = name.split(".")
            branch: Any = self._tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[leaf] = None

    def __call__(self, value: Any) -> Any:
        return _keep(value, self._tree)


def _keep(value: Any, tree: _Tree | None) -> Any:
    if tree is None:
        return value
    if isinstance(value, list):
        return [_keep(item, tree) for item in value]
    if isinstance(value, dict):
        return {name: _keep(value[name], branch) for name, branch in tree.items() if name in value}
    return value


class Summary:
    """Text with `{title}` or `{$.items[0].title}` placeholders. `{#items}` is a count, `{#}` the result's."""

    def __init__(self, template: str) -> None:
        self._template = template
        self._selectors = {}
        for placeholder in _PLACEHOLDER.findall(template):
            path = placeholder.removeprefix("#")
            self._selectors[placeholder] = Selector(path if path.startswith("$") else f"$.{path}".rstrip("."))

    def __call__(self, data: Any) -> str:
        return _PLACEHOLDER.sub(lambda match: self._fill(match[1], data), self._template)

    def _fill(self, placeholder: str, data: Any) -> str:
        value = self._selectors[placeholder].select(data)
        if placeholder.startswith("#"):
            value = len(value) if isinstance(value, list | dict) else MISSING
        text = "(missing)" if value is MISSING else as_text(value)
        return text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "…"
