"""Parses a model's text for a gateway: checks the calls, asks the model again, and then a person."""

import asyncio
from decimal import Decimal
from time import monotonic
from typing import Any, Unpack

import msgspec
from msgspec.structs import replace

from ..config.load import Config
from ..core import verdicts
from ..core.caller import Caller
from ..core.calls import stamped
from ..core.jsontext import encode
from ..core.parsing import ParseKeywords, ParseRequest
from ..core.request import InvocationRequest
from ..core.response import CallFailed, InvocationResponse, failure
from ..gateway import Gateway
from ..ledger import answers
from ..models import ModelError, ModelRouter, configured_model
from ..models.prompting import as_plain_text
from ..pipeline.review import hold_for_review
from ..pipeline.stages.rate_limit import limited
from ..redaction.marks import Marks
from ..store.database import StoreUnavailable
from .checking import CallersTools, GivenTools, Tools
from .parsing.parser import LONG_TEXT, MAX_CHARACTERS, Parsed, correction, parse

REVIEW_NAME = "unreadable output"  # no tool's name has a space, so approving it can run nothing

_STORE_WAIT_S = 10


class IntentParser:
    """`model_client` replaces the config's model. It parses, and never runs a call."""

    def __init__(self, gateway: Gateway, model_client: Any = None) -> None:
        self._gateway = gateway
        self._given = None if model_client is None else ModelRouter.of(model_client)
        self._configured: tuple[Config | None, ModelRouter | None] = None, None

    async def parse(self, text: str, **options: Unpack[ParseKeywords]) -> InvocationResponse:
        """The answer's data is `{"calls": [...]}`, and its `retries` says how often the model was asked."""
        return await self.answer({"text": text, **options}, self._gateway.caller)

    async def answer(self, fields: dict[str, Any], caller: Caller) -> InvocationResponse:
        started = monotonic()
        try:
            response = await self._answer(msgspec.convert(fields, ParseRequest), caller)
        except (msgspec.ValidationError, UnicodeError) as error:
            response = failure(
                "invalid_request", f"{str(error).replace('$.', '')[:300]}. Correct that field."
            )
        except CallFailed as refusal:
            response = refusal.response
        held_as = response.call_id
        if response.error and response.error.code == "parse_failed":
            private = await self._may_be_sensitive(fields.get("tools"))  # the message quotes the text
            asker = InvocationRequest(tool=response.tool, caller=caller, private=private)
            # A text that is left to a person has not been parsed either.
            self._gateway.recorder.refused(asker, replace(response, status="failed") if held_as else response)
        if held_as or not response.call_id:
            stamped(response, response.tool).call_id = held_as or response.call_id
        response.duration_ms = round((monotonic() - started) * 1000, 3)
        return response

    async def _answer(self, request: ParseRequest, caller: Caller) -> InvocationResponse:
        if len(request.text) > MAX_CHARACTERS:
            return failure("too_large", f"The text is over {MAX_CHARACTERS:,} characters. Send less.")
        if any(
            message.keys() != {"role", "content"} or message["role"] == "tool" for message in request.messages
        ):
            return failure(
                "invalid_request", "Each of `messages` has a `role` other than tool, and `content`."
            )
        if (bucket := self._gateway.callers.bucket(caller)) and (wait := await bucket.admit()):
            return limited(f"The caller {caller.name!r}", bucket, wait, "caller")
        tools: Tools = (
            CallersTools(self._gateway, caller)
            if request.tools is None
            else GivenTools(request.tools, self._gateway.limits.nesting)
        )
        found = await self._read(request.text, tools, request.actions, required=request.required)
        model = self._model() if request.on_failure == "ask" else None
        retries, warnings = 0, list[str]()
        if found.problems and model:
            found, retries, warnings = await self._ask_again(model, request, tools, found)
        if not found.problems:
            response = verdicts.applied({"calls": msgspec.to_builtins(list(found), builtin_types=[Decimal])})
            response.side_effect = "none"
        elif model or request.on_failure == "review":
            response = await self._hold(request, caller, found.problems)
        else:
            response = _failed(found.problems)
        response.retries, response.warnings = retries, [*warnings, *response.warnings]
        return response

    async def _read(self, text: str, tools: Tools, actions: bool, *, required: bool) -> Parsed[Any]:
        def read() -> Parsed[Any]:
            return parse(text, tools.find, actions=actions)

        slow = len(text) > LONG_TEXT or isinstance(tools, GivenTools)  # whose schemas are compiled
        found = await asyncio.to_thread(read) if slow else read()
        if required and not found and not found.problems:
            return Parsed((), ["The text holds no call."])
        if not self._gateway.config.settings.reach.intent_parser.enable_schema_validation:
            return found
        if actions:  # a policy may match the action, and then its target's schema is the one that counts
            routed = bool(self._gateway.config.settings.policies)
            calls = [] if routed else [(action.action_type, action.params) for action in found]
        else:
            calls = [(call.name, call.arguments) for call in found]
        problems = [problem for call in calls if (problem := await tools.problem(*call))]
        return Parsed((), problems) if problems else found

    async def _ask_again(
        self, model: ModelRouter, request: ParseRequest, tools: Tools, found: Parsed[Any]
    ) -> tuple[Parsed[Any], int, list[str]]:
        """Gives the last reading, the number of answers from the model, and warnings."""
        text, most = request.text, self._gateway.config.settings.reach.intent_parser.max_retries
        messages: list[Any] = list(request.messages) or [{"role": "user", "content": "Make your tool calls."}]
        for retry in range(most):
            messages += correction(text, found.problems)
            try:
                prompt = as_plain_text(messages, await tools.for_model(found.unknown))
                completion = (await model.ask(prompt, [], "tools_only")).completion
            except ModelError as error:
                return found, retry, [f"The model could not be asked again. {error}"]
            text = completion.text
            if completion.cut_off:
                found = Parsed((), ["The output is cut off. Write it again, shorter."])
            elif found := await self._read(text, tools, request.actions, required=True):
                return found, retry + 1, ["The text could not be used. These calls are the model's rewrite."]
        return found, most, []

    async def _hold(self, request: ParseRequest, caller: Caller, problems: list[str]) -> InvocationResponse:
        settings = self._gateway.config.settings
        contact = settings.reach.intent_parser.fallback_contact
        asker = InvocationRequest(tool=REVIEW_NAME, user=request.user, caller=caller)
        asker.deadline = monotonic() + _STORE_WAIT_S
        if await self._may_be_sensitive(request.tools):
            asker.marks = Marks.named(["text"])
        encode(request.text)  # half of a surrogate pair can't be stored
        try:
            held = await hold_for_review(self._gateway.services, asker, None, {"text": request.text}, contact)
        except StoreUnavailable as error:
            held = answers.store_unavailable(error)
        response = _failed(problems)
        if response.error and held.status == "pending":
            response.status, response.tool, response.call_id = "pending", REVIEW_NAME, held.call_id
            response.error.message += f" The text awaits a person's review as {held.call_id}."
            if contact and not settings.notify.email:
                response.warnings.append("fallback_contact got no mail, since notify.email names no server.")
        else:
            reason = held.error.message if held.error else "A person has already reviewed this text."
            response.warnings.append(f"The text was not queued for review. {reason}")
        return response

    async def _may_be_sensitive(self, given_tools: object) -> bool:
        """Nothing says which part of an unreadable text is which argument, so it is hidden whole."""
        return bool(given_tools) or await asyncio.to_thread(lambda: self._gateway.registry.has_sensitive)

    def _model(self) -> ModelRouter | None:
        if self._given is None and self._configured[0] is not (config := self._gateway.config):
            self._configured = config, configured_model(config)
        return self._given or self._configured[1]


def _failed(problems: list[str]) -> InvocationResponse:
    return failure("parse_failed", f"No call was made. {' '.join(problems)}", details={"problems": problems})
