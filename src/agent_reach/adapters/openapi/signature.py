"""An operation as one flat set of arguments."""

from dataclasses import dataclass, field

from . import keywords
from .bodies import Body
from .loose import Json
from .parameters import Parameter
from .routes import Route
from .schemas import Schemas

# A body with any other keyword constrains its fields as a whole, so it stays one argument.
_FLAT = {"type", "properties", "required", "additionalProperties", "unevaluatedProperties"} | {
    *("title", "description", "default", "examples", "deprecated", "format")
}
_GATEWAY_ARGUMENTS = {"repeat_of"}


@dataclass
class Signature:
    method: str
    route: Route
    body: Body | None
    accept: str | None
    # Places and names that the gateway fills in, and that no caller may reach.
    reserved: set[tuple[str, str]]
    parameters: dict[str, Parameter] = field(default_factory=dict)  # by argument
    unlisted: dict[str, Parameter] = field(default_factory=dict)  # which only the operator can set
    fields: dict[str, str] = field(default_factory=dict)  # the body field of each argument
    whole_body: str | None = None  # the argument that is the body, where fields are not arguments

    @property
    def names(self) -> set[str]:
        """Every argument that has a place in the request."""
        return {*self.parameters, *self.unlisted, *self.fields, *filter(None, [self.whole_body])}

    def lay_out(self, parameters: list[Parameter], schemas: Schemas) -> Json:
        """Names the arguments, and gives their schema."""
        flat = _flat(self.body.schema, schemas) if self.body else None
        wanted = [(p.place, p.name) for p in parameters if p.key not in self.reserved]
        if flat is not None:
            wanted += [("body", name) for name in {**flat.get("properties", {}), **_required(flat)}]
        elif self.body:
            wanted.append(("request", "body"))
        names = _distinct(wanted)

        self.unlisted = {p.name: p for p in parameters if p.key in self.reserved}
        self.parameters = {names[p.place, p.name]: p for p in parameters if p.key not in self.reserved}
        properties = {name: parameter.schema for name, parameter in self.parameters.items()}
        required = [name for name, parameter in self.parameters.items() if parameter.required]
        schema: Json = {"type": "object", "properties": properties}
        if self.body and flat is None:
            self.whole_body = names["request", "body"]
            properties[self.whole_body] = self.body.schema
            required += [self.whole_body] * self.body.required
        elif self.body and flat:
            self.fields = {argument: name for (place, name), argument in names.items() if place == "body"}
            properties |= {a: flat.get("properties", {}).get(name, {}) for a, name in self.fields.items()}
            needed = [names["body", name] for name in _required(flat)]
            if self.body.required:
                required += needed
            elif needed and len(self.fields) > 1:
                schema["dependentRequired"] = dict.fromkeys(self.fields, needed)
                for name in needed:
                    properties[name] = dict(properties[name])
                    keywords.note(properties[name], "Required with any other field of the body.")
            if others := flat.get("additionalProperties") or flat.get("unevaluatedProperties"):
                schema["additionalProperties"] = others
        return schemas.self_contained(schema | {"required": required} if required else schema)


def _required(schema: Json) -> dict[str, None]:
    return dict.fromkeys(schema.get("required", ()))


def _flat(schema: Json, schemas: Schemas) -> Json | None:
    """The body as an object whose fields can be arguments; None if it is anything else."""
    whole = schemas.expanded(schema)
    options = [branch for branch in whole.get("anyOf", ()) if branch != {"type": "null"}]
    if len(options) == 1 and whole.keys().isdisjoint({"properties", "required"}):
        whole = schemas.expanded(options[0])
    has_fields = whole.get("properties") or whole.get("additionalProperties") is False
    is_object = whole.get("type", "object") in ("object", ["object", "null"])
    return whole if has_fields and is_object and whole.keys() <= _FLAT else None


def _distinct(wanted: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """The first to want a name has it. Later ones get their place in front: `body_name`."""
    names = {}
    taken, given = _GATEWAY_ARGUMENTS | {name for _, name in wanted}, {"", *_GATEWAY_ARGUMENTS}
    for place, name in wanted:
        argument = name
        if name in given:
            while argument in taken:
                argument = f"{place}_{argument}"
        names[place, name] = argument
        taken.add(argument)
        given.add(argument)
    return names
