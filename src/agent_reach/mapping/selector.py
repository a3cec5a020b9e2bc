"""RFC 9535 JSONPath."""

from typing import Any, Final

from ..config.source import SpecError

MISSING: Final = object()


class Selector:
    def __init__(self, path: str) -> None:
        import jsonpath_rfc9535

        try:
            self._query = jsonpath_rfc9535.compile(path)
        except (jsonpath_rfc9535.JSONPathError, RecursionError) as error:
            raise SpecError(
                f"{path!r} is not a JSONPath ({error}). Write it like $.items[0].id or $['odd-name']."
            ) from None
        self.path = path
        self.is_singular = self._query.singular_query()

    def select(self, value: Any) -> Any:
        """The one value that a singular path names, or MISSING. Any other path gives a list."""
        found = [node.value for node in self._query.finditer(value)]
        if self.is_singular:
            return found[0] if found else MISSING
        return found
