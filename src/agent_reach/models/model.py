"""Any object with `complete` or `complete_with_tools`, blocking or not, behind one coroutine."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from ..core.waiting import in_thread
from ..exports.calls import field_of, find_calls, stopped_early
from .client import SdkClient
from .messages import Completion, Json, ModelError, OnText, Usage
from .prompting import as_plain_text


class Model:
    def __init__(self, client: Any) -> None:
        if not hasattr(client, "complete") and not hasattr(client, "complete_with_tools"):
            raise TypeError(
                f"A {type(client).__name__} is not a model client. Pass an object with complete(messages) "
                "and complete_with_tools(messages, tools), such as OpenAICompatibleClient."
            )
        self.client = client
        name = getattr(client, "model", None)
        self.name = name if isinstance(name, str) else type(client).__name__
        declared = getattr(client, "tool_calls", None)
        self.in_text = declared == "text" or not hasattr(client, "complete_with_tools")
        # Once this is known, a call that its prose merely mentions is not taken for one.
        self.calls_natively = declared == "native" and not self.in_text

    async def ask(self, messages: list[Json], tools: list[Json], on_text: OnText | None) -> Completion:
        """Raises `ModelError`."""
        if self.in_text or not tools:
            messages, tools = as_plain_text(messages, tools), []
        if isinstance(self.client, SdkClient):
            return await self._ask_sdk(self.client, messages, tools, on_text)
        try:
            if tools or not hasattr(self.client, "complete"):
                completion = _read(await _call(self.client.complete_with_tools, list(messages), tools))
            else:
                completion = _read(await _call(self.client.complete, messages))
        except NotImplementedError:
            if not tools:
                raise ModelError(f"{self.name} does not implement `complete`.") from None
            self.in_text = True
            return await self.ask(messages, tools, on_text)
        except Exception as error:
            raise ModelError(f"{self.name} gave no answer: {type(error).__name__}: {error}") from error
        self.calls_natively |= bool(completion.calls)
        if on_text and completion.text:
            on_text(completion.text)
        return completion

    async def _ask_sdk(
        self, client: SdkClient, messages: list[Json], tools: list[Json], on_text: OnText | None
    ) -> Completion:
        loop, wanted = asyncio.get_running_loop(), True

        def pass_on(text: str) -> None:
            if not wanted or on_text is None:
                raise ModelError("nobody is listening")  # which closes the stream
            loop.call_soon_threadsafe(on_text, text)

        try:
            return await asyncio.wrap_future(in_thread(client.answer, messages, tools, on_text and pass_on))
        finally:
            wanted = False


async def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    if inspect.iscoroutinefunction(method):
        return await method(*arguments)
    result = await asyncio.wrap_future(in_thread(method, *arguments))
    return await result if inspect.isawaitable(result) else result


def _read(reply: Any) -> Completion:
    """`reply` is text, an assistant message, or a whole response of OpenAI's form."""
    if isinstance(reply, str):
        return Completion(text=reply)
    if reply is None:
        raise TypeError("it returned None, not text or a message")
    choice = choices[0] if (choices := field_of(reply, "choices")) else reply
    message, usage = field_of(choice, "message") or choice, field_of(reply, "usage")
    content = field_of(message, "content") or ""
    if not isinstance(content, str):
        content = "".join(field_of(part, "text") or "" for part in content)
    calls, cut_off = find_calls(field_of(message, "tool_calls") or []), stopped_early(choice)
    if calls and cut_off:
        calls[-1] = calls[-1]._replace(cut_off=True)
    counts = (field_of(usage, name) or 0 for name in ("prompt_tokens", "completion_tokens"))
    return Completion(text=content, calls=calls, cut_off=cut_off, usage=Usage(1, 0, *counts))
