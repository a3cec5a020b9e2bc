"""What the outbox needs of a subscriber, and what it keeps for each."""

from abc import ABC, abstractmethod
from typing import ClassVar

from msgspec import Raw, Struct

from ..config.settings import DeliverySettings
from ..ledger.identity import digest
from ..redaction.answers import Redaction
from ..redaction.marks import Marks
from ..work.item import Item, Outcome
from .event import Envelope, matcher

QUEUED, RETRYING, WAITING = "queued", "retrying", "waiting"
DELIVERED, DEAD, DISCARDED = "delivered", "dead", "discarded"

TAG_LENGTH = 12


class Failure(Struct, omit_defaults=True):
    code: str
    reason: str
    retryable: bool = False
    in_doubt: bool = False  # the subscriber may have acted, so only a person may have it sent again
    call_id: str = ""
    after_s: float = 0  # what the subscriber asked for


class Sender(Struct, frozen=True, array_like=True):
    """The ledger keeps each caller's and user's keys apart."""

    caller: str
    user: str | None  # as the subscription has it


class Delivery(Struct, omit_defaults=True):
    """One event for one subscriber. Once delivered it is empty, and its id keeps a copy out."""

    event: Envelope | None = None
    failure: Failure | None = None  # of a dead letter
    shown: Raw = Raw(b"null")  # and its data as an operator may see it
    # For a tool:
    sender: Sender | None = None  # as whom it may have been sent
    spent_keys: int = 0
    awaits: str = ""  # a call that is pending or unknown
    unsent_at: float = 0  # when it was last known to have had no effect; zero after a replay


class Subscriber(ABC):
    kind: ClassVar[str]

    def __init__(self, name: str, patterns: tuple[str, ...], settings: DeliverySettings) -> None:
        self.name, self.patterns, self.settings = name, patterns, settings
        self.tag = tag_of(name)
        self.width = settings.concurrency  # how many deliveries it is given at once
        self.wants = matcher(patterns)
        self.sender: Sender | None = None

    @abstractmethod
    async def deliver(self, event: Envelope, item: Item[Delivery]) -> Failure | Outcome | None:
        """One try: None if it was taken, and an `Outcome` to wait without counting a failure."""

    def redaction(self, event: Envelope) -> Redaction | None:
        """For what this subscriber knows to be sensitive in the event."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


class Absent(Subscriber):
    """Takes the place of one that no process has run for long, so that its events are not kept for ever."""

    kind = "absent"

    def __init__(self, name: str, *, was_tool: bool) -> None:
        super().__init__(name, (), DeliverySettings())
        self._was_tool = was_tool

    def redaction(self, event: Envelope) -> Redaction | None:
        return hiding_all(event) if self._was_tool else None

    async def deliver(self, event: Envelope, item: Item[Delivery]) -> Failure:
        reason = "No process runs this subscriber any more. Bring it back, and replay this."
        return Failure("no_route", reason, in_doubt=bool(item.state.awaits), call_id=item.state.awaits)


def hiding_all(event: Envelope) -> Redaction:
    """Without its tool, nothing says which fields are sensitive."""
    return Redaction(Marks.named(data := event.read_data()), data)


def tag_of(name: str) -> str:
    """Starts the ids of a subscriber's deliveries."""
    return digest((name,)).hex()[:TAG_LENGTH]
