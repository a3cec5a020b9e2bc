"""A streamed call as an iterator."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from typing import Self

from .chunks import InvocationChunk, Sink
from .handler import Handler
from .request import InvocationRequest
from .response import CallFailed, InvocationResponse

_READ_AHEAD = 4


async def stream_into(sink: Sink, invoke: Handler, request: InvocationRequest) -> None:
    """Makes the call, and gives `sink` every chunk, the end included."""
    request.sink = sink
    try:
        await sink.end(await invoke(request))
    finally:
        sink.is_open = False


async def chunks_of(invoke: Handler, request: InvocationRequest) -> AsyncGenerator[InvocationChunk]:
    """Every chunk of a call, the end included. Closing it cancels a read, and leaves a write to finish."""
    queue: asyncio.Queue[InvocationChunk | None] = asyncio.Queue(_READ_AHEAD)
    sink = Sink(queue.put)

    async def call() -> None:
        try:
            await stream_into(sink, invoke, request)
        except Exception:
            await queue.put(None)
            raise

    task = asyncio.create_task(call())
    try:
        while chunk := await queue.get():
            yield chunk
            if chunk.kind == "end":
                return
        await task  # raises its fault
    finally:
        sink.is_open = False
        task.cancel()
        while not queue.empty():  # frees a write that waits for room
            queue.get_nowait()
        await asyncio.wait([task])


async def only_end(response: InvocationResponse) -> AsyncGenerator[InvocationChunk]:
    """The stream of a call that was refused before it began."""
    yield InvocationChunk(call_id=response.call_id, seq=0, kind="end", response=response)


class _Ending:
    response: InvocationResponse | None = None  # the answer, once the stream has ended

    def _end(self, chunk: InvocationChunk) -> None:
        assert chunk.response is not None
        self.response = chunk.response
        if not chunk.response.ok:
            raise CallFailed(chunk.response)


class AsyncStream(_Ending):
    """A call's chunks. Iteration ends only if the call is ok, and otherwise raises `CallFailed`."""

    def __init__(self, chunks: AsyncGenerator[InvocationChunk]) -> None:
        self.chunks = chunks  # with the end as a chunk, and no exception

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> InvocationChunk:
        chunk = await anext(self.chunks)
        if chunk.kind != "end":
            return chunk
        await anext(self.chunks, None)  # so that its connection is kept
        self._end(chunk)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        await self.chunks.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


class Stream(_Ending):
    """A call's chunks. Iteration ends only if the call is ok, and otherwise raises `CallFailed`."""

    def __init__(self, chunks: Generator[InvocationChunk]) -> None:
        self.chunks = chunks  # with the end as a chunk, and no exception

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> InvocationChunk:
        chunk = next(self.chunks)
        if chunk.kind != "end":
            return chunk
        next(self.chunks, None)  # so that its connection is kept
        self._end(chunk)
        raise StopIteration

    def close(self) -> None:
        self.chunks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
