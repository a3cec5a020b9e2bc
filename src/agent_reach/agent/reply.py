"""What an agent said, beside what really happened."""

from typing import Any, Literal

from msgspec import Struct

from ..core.response import InvocationResponse, SideEffect, Status
from ..models import Usage

Stop = Literal["answered", "cut_off", "max_steps", "repeating", "unreadable", "model_error"]


class AgentCall(Struct):
    """A call that the model asked for, and the gateway's answer."""

    name: str
    arguments: Any  # the model's text, if that was not JSON
    answer: InvocationResponse

    @property
    def status(self) -> Status:
        return self.answer.status

    @property
    def side_effect(self) -> SideEffect:
        return self.answer.side_effect


class AgentReply(str):
    """The text of the reply. Whatever it claims, `calls` has what was done."""

    calls: list[AgentCall]
    stop: Stop  # unless it is `answered` or `cut_off`, the text is the agent's and not the model's
    usage: dict[str, Usage]  # by model

    @property
    def text(self) -> str:
        return str(self)

    @property
    def troubled(self) -> list[AgentCall]:
        """The calls that failed, or are degraded, pending or unknown, even if the model then tried again."""
        return [call for call in self.calls if call.status != "succeeded"]

    @property
    def ok(self) -> bool:
        return self.stop == "answered" and not self.troubled

    def as_json(self) -> dict[str, Any]:
        return {"text": self.text, "ok": self.ok, "stop": self.stop, "calls": self.calls, "usage": self.usage}


class AgentEvent(Struct):
    """`discard` takes back the text since the last call: its model failed or handed over. `reply` is last."""

    kind: Literal["text", "discard", "call", "reply"]
    text: str = ""
    call: AgentCall | None = None
    reply: AgentReply | None = None
