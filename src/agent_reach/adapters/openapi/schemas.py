"""A document's schemas as JSON Schema 2020-12, for requests.

Each is converted once and shared by the tools that use it, so nothing may change one afterwards.
"""

import re
from collections import Counter
from typing import Any
from urllib.parse import unquote

from ...core.jsontext import encode
from . import keywords
from .document import Document
from .inheritance import UNIONS, Inheritance, is_annotation, reference_of
from .loose import Json, is_true, listing, mapping, text, texts

_DEFS = "#/$defs/"
_references = re.compile(rb'"\$ref":"#/\$defs/([^"]+)"').findall
_ONE = ("items", "not", "if", "then", "else", "contains", "propertyNames")
_OPENERS = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_NESTING = {"properties", "prefixItems", "patternProperties", "allOf", "$ref", *UNIONS, *_ONE, *_OPENERS}
_MAX_INLINE_BYTES = 400


class Schemas:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._inheritance = Inheritance(document)
        # Entries hold their raw schema, since an id is unique only while its object lives.
        self._converted: dict[int, tuple[Json, Json]] = {}
        self._names: dict[int, str] = {}
        self._twins: Counter[str] = Counter()
        self._raw: dict[str, Json] = {}
        self._definitions: dict[str, Json] = {}
        self._uses: dict[str, list[str]] = {}
        self._closures: dict[frozenset[str], Json] = {}

    def convert(self, raw: Any) -> Json:
        if not isinstance(raw, dict):
            return {"not": {}} if raw is False else {"type": raw} if raw in ("string", "integer") else {}
        if id(raw) not in self._converted:
            self._converted[id(raw)] = raw, self._convert(raw)
        return self._converted[id(raw)][1]

    def expanded(self, schema: Json) -> Json:
        """A converted schema, with the reference at its top replaced by the definition."""
        if "$ref" not in schema:
            return schema
        definition = self._definition(schema["$ref"].removeprefix(_DEFS))
        return definition | {key: value for key, value in schema.items() if key != "$ref"}

    def self_contained(self, schema: Json) -> Json:
        """A converted schema, with every definition that it needs."""
        roots = frozenset(self._used_by(schema))
        if roots not in self._closures:
            needed: Json = {}
            pending = sorted(roots)
            for name in pending:
                if name not in needed:
                    needed[name] = self._definition(name)
                    pending += self._uses[name]
            self._closures[roots] = needed
        return schema | {"$defs": self._closures[roots]} if roots else schema

    def _used_by(self, schema: Json) -> list[str]:
        names = dict.fromkeys(map(bytes.decode, _references(encode(schema))))
        return [name for name in names if name in self._raw]

    def _convert(self, raw: Json) -> Json:
        if alias := self._inheritance.alias(raw):
            reference, beside = alias
            schema = keywords.annotated(self._refer(reference), beside)
            return keywords.or_null(schema) if keywords.is_nullable(beside) else schema
        references = [reference_of(mapping(part)) for part in [raw, *listing(raw.get("allOf"))]]
        if base := next(filter(None, references), None):
            # Merging in place would never end where the base contains this schema.
            return self._define(raw, f"{_label(base)}_with")
        return self._whole(raw)

    def _refer(self, reference: str) -> Json:
        target = self._document.target(reference)
        if not isinstance(target, dict) or (
            _NESTING.isdisjoint(target)
            and not reference_of(target)
            and len(encode(target)) < _MAX_INLINE_BYTES
        ):
            return self.convert(target)
        if reference_of(target) and all(map(is_annotation, target.keys() - {"$ref"})):
            self._document.follow(target)  # raises on a circle of mere references
            return self.convert(target)
        return self._define(target, _label(reference))

    def _define(self, raw: Json, label: str) -> Json:
        """Only names the definition: converting it here would recurse as deep as the document is linked."""
        if id(raw) not in self._names:
            name = label
            while name in self._raw:
                self._twins[label] += 1
                name = f"{label}{self._twins[label] + 1}"
            self._names[id(raw)], self._raw[name] = name, raw
        return {"$ref": _DEFS + self._names[id(raw)]}

    def _definition(self, name: str) -> Json:
        if name not in self._definitions:
            self._definitions[name] = self._whole(self._raw[name])
            self._uses[name] = self._used_by(self._definitions[name])
        return self._definitions[name]

    def _whole(self, written: Json) -> Json:
        raw = self._inheritance.merged(written)
        schema = keywords.plain_keywords(raw) | self._fields(raw) | self._subschemas(raw)
        if schema.get("type") == "array" and not all(isinstance(v, list) for v in schema.get("enum", ())):
            choices = schema.pop("enum")  # meant for the items
            schema["items"] = {"enum": choices} | mapping(schema.get("items"))
        discriminator = raw.get("discriminator")
        for union in UNIONS:
            if members := listing(raw.get(union)):
                branches = [self._branch(member, discriminator) for member in members]
                exclusive = union == "oneOf" and ("anyOf" in raw or self._tell_apart(members))
                schema["oneOf" if exclusive else "anyOf"] = branches
        if discriminator and schema.keys().isdisjoint(UNIONS):
            schema = self._with_subtypes(schema, written, discriminator)
        return keywords.or_null(schema) if keywords.is_nullable(raw) else schema

    def _fields(self, raw: Json) -> Json:
        fields = mapping(raw.get("properties"))
        writable = {name: field for name, field in fields.items() if not self._is_read_only(field)}
        required = texts(raw["required"]) if isinstance(raw.get("required"), list) else []
        required += [name for name, field in writable.items() if is_true(mapping(field).get("required"))]
        required = [name for name in dict.fromkeys(required) if name in writable or name not in fields]
        found: Json = {}
        if writable:
            found["properties"] = {name: self.convert(field) for name, field in writable.items()}
        elif fields and not raw.get("additionalProperties"):
            found["additionalProperties"] = False
        return found | {"required": required} if required else found

    def _is_read_only(self, field: Any) -> bool:
        if not isinstance(field, dict):
            return False
        flags = [part["readOnly"] for part in self._inheritance.parts(field) if "readOnly" in part]
        return bool(flags) and is_true(flags[-1])

    def _subschemas(self, raw: Json) -> Json:
        found: Json = {key: self.convert(raw[key]) for key in _ONE if isinstance(raw.get(key), dict | bool)}
        for key in _OPENERS:
            if isinstance(value := raw.get(key), bool | dict):
                found[key] = value if isinstance(value, bool) else self.convert(value) or True
        if is_true(raw.get("x-kubernetes-preserve-unknown-fields")):
            found.setdefault("additionalProperties", True)
        if isinstance(items := raw.get("items"), list) and len(items) == 1:  # seldom meant as a tuple
            found["items"] = self.convert(items[0])
        elif tuple_items := listing(raw.get("prefixItems") or (items if isinstance(items, list) else None)):
            found["prefixItems"] = [self.convert(item) for item in tuple_items]
        if unmerged := raw.get("allOf"):
            found["allOf"] = [self.convert(part) for part in unmerged]
        for written, schema in mapping(raw.get("patternProperties")).items():
            if pattern := keywords.plain_keywords({"pattern": written}).get("pattern"):
                found.setdefault("patternProperties", {})[pattern] = self.convert(schema)
            else:
                found["additionalProperties"] = True
        for key in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, then in mapping(raw.get(key)).items():
                if isinstance(then, list):
                    found.setdefault("dependentRequired", {})[name] = texts(then)
                else:
                    found.setdefault("dependentSchemas", {})[name] = self.convert(then)
        return found

    def _tell_apart(self, members: list[Any]) -> bool:
        """Whether each member of a `oneOf` requires something that no other does. Otherwise a value that
        is right for one can match two, and authors mean `anyOf`."""
        each = [set(texts(self._inheritance.merged(mapping(m)).get("required"))) for m in members]
        return len(each) > 1 and not any(a <= b for a in each for b in each if a is not b)

    def _branch(self, member: Any, discriminator: Any) -> Json:
        if keywords.is_nullable(mapping(member)) and all(map(is_annotation, member)):
            return {"type": "null"}  # how 3.0 documents write it
        branch = self.convert(member)
        if branch.get("type") == "object" and _NESTING.isdisjoint(branch) and "required" not in branch:
            return branch | {"additionalProperties": True}  # or another branch's fields would close it
        reference = reference_of(mapping(member))
        if reference and (field := _tag_field(discriminator)):
            tags = self._tags(reference, discriminator)
            tagged = {"properties": {field: {"const": tags[0]} if len(tags) == 1 else {"enum": tags}}}
            if tags and "$ref" in branch:
                return branch | tagged | {"required": [field]}
        return branch

    def _tags(self, reference: str, discriminator: Any) -> list[Any]:
        """The values of the discriminating field that choose this schema; none if that is left open."""
        target = self._document.target(reference)
        whole = self._inheritance.merged(mapping(target))
        field = mapping(mapping(whole.get("properties")).get(_tag_field(discriminator)))
        declared = self._inheritance.merged(field)
        if self._is_read_only(field) or declared.get("type", "string") != "string":
            return []
        mapped = self._inheritance.tags(discriminator).items()
        if tags := [tag for other, tags in mapped if self._document.target(other) is target for tag in tags]:
            return tags
        if "enum" in declared or "const" in declared:
            return []
        stated = (text(v) for k, v in mapping(target).items() if k.endswith("discriminator-value"))
        return [next(stated, unquote(reference.rpartition("/")[2]))] if "#" in reference else []

    def _with_subtypes(self, base: Json, written: Json, discriminator: Any) -> Json:
        """A base with a discriminator stands for its subtypes too, or their fields would be refused."""
        references = [*self._inheritance.tags(discriminator), *self._inheritance.subtypes(written)]
        subtypes = {id(t): r for r in references if (t := self._document.target(r)) is not written}
        if not subtypes:
            return base
        branches = [self._branch({"$ref": reference}, discriminator) for reference in subtypes.values()]
        if taken := [tag for reference in subtypes.values() for tag in self._tags(reference, discriminator)]:
            field = _tag_field(discriminator)
            own = base.get("properties", {})
            base = base | {"properties": own | {field: own.get(field, {}) | {"not": {"enum": taken}}}}
        return keywords.annotations(written) | {"anyOf": [*branches, base]}


def _tag_field(discriminator: Any) -> str:
    return text(mapping(discriminator).get("propertyName") or discriminator)


def _label(reference: str) -> str:
    last = unquote(reference.rstrip("#/").rpartition("/")[2]).rpartition("#")[2]
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", re.sub(r"\.(json|ya?ml)$", "", last))[-80:] or "schema"
