"""What an imported operation puts on the wire."""

import base64
import json
from urllib.parse import parse_qs, unquote
from uuid import UUID

import pytest

from support.backend import drop, reply
from support.openapi import (
    INTEGER,
    STRING,
    STRINGS,
    document,
    fields,
    operation,
    parameter,
    parts,
    posting,
)

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
BINARY = {"type": "string", "format": "binary"}
LIST, OBJECT = ["x", "y"], {"r": 1, "g": 2}
PNG = b"\x89PNG\r\n\x1a\n\x00\xff"


def upload(content=PNG, **keys):
    return {"data": base64.b64encode(content).decode(), "encoding": "base64", **keys}


async def test_a_path_value_is_one_segment_or_refused(imported, backend):
    paths = operation(parameter("id", "path"), path="/t/{id}/x")
    async with imported(paths, url=f"{backend.url}/v1") as api:
        assert (await api.send({"id": "a b/c?d"})).target == "/v1/t/a%20b%2Fc%3Fd/x"
        assert (await api.send({"id": "%2e%2e"})).target == "/v1/t/%252e%252e/x"
        for value in ("..", ".", ""):
            await api.refusal({"id": value})


async def test_a_label_cannot_make_a_dot_segment(imported):
    async with imported(operation(parameter("id", "path", style="label"), path="/t/{id}")) as api:
        await api.refusal({"id": "."})


async def test_a_line_break_in_a_header_is_refused(imported):
    async with imported(operation(parameter("X-Note", "header", {}))) as api:
        assert "line break" in await api.refusal({"X-Note": "a\r\nX-Admin: 1"})
        await api.refusal({"X-Note": {"a\n": 1}})


async def test_parameters_and_fields_of_one_name_all_arrive(imported):
    named = [parameter("name", place) for place in ("cookie", "header", "query", "path")]
    body = fields(name=STRING, body_name=STRING)
    async with imported(posting(body, *named, method="put", path="/team/{name}")) as api:
        names = ["name", "query_name", "header_name", "cookie_name", "body_body_name", "body_name"]
        assert await api.arguments() == names
        seen = await api.send(dict(zip(names, "abcdef", strict=True)))
        assert (seen.target, seen.headers["name"], seen.headers["cookie"]) == (
            "/team/a?name=b",
            "c",
            "name=d",
        )
        assert seen.json == {"name": "e", "body_name": "f"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (STRINGS, LIST),
        (STRING, "text"),
        ({"type": ["integer", "null"]}, None),
        ({"type": "object"}, {"any": {"thing": 1}}),
        ({"additionalProperties": INTEGER}, OBJECT),
        ({"oneOf": [fields("a", a=STRING), fields("b", b=INTEGER)]}, {"b": 9007199254740993}),
    ],
)
async def test_a_body_without_fields_of_its_own_is_one_argument(imported, schema, value):
    async with imported(posting(schema)) as api:
        assert (await api.schema())["required"] == ["body"]
        seen = await api.send({"body": value})
        assert (seen.json, seen.headers["content-type"]) == (value, "application/json")


@pytest.mark.parametrize(
    ("style", "value", "query"),
    [
        ({}, LIST, "k=x&k=y"),
        ({}, OBJECT, "r=1&g=2"),
        ({}, True, "k=true"),
        ({}, [], ""),
        ({"explode": False}, LIST, "k=x,y"),
        ({"explode": False}, ["a,b", "c&d"], "k=a%2Cb,c%26d"),
        ({"explode": False}, OBJECT, "k=r,1,g,2"),
        ({"style": "pipeDelimited"}, LIST, "k=x%7Cy"),
        ({"style": "spaceDelimited"}, LIST, "k=x%20y"),
        ({"style": "spaceDelimited"}, OBJECT, "k=r%201%20g%202"),
        ({"style": "pipeDelimited", "explode": True}, LIST, "k=x&k=y"),
        ({"style": "deepObject"}, {"gte": 5}, "k%5Bgte%5D=5"),
        ({"style": "deepObject"}, {"a": [{"b": 1}]}, "k%5Ba%5D%5B0%5D%5Bb%5D=1"),
        ({"style": "deepObject"}, 5, "k=5"),
        ({"allowReserved": True}, "a/b:c&d=e#f+", "k=a/b:c%26d%3De%23f%2B"),
        ({"content": {"application/json": {"schema": {}}}}, {"a": "b"}, "k=%7B%22a%22%3A%22b%22%7D"),
    ],
)
async def test_query_styles(imported, style, value, query):
    async with imported(operation(parameter("k", "query", {}, **style))) as api:
        assert (await api.send({"k": value})).target.partition("?")[2] == query


