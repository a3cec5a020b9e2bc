"""A scripted model that enforces each provider's rules, and a conversation with it through the real SDK."""

import json
import random
import string
from contextlib import contextmanager

from .backend import Backend, reply
from .provider_rules import Refused, check_results, check_tools

_random = random.SystemRandom()


def call_id(format):
    """An id as that provider makes them."""
    suffix = "aZ" + "".join(_random.choices(string.ascii_letters + string.digits, k=22))
    return {"anthropic": f"toolu_{suffix}", "gemini": None}.get(format, f"call_{suffix}")


def model_reply(format, calls, *, ids=None, cut_off=False):
    """The provider's response in which a model makes these calls, each a name and its arguments."""
    ids = ids or [call_id(format) for _ in calls]
    calls = [(id, name, arguments) for id, (name, arguments) in zip(ids, calls, strict=True)]

    def text(arguments):
        return arguments if isinstance(arguments, str) else json.dumps(arguments)

    if format == "openai":
        made = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": text(a)}} for i, n, a in calls
        ]
        message = {"role": "assistant", "content": "Let me see."} | ({"tool_calls": made} if made else {})
        reason = "length" if cut_off else "tool_calls" if made else "stop"
        return {
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        }
    if format == "openai-responses":
        made = [
            {"type": "function_call", "id": f"fc_{i}", "call_id": i, "name": n, "arguments": text(a)}
            for i, n, a in calls
        ]
        if cut_off:
            made[-1]["status"] = "incomplete"
        return {"object": "response", "output": [{"type": "reasoning", "id": "rs_1", "summary": []}, *made]}
    if format == "anthropic":
        made = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        content = [{"type": "text", "text": "Let me see."}, *made]
        reason = "max_tokens" if cut_off else "tool_use" if made else "end_turn"
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": reason}
    made = [{"functionCall": {"name": n, "args": a} | ({"id": i} if i else {})} for i, n, a in calls]
    content = {"role": "model", "parts": [{"text": "Let me see."}, *made]}
    return {"candidates": [{"content": content, "finishReason": "MAX_TOKENS" if cut_off else "STOP"}]}


def read_results(format, messages):
    """What the model reads of each result: its text, its error flag (None without one) and its images."""

    def parts(content, image):
        if isinstance(content, str):
            return content, []
        return "".join(p.get("text", "") for p in content), [image(p) for p in content if "text" not in p]

    if format == "openai":
        return [(message["content"], None, []) for message in messages]
    if format == "openai-responses":
        each = [parts(item["output"], lambda p: p["image_url"].partition(",")[2]) for item in messages]
        return [(text, None, images) for text, images in each]
    [message] = messages
    if format == "anthropic":
        each = [
            (parts(b["content"], lambda p: p["source"]["data"]), b["is_error"]) for b in message["content"]
        ]
        return [(text, failed, images) for (text, images), failed in each]
    results = []
    for response in (part["functionResponse"] for part in message["parts"]):
        [(key, text)] = response["response"].items()
        blobs = [part.get("inlineData") or part["inline_data"] for part in response.get("parts", ())]
        results.append((text, key == "error", [b["data"].replace("-", "+").replace("_", "/") for b in blobs]))
    return results


class Conversation:
    """What an agent's loop does, through the provider's SDK."""

    def __init__(self, format, server, tools):
        self.format, self._server, self._tools = format, server, tools
        self.history = [
            {"role": "user", **({"parts": [{"text": "Go."}]} if format == "gemini" else {"content": "Go."})}
        ]
        self._open_ids, self._answered_from = [], 1
        self.results = None  # as they last reached the model

    def ask(self, *calls, cut_off=False):
        """Sends the conversation so far. The model answers with these calls. Gives the SDK's response."""
        ids = [call_id(self.format) for _ in calls]

        def answer(handler, seen):
            body = seen.json
            said = (body.get("messages") or body.get("input") or body["contents"])[self._answered_from :]
            try:
                check_tools(self.format, body["tools"])
                if self._open_ids:
                    check_results(self.format, self._open_ids, said)
                    self.results = read_results(self.format, said)
            except Refused as error:
                return reply({"error": {"message": str(error)}}, 400)(handler, seen)
            self.tools_seen = body["tools"]
            return reply(model_reply(self.format, calls, ids=ids, cut_off=cut_off))(handler, seen)

        self._server.default = answer
        response = self._send()
        self._open_ids, self._answered_from = ids, len(self.history)
        return response

    def _send(self):
        url, tools, history = self._server.url, self._tools, self.history
        if self.format == "gemini":
            from google import genai

            with genai.Client(api_key="none", vertexai=False, http_options={"base_url": url}) as sdk:
                response = sdk.models.generate_content(model="m", contents=history, config={"tools": tools})
            history.append(response.candidates[0].content)
        elif self.format == "anthropic":
            import anthropic

            with anthropic.Anthropic(api_key="none", base_url=url, max_retries=0) as sdk:
                response = sdk.messages.create(model="m", max_tokens=99, messages=history, tools=tools)
            history.append({"role": "assistant", "content": response.content})
        else:
            import openai

            with openai.OpenAI(api_key="none", base_url=url, max_retries=0) as sdk:
                if self.format == "openai":
                    response = sdk.chat.completions.create(model="m", messages=history, tools=tools)
                    history.append(response.choices[0].message)
                else:
                    response = sdk.responses.create(model="m", input=history, tools=tools)
                    history += response.output
        return response


@contextmanager
def conversation(format, tools):
    with Backend() as server:
        yield Conversation(format, server, tools)
