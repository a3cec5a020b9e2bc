"""The pieces of a streamed call: how an adapter gives them, and where they go."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from .response import InvocationResponse

Kind = Literal["data", "progress", "end"]


class InvocationChunk(Struct, kw_only=True, omit_defaults=True):
    """`data` is a piece of the result, and `progress` a report that is no part of it. The `end` comes last,
    once, and its `response` says how the call went."""

    call_id: str
    seq: int  # from 0
    kind: Kind
    data: Any = None
    partial: bool = False  # the data is a piece of one text or file, and not an item of a list
    whole: bool = False  # the data is all of a result that was not streamed
    response: InvocationResponse | None = None


class Sink:
    """A caller that takes a call's chunks as they come. The backend waits for as long as `take` does."""

    __slots__ = ("_seq", "_take", "call_id", "collects", "has_data", "is_open")

    def __init__(self, take: Callable[[InvocationChunk], Awaitable[None]], *, collects: bool = False) -> None:
        self._take = take
        self._seq = 0
        self.collects = collects  # it wants the whole result in the answer as well
        self.call_id = ""  # set where a substitute gives the chunks
        self.has_data = False
        self.is_open = True  # a write outlives its caller, and its chunks then go nowhere

    async def put(
        self, call_id: str, kind: Kind, data: Any = None, *, partial: bool = False, whole: bool = False
    ) -> None:
        if self.is_open:
            self.has_data |= kind == "data"
            self._seq += 1
            call_id = self.call_id or call_id
            await self._take(
                InvocationChunk(
                    call_id=call_id, seq=self._seq - 1, kind=kind, data=data, partial=partial, whole=whole
                )
            )

    async def end(self, response: InvocationResponse) -> None:
        """A result that did not come in chunks, such as a replayed one, is given in chunks now."""
        data, collected = response.payload, type(response.chunks) is int
        if response.ok and data is not None and (collected or not self.has_data):
            if not self.has_data:
                is_list = collected and type(data) is list
                for piece in data if is_list else [data]:
                    await self.put(
                        response.call_id,
                        "data",
                        piece,
                        partial=collected and not is_list,
                        whole=not collected,
                    )
            response = replace(response, payload=None)  # its record keeps the data
        await self._take(
            InvocationChunk(call_id=response.call_id, seq=self._seq, kind="end", response=response)
        )


class Emitter(ABC):
    """Takes one attempt's chunks from an adapter. Each method waits for a slow caller, and raises `Stopped`
    when the attempt must end. Secrets are removed here."""

    __slots__ = ()

    @abstractmethod
    async def value(self, value: Any) -> None:
        """A JSON value. Values are collected into a list."""

    @abstractmethod
    async def text(self, text: str) -> None:
        """A piece of text, cut anywhere. Pieces are collected into one text."""

    @abstractmethod
    async def bytes(self, content: bytes, content_type: str) -> None:
        """A piece of a file. Pieces are collected into one binary value."""

    @abstractmethod
    async def progress(self, report: Any) -> None:
        """A JSON value that is not collected."""

    @abstractmethod
    def alive(self) -> None:
        """The backend gave a sign of life that is no chunk, so the idle timeout starts again."""

    @abstractmethod
    def scrub_with(self, scrubber: Any) -> None:
        """Before the first chunk, for an attempt that has more secrets than its backend's."""


class Stopped(Exception):
    """The gateway has ended the stream, and has the verdict. An adapter only has to clean up."""