@pytest.mark.parametrize(
    ("style", "explode", "segments"),
    [
        ("simple", False, ["5", "x,y", "r,1,g,2"]),
        ("simple", True, ["5", "x,y", "r=1,g=2"]),
        ("label", False, [".5", ".x,y", ".r,1,g,2"]),
        ("label", True, [".5", ".x.y", ".r=1.g=2"]),
        ("matrix", False, [";k=5", ";k=x,y", ";k=r,1,g,2"]),
        ("matrix", True, [";k=5", ";k=x;k=y", ";r=1;g=2"]),
    ],
)
async def test_path_styles(imported, style, explode, segments):
    async with imported(
        operation(parameter("k", "path", {}, style=style, explode=explode), path="/{k}")
    ) as api:
        assert [(await api.send({"k": value})).target[1:] for value in (5, LIST, OBJECT)] == segments


@pytest.mark.parametrize(
    ("format", "written"),
    [(None, "k=x,y"), ("ssv", "k=x y"), ("tsv", "k=x\ty"), ("pipes", "k=x|y"), ("multi", "k=x&k=y")],
)
async def test_swagger_collection_formats(imported, format, written):
    declared = [
        {"name": "k", "in": place, **STRINGS, "collectionFormat": format} for place in ("query", "formData")
    ]
    async with imported(document(operation(*declared, method="post"), version="2.0")) as api:
        seen = await api.send({"k": LIST, "body_k": LIST})
        assert (unquote(seen.target), unquote(seen.body)) == (f"/t?{written}", written)


async def test_an_item_that_holds_its_delimiter_is_refused(imported):
    async with imported(operation(parameter("k", "query", STRINGS, style="spaceDelimited"))) as api:
        assert "separated by" in await api.refusal({"k": ["New York"]})


async def test_headers_and_cookies(imported):
    declared = [
        parameter("X-List", "header", STRINGS),
        parameter("X-Map", "header", {}, explode=True),
        parameter("session", "cookie"),
        parameter("theme", "cookie"),
        *(parameter(name, "header") for name in ("Content-Length", "Host", "Accept", "Authorization")),
    ]
    async with imported(operation(*declared)) as api:
        assert await api.arguments() == ["X-List", "X-Map", "session", "theme"]
        seen = await api.send({"X-List": LIST, "X-Map": OBJECT, "session": "a+/b==", "theme": "x; admin=1"})
        assert (seen.headers["x-list"], seen.headers["x-map"]) == ("x,y", "r=1,g=2")
        assert seen.headers["cookie"] == "session=a+/b==; theme=x%3B%20admin=1"


async def test_only_what_is_supplied_is_sent(imported):
    declared = [parameter("q"), parameter("page", "query", INTEGER | {"default": 1})]
    async with imported(posting(fields(a=STRING | {"default": "x"}), *declared, required=False)) as api:
        seen = await api.send({"q": "x"})
        assert (seen.target, seen.body, seen.headers.get("content-type")) == ("/t?q=x", b"", None)


async def test_an_optional_body_needs_its_required_fields_only_if_it_is_sent(imported):
    paths = posting(fields("a", a=STRING, b=STRING), required=False)
    async with imported(paths) as api:
        assert (await api.send()).body == b""
        assert "a is required" in await api.refusal({"b": "x"})
    async with imported(paths, overrides={"t": {"transform": {"request": {"fixed": {"a": "1"}}}}}) as api:
        assert (await api.send({"b": "x"})).json == {"a": "1", "b": "x"}


async def test_a_required_body_is_sent_even_if_empty(imported):
    async with imported(posting(fields(a=STRING))) as api:
        assert (await api.send()).json == {}


async def test_a_get_may_have_a_body(imported):
    async with imported(posting(fields(query=STRING), method="get")) as api:
        seen = await api.send({"query": "x"})
        assert (seen.method, seen.json, (await api.tools())["t"]["effect"]) == ("GET", {"query": "x"}, "read")


