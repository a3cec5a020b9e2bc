"""An operation's request body: the schema that callers fill in, and the bytes that it becomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ...core.jsontext import as_text, encode
from ..http import wire
from . import keywords, media, uploads
from .document import Document
from .inheritance import UNIONS
from .loose import Json, is_true, listing, mapping, text, texts
from .schemas import Schemas
from .styles import Style, keep_reserved

Kind = Literal["json", "lines", "form", "multipart", "text", "file"]

_EXPLICIT_STYLE = {"style", "explode", "allowReserved"}


@dataclass
class Body:
    kind: Kind
    content_type: str
    schema: Json
    required: bool = False
    encodings: dict[str, Json] = field(default_factory=dict)  # by field
    styles: dict[str, Style] = field(default_factory=dict)
    files: dict[str, list[str]] = field(default_factory=dict)  # each file field's media types

    def encode(self, value: Any) -> tuple[str, bytes]:
        """The content type and the content."""
        if self.kind == "json":
            return self.content_type, encode(value)
        if self.kind == "lines":
            return self.content_type, b"".join(encode(item) + b"\n" for item in listing(value))
        if self.kind == "text":
            return self.content_type, as_text(value).encode()
        if self.kind == "file":
            part = uploads.file_part("body", value, self.files["body"])
            return part.content_type or media.BYTES, part.content
        if not isinstance(value, dict):
            raise wire.Unsendable("A form body must be an object.")
        fields = [(name, item) for name, item in value.items() if item is not None]
        if self.kind == "form":
            pairs = (f"{key}={written}" for each in fields for key, written in self._pairs(*each))
            return self.content_type, "&".join(pairs).encode()
        boundary, content = uploads.multipart([part for each in fields for part in self._parts(*each)])
        return f"{self.content_type}; boundary={boundary}", content

    def _pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        encoding = self.encodings.get(name, {})
        if name in self.styles:
            escape = keep_reserved if is_true(encoding.get("allowReserved")) else wire.escape
            return self.styles[name].pairs(name, value, escape)
        return [(wire.escape(name), wire.escape(written)) for written, _ in self._items(name, value)]

    def _parts(self, name: str, value: Any) -> Iterator[uploads.Part]:
        if name in self.files:
            yield from (uploads.file_part(name, item, self.files[name]) for item in listing(value))
        elif name in self.styles:
            pairs = self.styles[name].pairs(name, value, str)
            yield from (uploads.Part(key, written.encode()) for key, written in pairs)
        else:
            yield from (
                uploads.Part(name, written.encode(), kind) for written, kind in self._items(name, value)
            )

    def _items(self, name: str, value: Any) -> list[tuple[str, str | None]]:
        """A field with no style: a list repeats the name, and an object is JSON."""
        declared = next((t for t in _content_types(self.encodings.get(name)) if not media.is_range(t)), None)
        if declared and media.is_json(declared) and not isinstance(value, str):
            return [(as_text(value), declared)]
        return [
            (as_text(item), declared or (media.JSON if isinstance(item, dict | list) else None))
            for item in listing(value)
        ]


class Bodies:
    def __init__(self, document: Document, schemas: Schemas, preferred: Sequence[str]) -> None:
        self._document = document
        self._schemas = schemas
        self._preferred = preferred

    def read(self, declared: Json) -> Body | None:
        """From an OpenAPI 3 request body."""
        content = {
            media_type.strip() if media.is_media_type(media_type) else media.JSON: self._document.follow(
                entry
            )
            for media_type, entry in mapping(declared.get("content")).items()
        }
        if not content:
            return None
        offered = sorted(content, key=lambda media_type: media.rank(media_type, self._preferred))
        body = self._body(offered[0], content[offered[0]])
        if media.essence(offered[0]) not in map(media.essence, self._preferred):
            if body.kind == "file":
                body.files["body"] = sorted(offered, key=media.is_json)
            elif form := next((t for t in offered[1:] if media.essence(t) == media.MULTIPART), None):
                with_files = self._body(form, content[form])
                body = with_files if with_files.files else body  # only this form can carry them
        body.required = is_true(declared.get("required"))
        body.schema = keywords.annotated(body.schema, {"description": declared.get("description")})
        return body

    def _body(self, media_type: str, entry: Json) -> Body:
        if "itemSchema" in entry and "schema" not in entry:
            schema = {"type": "array", "items": self._schemas.convert(entry["itemSchema"])}
        else:
            schema = self._schemas.convert(entry.get("schema"))
        whole, bare = self._schemas.expanded(schema), media.essence(media_type)
        is_string = whole.get("type") == "string"
        is_open = whole.keys().isdisjoint({"type", "properties", "items", "allOf", *UNIONS})

        if bare == media.FORM and not is_string:
            return self._form(Body("form", media_type, schema), entry)
        if bare.startswith("multipart/") and not is_string:
            return self._form(Body("multipart", media.MULTIPART if "*" in bare else bare, schema), entry)
        if not uploads.is_file(whole):
            if media.is_json(bare) or (bare in ("*/*", "application/*") and not is_open):
                return Body("json", media.JSON if media.is_range(bare) else media_type, schema)
            if media.is_json_lines(bare) and not is_string and not is_open:
                lines = schema if whole.get("type") == "array" else {"type": "array", "items": schema}
                return Body("lines", media_type, lines)
            if media.is_text(bare) or bare == media.FORM or (is_string and "contentEncoding" in whole):
                if is_open or (bare.endswith("xml") and not is_string):
                    schema = {"type": "string"} | keywords.annotations(
                        {"description": whole.get("description")}
                    )
                    keywords.note(schema, f"The whole body, as {bare}.")
                content_type = "text/plain" if media.is_range(bare) else media_type
                charset = "; charset=utf-8" * (
                    bare.startswith("text/") and "charset" not in media_type.lower()
                )
                return Body("text", content_type + charset, schema)
        return Body("file", media_type, uploads.file_schema(whole), files={"body": [media_type]})

    def _form(self, body: Body, entry: Json) -> Body:
        body.encodings = {name: mapping(each) for name, each in mapping(entry.get("encoding")).items()}
        is_swagger = self._document.is_swagger
        body.styles = {
            name: Style.of(encoding, "form", is_swagger=is_swagger)
            for name, encoding in body.encodings.items()
            if is_swagger or not _EXPLICIT_STYLE.isdisjoint(encoding)
        }
        if body.kind == "multipart":
            body.schema = self._with_files(body.schema, body, depth=3)
        return body

    def _with_files(self, schema: Json, body: Body, depth: int) -> Json:
        """The schema of a form, or of a union of forms, with its file fields noted in `body.files`."""
        form = dict(self._schemas.expanded(schema))
        for union in UNIONS:
            if union in form and depth:
                form[union] = [self._with_files(branch, body, depth - 1) for branch in form[union]]
        if "properties" in form:
            fields = form["properties"].items()
            form["properties"] = {
                name: self._file_field(name, each, body, 3) or each for name, each in fields
            }
        return form

    def _file_field(self, name: str, schema: Json, body: Body, depth: int) -> Json | None:
        """None if the field takes no file."""
        whole, declared = self._schemas.expanded(schema), _content_types(body.encodings.get(name))
        is_opaque = whole.keys().isdisjoint({"type", "properties", "items", "enum", *UNIONS})
        if uploads.is_file(whole) or (is_opaque and declared and not any(map(media.is_json, declared))):
            body.files[name] = declared or _content_types({"contentType": whole.get("contentMediaType")})
            return uploads.file_schema(whole)
        if depth and "items" in whole and (item := self._file_field(name, whole["items"], body, depth - 1)):
            return whole | {"items": item}
        if depth and len(options := [b for b in whole.get("anyOf", ()) if b.get("type") != "null"]) == 1:
            return self._file_field(name, keywords.annotations(whole) | options[0], body, depth - 1)
        return None


def _content_types(encoding: Json | None) -> list[str]:
    return list(filter(media.is_media_type, texts(text(mapping(encoding).get("contentType")).split(","))))


def swagger_body(parameters: list[Json], consumes: list[str]) -> Json:
    """Swagger 2.0's `body` and `formData` parameters as an OpenAPI 3 request body."""
    for parameter in parameters:
        if parameter.get("in") == "header" and text(parameter.get("name")).lower() == "content-type":
            consumes = texts(parameter.get("enum") or parameter.get("default")) or consumes
    for parameter in parameters:
        if parameter.get("in") == "body":
            structured = [t for t in consumes if media.essence(t) != media.MULTIPART] or ["*/*"]
            schema = parameter.get("schema", parameter if "type" in parameter else {"type": "object"})
            return parameter | {"content": {media_type: {"schema": schema} for media_type in structured}}
    fields = {text(p.get("name")): p for p in parameters if p.get("in") == "formData"}
    if not fields:
        return {}
    forms = set(map(media.essence, consumes))
    has_file = any(mapping(f.get("items", f)).get("type") == "file" for f in fields.values())
    is_multipart = has_file or (media.MULTIPART in forms and media.FORM not in forms)
    entry = {"schema": {"type": "object", "properties": fields}, "encoding": fields}
    return {
        "required": any(is_true(each.get("required")) for each in fields.values()),
        "content": {media.MULTIPART if is_multipart else media.FORM: entry},
    }
