"""Publishes events and subscribes to them, from any thread and any event loop."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from .calls import Decision
from .config.load import config_to_edit, load, of_functions
from .core.waiting import result_of, running_loop
from .events.handlers import Handler
from .events.letters import LetterQuery, Replay, Sweep
from .events.service import checked_patterns, delivery_settings
from .gateway import Gateway
from .local import LocalToolRegistry

# Not a gateway's own folder: with none of its tools, this one would take over its jobs and flows.
_STATE_DIR = ".reach-events"


class EventBus:
    """On a config, by default the one in this folder or else none; or on a `Gateway` that is open.

    In plain code each method blocks, and gives its result. In a running event loop it begins its work at
    once, and gives an awaitable of that result.
    """

    def __init__(self, source: str | os.PathLike[str] | Gateway | LocalToolRegistry | None = None) -> None:
        self._own = None
        if not isinstance(source, Gateway | LocalToolRegistry):
            if source is None and not config_to_edit(None).exists():
                config = of_functions(())
                config.settings.state_dir = _STATE_DIR
            else:
                config = load(source)
            source = self._own = LocalToolRegistry(config)
            source.gateway.events.sees_through = True
        self._source = source  # a registry closes when nothing refers to it
        self.gateway = source if isinstance(source, Gateway) else source.gateway
        self._events, self._letters = self.gateway.events, self.gateway.events.dead_letters

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Raises `ConfigError` with every fault, or if there is no config."""
        return cls(path or config_to_edit(None))

    def subscribe(
        self,
        event: str | Sequence[str],
        handler: Handler | None = None,
        *,
        name: str | None = None,
        max_retries: int = 5,
        backoff_ms: int = 1000,
        concurrency: int = 1,
    ) -> Any:
        """Calls `handler(event)` for each event of these types, and gives the subscriber's name. With a
        `name`, events are kept for it while the program is away. Without a handler, it is a decorator."""
        patterns = checked_patterns(event)
        settings = delivery_settings(max_retries=max_retries, backoff_ms=backoff_ms, concurrency=concurrency)
        if name is not None and not (0 < len(name) <= 200 and name.isprintable()):
            raise ValueError("A subscriber's name is a text of 1 to 200 characters.")

        def subscribe(handler: Handler) -> Any:
            if not callable(handler):
                raise TypeError(f"A handler is a function of one event, not a {type(handler).__name__}.")
            return self._run(self._events.subscribe, patterns, handler, name, settings, running_loop())

        def decorate(handler: Handler) -> Handler:
            subscribe(handler)
            return handler

        return decorate if handler is None else subscribe(handler)

    def unsubscribe(self, subscriber: Handler | str) -> Any:
        """Ends the subscriptions of this handler, or the one of this name, and gives their number."""
        return self._run(self._events.unsubscribe, lambda each: subscriber in (each.handler, each.name))

    def publish(self, event: str, data: Any = None, *, event_id: object = None) -> Any:
        """Gives `Published` once the event is on disk, without waiting for any subscriber.
        Raises `CallFailed` for an event that can't be published."""
        return self._run(self._events.outbox.publish, self._events.envelope(event, data, event_id))

    def wait(self, timeout_ms: int | None = 30_000) -> Any:
        """Until this process's subscribers have taken, given up on or parked all that was published.
        False at the timeout."""
        return self._run(self._events.wait, None if timeout_ms is None else timeout_ms / 1000)

    def subscribers(self) -> Any:
        return self._run(self._letters.subscribers)

    def dead_letters(
        self, subscriber: str | None = None, *, before: str | None = None, limit: int = 50
    ) -> Any:
        """Newest first. `before` is the id of the last one of the previous page."""
        return self._run(self._letters.newest, LetterQuery(subscriber=subscriber, before=before, limit=limit))

    def replay(self, id: str, *, force: bool = False) -> Any:
        """Gives a dead letter to its subscriber again; with `force`, even if that may have acted on it."""
        return self._run(self._letters.replay, id, Replay(force=force))

    def discard(self, id: str) -> Any:
        return self._run(self._letters.discard, id, Decision())

    def replay_all(self, subscriber: str) -> Any:
        return self._run(self._letters.replay_all, Sweep(subscriber=subscriber))

    def discard_all(self, subscriber: str) -> Any:
        return self._run(self._letters.discard_all, Sweep(subscriber=subscriber))

    def _run(self, begin: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Calls begin in the order in which they were made, whether or not they are awaited."""
        home, here = self._events.loop, running_loop()
        if home is None:
            raise RuntimeError(
                "This EventBus is closed, or its Gateway is not open. Use it in a `with` block."
            )
        if here is home:
            return asyncio.ensure_future(begin(*arguments))

        async def from_afar() -> Any:
            return await begin(*arguments)

        future = asyncio.run_coroutine_threadsafe(from_afar(), home)
        return asyncio.wrap_future(future) if here else result_of(future)

    def close(self) -> Any:
        """Lets each subscriber try all that it has, then stops. The end of the program does so too.
        A gateway that was given stays open, with these subscriptions."""
        close = self._own.close if self._own else lambda: None
        return loop.run_in_executor(None, close) if (loop := running_loop()) else close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
