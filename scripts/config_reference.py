#!/usr/bin/env python3
"""Prints docs/config-reference.md from the config's own types."""

import json
import re
from pathlib import Path

from msgspec import inspect

from agent_reach.adapters.importing import ImportSettings, Override
from agent_reach.config.flow import FlowSpec
from agent_reach.config.settings import BackendSettings, Settings
from agent_reach.config.spellings import Capability, Service, ToolName
from agent_reach.config.tool import ToolSpec
from agent_reach.reference.backends import TYPES
from agent_reach.reference.keys import AnyBackend, AnyRequest, AnyService, AnyTool, keys_of, shapes_in

DOCS = Path(__file__).resolve().parent.parent / "docs"
UNITS = {
    "_ms": [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")],
    "_bytes": [(2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")],
}
LARGE = 10**9  # a bound from here on only guards against overflow

# What stands for a shape that has a table already, or will have one.
known = {
    AnyBackend: "[backend](#backends)",
    AnyTool: "[tool](#tools)",
    AnyService: "[service](#services)",
    AnyRequest: "[by type](#backends)",
    FlowSpec: "[flow](#flows)",
    Override: "[a tool's keys](#tools)",
}


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def linked(text):
    def link(found):
        page, part = found.groups("")
        headings = re.findall(r"(?m)^#+ (.*)", (DOCS / page).read_text("utf-8"))
        title = next(heading for heading in headings if part in ("", f"#{anchor(heading)}"))
        return f"[{title}]({page}{part})"

    return re.sub(r"docs/([\w-]+\.md)(#[\w-]+)?", link, text)


def kind(info):
    match info:
        case inspect.UnionType():
            return " or ".join(dict.fromkeys(filter(None, map(kind, info.types))))
        case inspect.LiteralType():
            return ", ".join(f"`{value}`" for value in info.values)
        case inspect.ListType() | inspect.DictType():
            is_list = isinstance(info, inspect.ListType)
            inner = kind(info.item_type if is_list else info.value_type)
            inner = "" if inner == "any" else f" of ({inner})" if " or " in inner else f" of {inner}"
            return ("list" if is_list else "map") + inner
        case inspect.StructType() | inspect.CustomType():
            return known.get(info.cls, "keys")
        case inspect.IntType() | inspect.FloatType():
            name = "integer" if isinstance(info, inspect.IntType) else "number"
            least = info.ge if info.ge is not None else (info.gt or 0) + (name == "integer")
            if info.le is not None and info.le < LARGE:
                return f"{name}, {least:g} to {info.le:g}"
            return f"{name}, from {least:g}" if least > 1 else name
    return {inspect.StrType: "text", inspect.BoolType: "boolean", inspect.NoneType: ""}.get(type(info), "any")


def default(key):
    if key.default is None:
        return "required" if key.required else ""
    text = f"`{key.default if isinstance(key.default, str) else json.dumps(key.default)}`"
    units = UNITS.get("_" + key.name.rpartition("_")[2], []) if isinstance(key.default, int) else []
    whole = [
        f" ({key.default // size} {unit})" for size, unit in units if key.default and not key.default % size
    ]
    return text + "".join(whole[:1])


def below(path, info):
    """The start of the names of the keys inside a value."""
    match info:
        case inspect.ListType():
            return f"{path}[]."
        case inspect.DictType():
            return f"{path}.NAME."
        case inspect.UnionType():
            return max((below(path, member) for member in info.types), key=len)
    return f"{path}."


def rows(keys, heading, prefix=""):
    """A shape's keys follow its first use. Later uses point there."""
    for key in sorted(keys, key=lambda key: not key.required):
        path, info = prefix + key.name, inspect.type_info(key.type)
        yield f"| `{path}` | {kind(info)} | {default(key)} | {linked(key.description)} |"
        for shape in shapes_in(key.type):
            if shape not in known:
                known[shape] = f"keys as in [`{path}`](#{anchor(heading)})"
                yield from rows(keys_of(shape), heading, below(path, info))


def section(heading, about, *tables, level=2):
    print(f"\n{'#' * level} {heading}\n\n{linked(about)}")
    if lines := [line for keys, prefix in tables for line in rows(keys, heading, prefix)]:
        print("\n| Key | Type | Default | Meaning |\n|---|---|---|---|", *lines, sep="\n")


def beyond(shape, *bases):
    inherited = [key for base in bases for key in keys_of(base)]
    return [key for key in keys_of(shape) if key not in inherited and key.owner is not ImportSettings]


def but(shape):
    return " but " + ", ".join(f"`{name}`" for name in shape.lacks) if hasattr(shape, "lacks") else ""


def backends():
    section(
        "Backends",
        "Each entry of `backends` has these keys, and those of its type.",
        (keys_of(BackendSettings), ""),
    )
    imported = [key for key in keys_of(TYPES["mcp"].settings) if key.owner is ImportSettings]
    about = "These choose and change the tools that a backend declares itself. An override may set `name`."
    section("Imported tools", about, (imported, ""), level=3)
    http = TYPES["http"]
    for name, backend in TYPES.items():
        shape, notes, base = backend.settings, [backend.about], BackendSettings
        if name != "http" and issubclass(shape, http.settings):
            notes, base = [*notes, f"It has the keys of [`http`](#type-http){but(shape)}."], http.settings
        if any(key.owner is ImportSettings for key in keys_of(shape)):
            notes.append("It [imports tools](#imported-tools).")
        request = keys_of(backend.request) if backend.request else []
        if name != "http" and backend.request is http.request:
            notes, request = [*notes, "A tool's `request` is as for `http`."], []
        section(f"type: {name}", " ".join(notes), (beyond(shape, base), ""), (request, "request."), level=3)


print("""# Config reference

Every key of [the config and of manifests](configuration.md). `scripts/config_reference.py` writes this page
from the types that read them. A *secret reference* is `env:NAME`, `file:PATH` or `vault:PATH`, and a
*pattern* is a name in which `*` stands for any text. In a backend's table, `request.…` is a key
of its tools.""")

sections = [key for key in keys_of(Settings) if any(s not in known for s in shapes_in(key.type))]
print("\n| Key | Default | Meaning |\n|---|---|---|")
for key in keys_of(Settings):
    name = f"`{key.name}`" if key.name.endswith("_dir") else f"[`{key.name}`](#{key.name})"
    meaning = key.description.partition(" See ")[0]  # its section has the links
    print(f"| {name} | {default(key)} | {meaning} |")
backends()
section("Tools", "Each entry of `tools`, or of a manifest.", (keys_of(ToolSpec), ""))
section("Flows", f"A flow has the keys of [a tool](#tools){but(FlowSpec)}.", (beyond(FlowSpec, ToolSpec), ""))
for heading, shape in [("capability", Capability), ("tool_name", ToolName), ("services", Service)]:
    about = "These, and all the keys of [a tool](#tools). See docs/configuration.md#other-spellings."
    section(heading, about, (beyond(shape, ToolSpec), ""))
for key in sections:
    [shape] = shapes_in(key.type)
    start = below(key.name, inspect.type_info(key.type))
    known.setdefault(shape, f"keys as in [`{key.name}`](#{key.name})")
    section(key.name, key.description, (keys_of(shape), start))
