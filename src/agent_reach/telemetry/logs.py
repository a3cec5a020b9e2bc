"""The gateway's log, as text or as one JSON object a line."""

import json
import logging
import sys

from ..config.settings import LogSettings
from ..core.clock import timestamp
from .record import Record

_calls = logging.getLogger("agent_reach.calls")

# No value of a call is among these, so a log needs no protection that the names of tools don't.
_LOGGED = (
    *("tool", "caller", "user", "session_id", "model", "correlation_id", "parent_id", "status", "code"),
    *("side_effect", "duration_ms", "retries", "replayed", "served_by", "policy", "instance", "cost"),
)


def log_call(record: Record) -> None:
    fields = {"call_id": record.call_id or record.id, "trace_id": record.trace_id or record.id}
    fields |= {name: value for name in _LOGGED if (value := getattr(record, name))}
    _calls.info("call", extra={"fields": fields})


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {}).items()
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields)
        return _harmless(" ".join([super().formatMessage(record), *pairs]))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return _harmless(json.dumps(line, ensure_ascii=False))


def _harmless(text: str) -> str:
    """Text from a caller or a backend must not steer a terminal. JSON itself lets many such characters by."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def configure(settings: LogSettings) -> None:
    """For a process of our own. A program that embeds the gateway keeps its own handlers."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        _Json() if settings.format == "json" else _Text("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("agent_reach").setLevel(settings.level.upper())
    _calls.setLevel(logging.INFO)
    # Whoever has just saved a file looks for a sign that it took.
    logging.getLogger("agent_reach.reloads").setLevel("ERROR" if settings.level == "error" else "INFO")
