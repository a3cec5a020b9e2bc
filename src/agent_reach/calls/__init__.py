"""Calls in the ledger after their request: looking at them, and deciding on them."""

from .deciding import Calls
from .looking import or_refusal
from .requests import CallQuery, Decision, Resolution

__all__ = ["CallQuery", "Calls", "Decision", "Resolution", "or_refusal"]