async def test_a_form_body(imported):
    body = fields(name=STRING, tags=STRINGS, address={"type": "object"}, meta={"type": "object"}, ids=STRINGS)
    encoding = {"meta": {"style": "deepObject"}, "ids": {"explode": False}}
    async with imported(posting(body, media_type=FORM, encoding=encoding)) as api:
        seen = await api.send(
            {"name": "é &=+", "tags": LIST, "address": {"a": 1}, "meta": {"k": "v"}, "ids": LIST}
        )
        assert seen.headers["content-type"] == FORM
        assert parse_qs(seen.body.decode()) == {
            "name": ["é &=+"],
            "tags": LIST,
            "address": ['{"a":1}'],
            "meta[k]": ["v"],
            "ids": ["x,y"],
        }


@pytest.mark.parametrize(
    "file",
    [
        BINARY,
        {"type": "string", "contentMediaType": "application/octet-stream"},
        {"anyOf": [BINARY, {"type": "null"}]},
    ],
)
async def test_a_file_field_is_a_file_part(imported, file):
    body = fields(photo=file, pages={"type": "array", "items": file}, note=STRING, meta={"type": "object"})
    async with imported(posting(body, media_type=MULTIPART)) as api:
        photo = upload(filename="a.png", content_type="image/png")
        seen = await api.send({"photo": photo, "pages": ["one", "two"], "note": "é", "meta": {"a": 1}})
        assert parts(seen) == [
            ("photo", "a.png", "image/png", PNG),
            ("pages", "pages", "application/octet-stream", b"one"),
            ("pages", "pages", "application/octet-stream", b"two"),
            ("note", None, None, "é".encode()),
            ("meta", None, "application/json", b'{"a":1}'),
        ]


async def test_a_file_comes_from_the_caller_and_stays_in_its_part(imported, tmp_path):
    (tmp_path / "secret.txt").write_text("private")
    file = {"name": "f", "in": "formData", "type": "file"}
    async with imported(document(operation(file, method="post"), version="2.0")) as api:
        path = str(tmp_path / "secret.txt")
        assert parts(await api.send({"f": path}))[0][3] == path.encode()
        seen = await api.send({"f": upload(filename='x"\r\nContent-Type: text/html')})
        assert parts(seen) == [("f", "x%22%0D%0AContent-Type: text/html", "application/octet-stream", PNG)]
        await api.refusal({"f": upload(content_type="a/b\r\nX: y")})
        assert "not base64" in await api.refusal({"f": {"data": "no!", "encoding": "base64"}})


async def test_a_download_can_be_uploaded_as_it_is(imported, backend):
    backend.script("/get", reply(PNG, content_type="image/png"))
    async with imported(operation(path="/get", id="get") | posting(BINARY, media_type="image/*")) as api:
        seen = await api.send({"body": (await api.gateway.call("api.get")).data})
        assert (seen.body, seen.headers["content-type"]) == (PNG, "image/png")


@pytest.mark.parametrize(
    ("media_type", "schema", "value", "content_type", "content"),
    [
        ("text/plain", STRING, "é", "text/plain; charset=utf-8", "é".encode()),
        ("application/xml", fields(a=STRING), "<a/>", "application/xml", b"<a/>"),
        ("application/x-tar", BINARY, upload(), "application/x-tar", PNG),
        ("application/pdf", {}, upload(), "application/pdf", PNG),
        ("*/*", STRINGS, LIST, "application/json", b'["x","y"]'),
        ("application/vnd.api+json", STRINGS, [], "application/vnd.api+json", b"[]"),
        ("application/x-ndjson", fields(a=INTEGER), [{"a": 1}, {}], "application/x-ndjson", b'{"a":1}\n{}\n'),
    ],
)
async def test_raw_bodies(imported, media_type, schema, value, content_type, content):
    async with imported(posting(schema, media_type=media_type)) as api:
        seen = await api.send({"body": value})
        assert (seen.headers["content-type"], seen.body) == (content_type, content)


