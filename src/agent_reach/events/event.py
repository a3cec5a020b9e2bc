"""An event: as it is checked, as it is stored, and as a handler sees it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NoReturn

from msgspec import Raw, Struct

from ..config.source import SpecError
from ..core import jsontext
from ..core.caller import wildcards
from ..core.calls import declined
from ..core.clock import timestamp
from ..core.event_types import OWN, is_type
from ..ledger.identity import digest

_is_generated = re.compile(r"[0-9a-f]{32}").fullmatch
_hop = re.compile(r"event (\d{1,4}): ").match
_MAX_ID = 255

# In a list, so that a task which outlives the delivery that started it stops counting.
_depth: ContextVar[Sequence[int]] = ContextVar("event_depth", default=(0,))


class Envelope(Struct, kw_only=True, omit_defaults=True):
    type: str
    event_id: str
    at: float
    data: Raw
    hops: int = 0  # how many events led to this one
    caller: str | None = None  # of the tool that published it
    user: str | None = None
    broker: str = ""  # the subscriber's name of the broker that it came from
    trace: dict[str, Any] = {}

    @property
    def key(self) -> str:
        """The same for every copy. Generated ids sort by time, and keeping that keeps the index compact."""
        if _is_generated(self.event_id):
            return self.event_id + _type_key(self.type)
        return digest((self.type, self.event_id)).hex()

    @property
    def hop(self) -> str:
        """Stands for the whole chain in a call's `hops`, which jobs, flows and other gateways carry."""
        return f"event {self.hops + 1}: {self.type}"

    def read_data(self) -> dict[str, Any]:
        text = bytes(self.data)
        data: dict[str, Any] = jsontext.decode(text, len(text))
        return data

    def heading(self) -> dict[str, Any]:
        return {"type": self.type, "event_id": self.event_id, "timestamp": timestamp(self.at)}


class Event(dict[str, Any]):
    """What a handler gets: its own copy of the data, with the facts about the event as attributes."""

    def __init__(self, envelope: Envelope) -> None:
        super().__init__(envelope.read_data())
        self.type, self.event_id = envelope.type, envelope.event_id
        self.caller, self.user = envelope.caller, envelope.user
        self._at = envelope.at

    @property
    def data(self) -> dict[str, Any]:
        return self

    @property
    def timestamp(self) -> str:
        return timestamp(self._at)


class Published(Struct):
    event_id: str
    subscribers: int
    duplicate: bool  # every subscriber had it already


def refuse(code: str, message: str) -> NoReturn:
    raise declined(code, message)


def checked_id(event_id: object) -> str:
    text = str(event_id) if type(event_id) is int or hasattr(event_id, "urn") else event_id  # or a UUID
    if not (isinstance(text, str) and 0 < len(text) <= _MAX_ID and text.isprintable()):
        refuse("invalid_arguments", f"An event_id is a whole number, or a text of 1 to {_MAX_ID} characters.")
    return text


def patterns_of(written: str | Sequence[str]) -> tuple[str, ...]:
    """Raises `SpecError`."""
    patterns = tuple(written) if isinstance(written, list | tuple) else (written,)
    for pattern in patterns:
        if not isinstance(pattern, str) or not is_type(pattern.replace("*", "x")):
            raise SpecError(
                f"{pattern!r} can match no event. Write a type such as LoanCreated; `*` stands for any text."
            )
    return patterns


@lru_cache(1024)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    """The gateway's own events go only to those who ask for them, so `*` leaves them out."""
    own, any_other = wildcards(p for p in patterns if p.startswith(OWN)), wildcards(patterns)
    return lambda type: (own if type.startswith(OWN) else any_other).fullmatch(type)


def depth(hops: Sequence[str] = ()) -> int:
    """How many events have led to the code that is running, or to the call with these hops."""
    return max([_depth.get()[0], *(int(found[1]) for found in map(_hop, hops) if found)])


@contextmanager
def caused_by(event: Envelope) -> Iterator[None]:
    token = _depth.set(cell := [event.hops + 1])
    try:
        yield
    finally:
        cell[0] = 0
        _depth.reset(token)


@lru_cache(1024)
def _type_key(type: str) -> str:
    return digest((type,)).hex()[:16]
