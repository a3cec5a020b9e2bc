"""Reads the servers out of the JSON that desktop MCP clients are configured with."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ...config import document
from ...core.jsontext import as_text
from ...core.nearest import did_you_mean

_SECTIONS = ("mcpServers", "servers", "context_servers")
_COMMENT_OR_STRING = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:env:|input:)?([\w.-]+)(?::-([^}]*))?\}")
_FOLDERS = {"workspaceFolder": ".", "cwd": ".", "PWD": ".", "userHome": "~", "HOME": "~"}
_NOT_CARRIED_OVER = ("envFile", "oauth", "auth", "headersHelper")


class Reference(str):
    """Such as env:NAME, where plain text would be the value itself."""


class Filled(str):
    """Text that holds the value of a variable, which its author kept out of the file."""


@dataclass
class Server:
    """As a user gave it, literal secrets and all."""

    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    bearer: str = ""
    keys: dict[str, Any] = field(default_factory=dict)  # of the backend, and never secret


def read_servers(content: bytes, only: tuple[str, ...], warnings: list[str]) -> dict[str, Server]:
    """Raises `ValueError` for a file that lists none. An entry that can't be used is a warning."""
    text = content.decode(json.detect_encoding(content))
    text = _COMMENT_OR_STRING.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        top = next(iter(document.parse(text.encode())), None)
    except document.DocumentError as error:
        raise ValueError(f"line {error.line}: {error}") from None
    if isinstance(top, dict) and isinstance(top.get("mcp"), dict):  # an editor's whole settings
        top = top["mcp"]
    listed = next((top[key] for key in _SECTIONS if key in top), top) if isinstance(top, dict) else None
    if not isinstance(listed, dict) or not any(isinstance(entry, dict) for entry in listed.values()):
        raise ValueError('It lists no servers. They belong under "mcpServers", each under its name.')
    if missing := set(only) - listed.keys():
        raise ValueError(f"It has no server named {min(missing)!r}.{did_you_mean(min(missing), listed)}")
    servers = {}
    for given, entry in listed.items():
        name = re.sub(r"[\s/\\]+", "-", given.strip())
        if given in only or not only:
            try:
                if name in servers:
                    raise ValueError("another has the same name")
                servers[name] = _server(entry, chosen=given in only)
            except ValueError as error:
                warnings.append(f"{given!r} is left out: {error}.")
                continue
            warnings += [
                f"The {key} of {given!r} is not carried over." for key in _NOT_CARRIED_OVER if key in entry
            ]
    return servers


def _server(entry: Any, *, chosen: bool) -> Server:
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    if (entry.get("disabled") is True or entry.get("enabled") is False) and not chosen:
        raise ValueError("it is disabled. To add it, name it with --only")
    server = Server(env=_texts(entry, "env"), headers=_texts(entry, "headers"))
    command, arguments = entry.get("command"), entry.get("args") or []
    if url := entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl"):
        server.url, server.env = _expanded(url), {}
        urlsplit(server.url)  # raises if it is malformed
        if "sse" in (entry.get("type"), entry.get("transport")):
            server.keys["transport"] = "sse"
    elif command and isinstance(command, str | list) and isinstance(arguments, list):
        words = [*([command] if isinstance(command, str) else command), *arguments]
        first, *rest = (_expanded(word, server.env) for word in words)
        server.command, server.headers = words_of(first, rest), {}
        if "stdio" in server.command and any(
            re.search(r"agent[-_]reach(\.exe)?$", w) for w in server.command
        ):
            raise ValueError("it is this gateway")
        if entry.get("cwd"):
            server.keys["cwd"] = os.path.abspath(os.path.expanduser(_expanded(entry["cwd"])))
    else:
        raise ValueError('it has neither a "url" nor a "command" with a list of "args"')
    if off := entry.get("disabledTools") or entry.get("excludeTools"):
        server.keys["exclude"] = off
    if on := entry.get("includeTools"):
        server.keys["include"] = on
    return server


def words_of(program: str, arguments: list[str]) -> list[str]:
    """Some clients take a whole command line in place of a program."""
    is_line = " " in program.strip() and not arguments and not shutil.which(program)
    return shlex.split(program, posix=os.name != "nt") if is_line else [program, *arguments]


def _texts(entry: dict[str, Any], key: str) -> dict[str, str]:
    values = entry.get(key) or {}
    if not isinstance(values, dict):
        raise ValueError(f'its "{key}" is not an object')
    return {name: _expanded(value) for name, value in values.items() if value is not None}


def _expanded(value: Any, own_env: Container[str] = ()) -> str:
    """`${NAME}` alone becomes a reference. Inside other text it is filled in now."""
    text = as_text(value)
    if any(name in own_env for name, _ in _VARIABLE.findall(text)):
        return text  # for the server to fill in, from its own `env`
    whole = _VARIABLE.fullmatch(text.removeprefix("Bearer "))
    if whole and whole[1] not in _FOLDERS and whole[2] is None:
        name = re.sub(r"\W", "_", whole[1])
        reference = f"env:{name.upper() if 'input:' in text else name}"
        return Reference(reference if text == whole[0] else f"Bearer {reference}")
    kind: type[str] = str

    def fill(match: re.Match[str]) -> str:
        nonlocal kind
        if match[1] in _FOLDERS:
            return os.path.abspath(os.path.expanduser(_FOLDERS[match[1]]))
        if match[1] in os.environ:
            kind = Filled
            return os.environ[match[1]]
        if match[2] is None:
            raise ValueError(f"it needs the variable {match[1]}, which is not set")
        return match[2]

    filled = _VARIABLE.sub(fill, text)
    return kind(filled)
