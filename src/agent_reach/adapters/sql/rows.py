"""A result's rows as JSON objects, within the limits of rows and bytes."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from math import isfinite
from typing import Any, NamedTuple

from ...core import jsontext, verdicts
from ...core.binary import binary
from ...core.response import InvocationResponse
from ...credentials.scrubber import SCRUBBED, Scrubber

_BATCH_BYTES = 2**17


class Rows(NamedTuple):
    columns: list[str]
    values: Iterator[Sequence[Any]]


def collect(rows: Rows, max_rows: int, max_bytes: int, secrets: Scrubber) -> InvocationResponse:
    """It reads at most one row past `max_rows`, and stops when `max_bytes` is passed."""
    names, data, size, count, scrubbed = _distinct(rows.columns), list[Any](), 0, 1, False
    names_size = len(jsontext.encode(names))
    while len(data) < max_rows and (batch := list(islice(rows.values, min(count, max_rows - len(data))))):
        text, kinds = jsontext.encode(batch), set(map(type, chain.from_iterable(batch)))
        if (size := size + len(text) + names_size * len(batch)) > max_bytes:
            return verdicts.oversized("The result is", max_bytes)
        if bytes in kinds or list in kinds or (float in kinds and b"null" in text):
            batch = [_as_json(row) for row in batch]
        if secrets.occurs_in(text) and (clean := [secrets.scrub_value(list(row)) for row in batch]):
            scrubbed, batch = scrubbed or clean != list(map(list, batch)), clean
        data += map(dict, map(zip, repeat(names), batch))
        count = min(4 * count, _BATCH_BYTES * len(batch) // len(text) + 1)
    verdict = verdicts.applied(data)
    if len(data) == max_rows and next(rows.values, None) is not None:
        verdict.warnings.append(
            f"The result is truncated: these are only the first {max_rows:,} rows (max_rows), "
            "and there are more. Narrow the query, or read it in pages."
        )
    if scrubbed:
        verdict.warnings.append(SCRUBBED)
    return verdict


def _as_json(value: Any) -> Any:
    if type(value) is bytes:
        return binary(value, "application/octet-stream")
    if type(value) is float and not isfinite(value):
        return jsontext.NOT_FINITE[repr(value)]
    return list(map(_as_json, value)) if isinstance(value, list | tuple) else value


def _distinct(columns: list[str]) -> list[str]:
    """A join often has two columns of one name, and an object would keep only the last."""
    if len(taken := set(columns)) == len(columns):
        return columns
    names: dict[str, None] = {}
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in taken):
            name = f"{column}_{(number := number + 1)}"
        names[name] = None
    return list(names)