@pytest.mark.parametrize(
    ("offered", "preferred", "chosen"),
    [
        (["application/xml", FORM, "application/json"], [], "application/json"),
        (["application/json-patch+json", "application/merge-patch+json"], [], "application/merge-patch+json"),
        (["application/json", FORM], [FORM], FORM),
        ([MULTIPART, FORM], [], FORM),
    ],
)
async def test_the_choice_of_media_type(imported, offered, preferred, chosen):
    body = {"content": {media_type: {"schema": fields(a=STRING)} for media_type in offered}}
    async with imported(operation(method="patch", requestBody=body), content_types=preferred) as api:
        assert (await api.send({"a": "x"})).headers["content-type"] == chosen


async def test_a_form_with_a_file_beats_json(imported):
    body = {
        "content": {
            media_type: {"schema": fields(f=BINARY)} for media_type in ("application/json", MULTIPART)
        }
    }
    async with imported(operation(method="post", requestBody=body)) as api:
        assert parts(await api.send({"f": upload()}))[0][3] == PNG


@pytest.mark.parametrize(
    ("offered", "accept"),
    [
        (["application/xml", "application/json"], "application/json"),
        (["application/pdf", "application/json"], "application/json, application/pdf;q=0.5"),
        (["text/csv"], "text/csv"),
        ([], "*/*"),
    ],
)
async def test_accept_comes_from_the_successful_responses(imported, offered, accept):
    responses = {"200": {"content": dict.fromkeys(offered)}, "400": {"content": {"text/html": {}}}}
    async with imported(operation(responses=responses)) as api:
        assert (await api.send()).headers["accept"] == accept


async def test_the_additions_of_3_2(imported):
    def whole_query(media_type):
        return [{"name": "q", "in": "querystring", "content": {media_type: {"schema": fields(a=STRINGS)}}}]

    item = {
        "get": {"operationId": "form", "parameters": whole_query(FORM)},
        "query": {"operationId": "json", "parameters": whole_query("application/json")},
        "additionalOperations": {"COPY": {"operationId": "copy"}, "A B": {}},
    }
    async with imported(document({"/t": item}, version="3.2.0")) as api:
        assert (await api.send({"q": {"a": LIST}}, "form")).target == "/t?a=x&a=y"
        seen = await api.send({"q": {"a": LIST}}, "json")
        assert (seen.method, json.loads(unquote(seen.target[3:]))) == ("QUERY", {"a": LIST})
        assert (await api.send({}, "copy")).method == "COPY"
        assert "Left out A B /t" in api.warnings


async def test_an_open_body_takes_other_fields_but_no_renamed_one_twice(imported):
    body = fields(id=STRING) | {"additionalProperties": INTEGER}
    async with imported(posting(body, parameter("Authorization", "header"), parameter("id"))) as api:
        seen = await api.send({"id": "a", "body_id": "b", "Authorization": 1})
        assert (seen.json, seen.headers.get("authorization")) == ({"id": "b", "Authorization": 1}, None)
        await api.refusal({"other": "text"})


@pytest.mark.parametrize("header", ["Idempotency-Key", "X-Idempotency-Token", "PayPal-Request-Id"])
async def test_a_declared_idempotency_header_makes_the_tool_keyed(imported, backend, header):
    paths = posting(fields(a=STRING), parameter(header, "header", required=True))
    backend.script("/t", drop)
    async with imported(paths) as api:
        tool = (await api.tools())["t"]
        assert tool["effect"] == "keyed" and header not in json.dumps(tool)
        assert (await api.gateway.call("api.t", {"a": "x"})).ok
        first, second = (seen.headers[header.lower()] for seen in backend.seen)
        assert first == second != (await api.send({"a": "y"})).headers[header.lower()]
        assert header == "Idempotency-Key" or "idempotency-key" not in backend.seen[0].headers


async def test_an_idempotency_header_may_be_named_and_may_want_a_uuid(imported):
    paths = posting({}, parameter("X-Once", "header", STRING | {"format": "uuid"}, description="Once."))
    async with imported(paths, idempotency_header="x-once") as api:
        key = (await api.send({"body": 1})).headers["x-once"]
        assert str(UUID(key)) == key


async def test_a_swagger_content_type_parameter_names_the_bodys_type(imported):
    declared = [
        {"name": "Content-type", "in": "header", "type": "string", "enum": ["application/x-tar"]},
        {"name": "archive", "in": "body", "schema": BINARY},
    ]
    async with imported(document(operation(*declared, method="post"), version="2.0")) as api:
        assert (await api.send({"body": upload()})).headers["content-type"] == "application/x-tar"
