"""An agent's loop over a model and a gateway's tools."""

from .agent import ReachAgent
from .reply import AgentCall, AgentEvent, AgentReply

__all__ = ["AgentCall", "AgentEvent", "AgentReply", "ReachAgent"]
