"""The tools through which a caller writes its own SQL."""

import asyncio
from typing import Any

from ..importing import Operation
from .settings import Engine
from .statement import Statement, Unrunnable, parse

_INLINE_LENGTH = 4_000
_ENGINE_NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mysql": "MySQL", None: "SQL"}
_STATEMENT = {
    "type": "object",
    "required": ["sql"],
    "properties": {
        "sql": {"type": "string", "description": "One statement. Write each value as :name."},
        "parameters": {"type": "object", "additionalProperties": True, "description": "The values, by name."},
    },
}
_TABLE = {"type": "object", "properties": {"table": {"type": "string", "description": "Left out: all."}}}


def operations(backend: str, engine: Engine | None, access: str) -> list[Operation]:
    where = f"the {_ENGINE_NAMES[engine]} database {backend}"
    tools = [
        ("describe", "read", "describe", _TABLE, f"List the tables and columns of {where}."),
        ("query", "read", "statement", _STATEMENT, f"Run a read-only SQL query on {where}."),
        ("execute", "write", "statement", _STATEMENT, f"Run a SQL statement that changes {where}."),
    ]
    return [
        Operation(
            name,
            "write",
            {"description": text, "effect": effect, "input_schema": schema, "request": {"free_form": job}},
        )
        for name, effect, job, schema, text in tools
        if effect in ("read", access)
    ]


async def statement_in(arguments: dict[str, Any], engine: Engine, read_only: bool) -> tuple[Statement, Any]:
    """The caller's statement and its values. Raises `Unrunnable`."""
    text, values = arguments["sql"], arguments.get("parameters") or {}
    if len(text) < _INLINE_LENGTH:
        statement = parse(engine, text, read_only)
    else:
        statement = await asyncio.to_thread(parse, engine, text, read_only)
    if missing := statement.names - values.keys():
        raise Unrunnable(f"The statement uses :{min(missing)}. Give its value in `parameters`.")
    if unused := values.keys() - statement.names:
        raise Unrunnable(f"The statement never uses the parameter {min(unused)!r}. Write :name for each.")
    return statement, values
