"""The fields of a document's types, as schemas, reading and writing all see them.

zeep parses the XML Schema, but doesn't read or write the values: it never ends on a sequence that repeats,
demands what an optional group holds, and loses nil and the names of types and of open content.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from zeep import xsd
from zeep.xsd.elements.indicators import Indicator

from .notes import Notes
from .standard import ARRAY_MARKS

TYPE, ANY = "_type", "_any"
UNTYPED = xsd.AnyType()


@dataclass(eq=False, slots=True)
class Field:
    name: str
    role: Literal["element", "attribute", "text", "rounds", "any"]  # `rounds`: of a group that repeats
    kind: Any  # zeep's type, or the group
    declared: Any
    repeats: bool = False
    is_required: bool = False
    path: tuple[tuple["Group", int], ...] = ()  # the groups around it, and its place in each

    def parting(self, other: "Field") -> tuple["Group", bool] | None:
        """The innermost group that holds both, and whether this stands later in it."""
        steps = zip(self.path, other.path, strict=False)
        return next(((group, own > place) for (group, own), (_, place) in steps if own != place), None)


@dataclass(eq=False, slots=True)
class Group:
    is_choice: bool = False
    is_optional: bool = False
    members: list["Field | Group"] = field(default_factory=list)


def fields_in(member: Field | Group) -> Iterator[Field]:
    if isinstance(member, Field):
        yield member
    else:
        for inner in member.members:
            yield from fields_in(inner)


class Layout:
    """Of a complex type, or of one round of a group that repeats."""

    def __init__(self, owner: Any, types: "Types") -> None:
        self._types, self._counts = types, Counter[str]()
        self.fields: dict[str, Field] = {}
        self.content = Group()
        self.choices: list[Group] = []
        self.places: dict[str, list[Field]] = {}  # of a child element, by its tag and by its plain name
        self.attributes: dict[str, Field] = {}  # by tag
        self.text: Field | None = None
        self.item: Any = None  # the type of the items, for an array in SOAP's own encoding
        self.array_mark: str | None = None
        if isinstance(owner, Indicator):
            self.content = self._group(owner, (), False)
            return
        if isinstance(particle := owner._element, xsd.Element):
            if not isinstance(particle.type, xsd.ComplexType):
                self.text = self.fields["_value_1"] = Field("_value_1", "text", particle.type, particle)
                self.text.is_required = not isinstance(particle.type, xsd.String)
        elif isinstance(particle, Indicator):
            self.content.members.append(self._member(particle, ((self.content, 0),)))
        for name, attribute in owner.attributes:
            if attribute.name:
                self._add_attribute(name, attribute)

    @cached_property
    def lists(self) -> list[str]:
        """The fields that are an empty list when nothing is there."""
        return [
            name for name, f in self.fields.items() if f.repeats and not any(g.is_choice for g, _ in f.path)
        ]

    def _add_attribute(self, name: str, attribute: Any) -> None:
        if (tag := attribute.qname.text) in ARRAY_MARKS:
            inner = (each.kind for each in self.fields.values() if each.role == "element")
            self.item = self._types.whole(attribute.array_type or next(inner, UNTYPED))
            self.array_mark = tag
        else:
            made = Field(name, "attribute", attribute.type, attribute, is_required=attribute.required)
            self.fields[name] = self.attributes[tag] = made

    def _group(self, particle: Any, path: Any, is_optional: bool) -> Group:
        if isinstance(particle, xsd.Group):
            group, particles = Group(False, is_optional), [particle.child]
        else:
            group, particles = Group(isinstance(particle, xsd.Choice), is_optional), particle
        if group.is_choice:
            self.choices.append(group)
        group.members = [self._member(each, (*path, (group, n))) for n, each in enumerate(particles)]
        return group

    def _member(self, particle: Any, path: Any) -> Field | Group:
        # A group that repeats and holds only open content adds nothing to it.
        if isinstance(particle, Indicator) and not (
            particle.accepts_multiple and self._types.layout(particle).places
        ):
            return self._group(particle, path, particle.min_occurs == 0)
        if not isinstance(particle, Indicator | xsd.Element):
            if ANY in self.fields:  # the first takes all open content
                return Group()
            return self.fields.setdefault(ANY, Field(ANY, "any", UNTYPED, particle, path=path))
        is_required = particle.min_occurs > 0 and not any(g.is_choice or g.is_optional for g, _ in path)
        if isinstance(particle, Indicator):
            inner = self._types.layout(particle)
            is_required &= not particle.is_optional and any(f.is_required for f in inner.fields.values())
            made = Field(f"_value_{self._next('_value')}", "rounds", particle, particle, True)
            tags = list(inner.places)
        else:
            kind = self._types.whole(particle.type)
            made = Field(particle.attr_name, "element", kind, particle, particle.accepts_multiple)
            tags = [particle.qname.text, particle.qname.localname]
        made.path, made.is_required = path, is_required
        # The branches of a choice may share a name, since only one of them is there.
        if (twin := self.fields.get(made.name)) and not ((at := made.parting(twin)) and at[0].is_choice):
            made.name += f"__{self._next(made.name)}"
        self.fields.setdefault(made.name, made)
        for tag in dict.fromkeys(tags):
            self.places.setdefault(tag, []).append(made)
        return made

    def _next(self, name: str) -> int:
        self._counts[name] += 1
        return self._counts[name]


class Types:
    """Those of one document. A layout is made when it is first needed."""

    def __init__(self, schema: Any, notes: Notes) -> None:
        self.notes = notes
        self._layouts: dict[int, tuple[Layout, Any]] = {}  # with its owner, so that the id stays taken
        self.by_tag = {kind.qname.text: kind for kind in schema.types if kind.qname}
        self.elements = {each.qname.text: each for each in schema.elements if isinstance(each, xsd.Element)}
        self.elements |= {name: self.elements[tag] for tag, name in _short_names(self.elements).items()}
        complex_types = {tag: k for tag, k in self.by_tag.items() if isinstance(k, xsd.ComplexType)}
        self.names = _short_names(complex_types)
        self.by_name = {name: complex_types[tag] for tag, name in self.names.items()}
        self._derived: dict[str, list[Any]] = {}
        for tag, kind in complex_types.items():
            seen = {tag}
            while (tag := notes.bases.get(tag, tag)) not in seen:
                seen.add(tag)
                self._derived.setdefault(tag, []).append(kind)

    def whole(self, kind: Any) -> Any:
        """Within a cycle of types, zeep hands out one that lacks what it inherits."""
        is_named = isinstance(kind, xsd.ComplexType) and kind.is_global
        return self.by_tag.get(kind.qname.text, kind) if is_named else kind

    def layout(self, owner: Any) -> Layout:
        if (known := self._layouts.get(id(owner))) is None:
            known = self._layouts[id(owner)] = Layout(owner, self), owner
        return known[0]

    def derived(self, kind: Any) -> list[Any]:
        """The types that may stand in its place."""
        found = self._derived.get(kind.qname.text, ()) if kind.is_global else ()
        return [each for each in found if not self.is_abstract(each)]

    def is_abstract(self, kind: Any) -> bool:
        return bool(kind.is_global and kind.qname.text in self.notes.abstract)


def plain_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _short_names(tags: Any) -> dict[str, str]:
    counts = Counter(map(plain_name, tags))
    return {tag: plain_name(tag) if counts[plain_name(tag)] == 1 else tag for tag in tags}
