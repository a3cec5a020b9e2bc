"""Each key's type, default and description, as its struct declares them.

A description is the string that follows its field. Python drops such strings when it compiles, so they cost a
gateway nothing, and are read here from the source.
"""

import ast
import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import Any, NamedTuple, get_args

from msgspec import NODEFAULT, UNSET, Struct, structs

from ..adapters.importing import ImportSettings, Override
from ..config.flow import FlowSpec
from ..config.policy import ReachPolicy, RuleSpec
from ..config.settings import CallerSettings, IssuerSettings, Settings
from ..config.tool import ToolKeys

Shape = type[Struct]


class AnyBackend:
    """Its `type` decides its keys."""


class AnyTool:
    """In any spelling."""


class AnyService:
    """A tool under `services`."""


class AnyRequest:
    """The type of the tool's backend decides its keys."""


# These are declared as `Any`, and parsed later, entry by entry.
_PARSED_LATER: dict[tuple[type, str], Any] = {
    (Settings, "callers"): dict[str, CallerSettings],
    (Settings, "issuers"): dict[str, IssuerSettings],
    (Settings, "backends"): dict[str, AnyBackend],
    (Settings, "tools"): list[AnyTool],
    (Settings, "services"): list[AnyService],
    (Settings, "flows"): list[FlowSpec],
    (Settings, "policies"): list[ReachPolicy],
    (Settings, "rules"): list[RuleSpec],
    (ToolKeys, "request"): AnyRequest | None,
    (ImportSettings, "overrides"): dict[str, Override],
}


class Key(NamedTuple):
    name: str
    type: Any
    required: bool
    default: Any  # None if there is none to show
    description: str
    owner: Any  # the class that describes it


@cache
def keys_of(shape: Shape) -> list[Key]:
    """Without those that it inherits but `lacks`."""
    # A struct has one base at most, so those of importing backends each repeat the protocol's fields.
    imports = set(ImportSettings.__annotations__) <= set(shape.__struct_fields__)
    classes = [c for c in shape.__mro__ if getattr(c, "__struct_fields__", ())] + [ImportSettings] * imports
    keys = []
    for field in structs.fields(shape):
        name = field.encode_name
        if name in getattr(shape, "lacks", ()):
            continue
        owner = next((c for c in classes if field.name in _descriptions(c)), shape)
        default = field.default if field.default_factory is NODEFAULT else field.default_factory()
        if default in (NODEFAULT, UNSET, "", [], {}) or isinstance(default, Struct):
            default = None
        declared = _PARSED_LATER.get((owner, name), field.type)
        keys.append(
            Key(name, declared, field.required, default, _descriptions(owner).get(field.name, ""), owner)
        )
    return keys


def shapes_in(declared: Any) -> Iterator[Shape]:
    """The structs that a type mentions."""
    if isinstance(declared, type) and issubclass(declared, Struct):
        yield declared
    for part in get_args(declared):
        yield from shapes_in(part)


def reachable(roots: Iterable[Shape]) -> list[Shape]:
    found = list(dict.fromkeys(roots))
    for shape in found:
        for key in keys_of(shape):
            found += [inner for inner in shapes_in(key.type) if inner not in found]
    return found


@cache
def _descriptions(owner: type) -> dict[str, str]:
    try:
        [declaration] = ast.parse(dedent(inspect.getsource(owner))).body
    except (OSError, TypeError):  # another package's class may have no source
        return {}
    found = {}
    for pair in pairwise(declaration.body if isinstance(declaration, ast.ClassDef) else ()):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found
