"""Finds the tool calls in a model's text. Nothing is evaluated, guessed or completed."""

from .parser import MAX_CHARACTERS, Parsed, parse_tool_calls
from .signatures import ParsedCall

__all__ = ["MAX_CHARACTERS", "Parsed", "ParsedCall", "parse_tool_calls"]
