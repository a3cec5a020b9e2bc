"""Publishes a call's arguments as an event. The call has succeeded once that is in the outbox."""

import asyncio
from typing import Any, NamedTuple

from msgspec.structs import asdict

from ...config.load import Config
from ...config.settings import BackendSettings, Section, Text
from ...config.source import Source, SpecError, under
from ...config.tool import ToolSpec
from ...core import verdicts
from ...core.event_types import type_fault
from ...core.handler import Effect
from ...core.request import InvocationRequest
from ...core.response import CallFailed, InvocationResponse
from ...mapping.template import Template, check_names, is_path
from ...store.database import InDoubt, StoreUnavailable
from ..base import Adapter, Binding, Sender


class RequestSettings(Section, kw_only=True):
    event: Text
    """The type of the event, or a path to it in the arguments."""
    data: dict[str, Any] | Text | None = None
    """A mapping, or one path. Left out, it is the arguments."""
    event_id: Text | None = None
    """A path to the event's id. Left out, it is the data's `event_id`, or else the call's id."""


class _Parts(NamedTuple):
    type: Any
    event_id: Any
    data: Any


class EventsAdapter(Adapter):
    def __init__(self, name: str, settings: BackendSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        self._config = config

    def assumed_effect(self, spec: ToolSpec) -> Effect:
        return "keyed"  # the outbox takes an event's id once

    def bind(self, tool: Binding) -> Sender:
        settings = tool.request(RequestSettings)
        if settings is None:
            raise SpecError("Name the event that this publishes, as in `request: {event: LoanCreated}`.")
        if tool.effect == "read":
            raise SpecError("Publishing an event is a write. Remove this.", "effect")
        if tool.spec.transform.request and tool.spec.transform.request.secrets:
            raise SpecError(
                "Every subscriber would see these. Remove them.", "transform", "request", "secrets"
            )
        with under("request"):
            if not is_path(settings.event) and (fault := type_fault(settings.event)):
                raise SpecError(fault, "event")
            for key in ("data", "event_id"):
                if isinstance(value := getattr(settings, key), str) and not is_path(value):
                    raise SpecError("This selects from the arguments. Write a path, such as $.loan.", key)
            template = Template(asdict(settings))
            check_names(template.names, tool.arguments)

        def parts_of(arguments: Any) -> _Parts:
            parts = template.fill(arguments)
            data = arguments if settings.data is None else parts.get("data")
            holder = parts if settings.event_id else data if isinstance(data, dict) else {}
            return _Parts(parts.get("event"), holder.get("event_id"), data)

        async def send(call: InvocationRequest) -> InvocationResponse:
            real = shown = parts_of(call.arguments)
            if call.redaction:
                shown = parts_of(await asyncio.to_thread(call.redaction.value, call.arguments))
            if (shown.type, shown.event_id) != (real.type, real.event_id):
                message = "The event's type or id holds a sensitive value, so nothing was published."
                return verdicts.refused("invalid_arguments", message)
            if settings.event_id and shown.event_id is None:
                message = f"Give a value for {settings.event_id}: it is the event's id."
                return verdicts.refused("invalid_arguments", message)
            return await self._publish(call, shown)

        return Sender(f"publish {settings.event} through the outbox", send)

    async def _publish(self, call: InvocationRequest, event: _Parts) -> InvocationResponse:
        assert self._config.publish is not None
        try:
            event_id = call.call_id if event.event_id is None else event.event_id
            published = await self._config.publish(call, event.type, event.data, event_id)
        except CallFailed as refusal:
            assert refusal.response.error is not None
            return verdicts.refused(refusal.response.error.code, refusal.response.error.message)
        except StoreUnavailable as error:
            judge = verdicts.in_doubt if isinstance(error, InDoubt) else verdicts.never_sent
            return judge("backend_unavailable", f"The outbox can't be written ({error}).")
        verdict = verdicts.applied(asdict(published))
        if not published.subscribers:
            verdict.warnings.append(f"Nobody subscribes to {event.type}, so the event went nowhere.")
        elif published.duplicate and published.event_id != call.call_id:
            verdict.warnings.append("An event with this id was published before, so this one was dropped.")
        return verdict
