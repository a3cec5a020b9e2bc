"""SOAP backends: on Spyne, and on scripted replies for what it never sends."""

import codecs
import re
from decimal import Decimal

import pytest
from test_docs import blocks

from agent_reach import Gateway
from agent_reach.config.source import ConfigError

from .legacy import soap_server
from .subjects.legacy import WSDL, envelope, fault
from support.backend import Backend, reply
from support.gateways import ROOT, write_config

BYTES = {"content_type": "application/octet-stream", "encoding": "base64", "data": "AP8="}
SEEN = []


@pytest.fixture(scope="module", params=["1.1", "1.2"])
def library(request):
    with soap_server(request.param, SEEN) as url:
        yield url


def gateway_for(folder, spec, **keys):
    backend = {"type": "soap", "spec": str(spec), "prefix": False} | keys
    return Gateway.from_config(write_config(folder, {"backends": {"up": backend}}))


@pytest.fixture
async def shop(tmp_path, backend):
    backend.default = envelope("<t:acted/>")
    async with gateway_for(tmp_path, WSDL, url=backend.url) as gateway:
        yield gateway


def sent(backend):
    """The inside of the last request's body element, without prefixes and declarations."""
    body = re.sub(
        r' xmlns:[\w-]+="[^"]*"|(?<=[<\/ ])[\w-]+:(?=\w+[ =>/])', "", backend.seen[-1].body.decode()
    )
    return re.search("<Body>(.*)</Body>", body, re.DOTALL)[1]


def verdict(answer):
    return answer.status, answer.side_effect


async def test_the_manuals_example(tmp_path, library):
    config = blocks(ROOT / "docs/soap.md", "yaml")[0].replace("http://127.0.0.1:9300", library)
    async with Gateway.from_config(write_config(tmp_path, config)) as gateway:
        answer = await gateway.call("library.Add", {"a": 2, "b": 3})
    assert (answer.data, answer.side_effect) == (5, "none")


async def test_operations_become_tools_with_schemas(tmp_path, library):
    async with gateway_for(tmp_path, f"{library}/?wsdl") as gateway:
        tools = {tool.name: tool for tool in gateway.registry.every_version}
        assert (tools["Add"].spec.description, tools["Add"].effect) == ("Add two numbers.", "write")
        assert (tools["Add"].input_schema["required"], tools["Add"].spec.scopes) == (["a", "b"], ["up:write"])
        for wrong in (
            {},
            {"id": "x"},
            *({"id": 1, **more} for more in ({"binding": "iron"}, {"title": "x" * 41})),
        ):
            answer = await gateway.call("Keep", {"book": {"id": 1, "sequel": wrong}})
            assert answer.error.code == "invalid_arguments", wrong
        assert (
            await gateway.call("Keep", {"book": {"id": 1, "dry_run": True}})
        ).error.code == "invalid_arguments"


async def test_values_make_the_round_trip(tmp_path, library):
    book = {
        "id": 9007199254740993,
        "title": "<红楼梦> & ]]>",
        "binding": "cloth",
        "price": "0.10",
        "added": "2030-01-02T03:04:05+01:00",
        "cover": BYTES,
        "lent": False,
        "tags": ["007", "b"],
    }
    async with gateway_for(tmp_path, f"{library}/?wsdl") as gateway:
        data = (await gateway.call("Keep", {"book": book | {"sequel": {"id": 0, "price": 1e-7}}})).data
        assert (data.pop("sequel")["id"], data) == (0, book)
        assert (SEEN[-1].id, SEEN[-1].sequel.price) == (9007199254740993, Decimal("0.0000001"))
        for count in (0, 1, 300):
            shelf = (await gateway.call("Shelf", {"count": count})).data
            assert [book["id"] for book in shelf] == list(range(count))
        assert (
            await gateway.call("Keep", {"book": {"id": 1, "title": "\x01"}})
        ).error.code == "invalid_arguments"


async def test_faults_become_structured_errors(tmp_path, library):
    async with gateway_for(tmp_path, f"{library}/?wsdl") as gateway:
        refused = await gateway.call("Complain", {"code": "Client.NoSuchBook"})
        failed = await gateway.call("Complain", {"code": "Server"})
    assert (verdict(refused), verdict(failed)) == (("failed", "none"), ("failed", "unknown"))
    assert refused.error.message.endswith("没有这本书")
    assert "NoSuchBook" in str(refused.error.details)
    assert "007" in str(refused.error.details["body"])


async def test_headers_are_the_callers_unless_the_operator_sets_them(tmp_path, library, monkeypatch):
    monkeypatch.setenv("PASSWORD", "s3cr&t-word")
    spec, login = f"{library}/?wsdl", {"soap_headers": {"Login": {"user": "bob", "password": "x"}}}
    async with gateway_for(tmp_path, spec) as gateway:
        assert (await gateway.call("WhoAmI", login)).data == "bob x"
    async with gateway_for(
        tmp_path, spec, soap_headers={"Login": {"user": "ann", "password": "env:PASSWORD"}}
    ) as g:
        assert (await g.call("WhoAmI")).data == "ann [redacted]"
        assert SEEN[-1].password == "s3cr&t-word"
        assert (await g.call("WhoAmI", login)).payload != "bob x"
        assert (await g.call("Add", {"a": 1, "b": 1})).data == 2


async def test_a_username_token(tmp_path, backend, monkeypatch):
    monkeypatch.setenv("PASSWORD", "s3cret-word")
    backend.default = envelope("<t:acted/>")
    for digest in (False, True):
        token = {"username": "ann", "password": "env:PASSWORD", "digest": digest}
        async with gateway_for(tmp_path, WSDL, url=backend.url, username_token=token) as gateway:
            assert (await gateway.call("act")).ok
        assert b"Username>ann<" in backend.seen[-1].body
        assert (b"s3cret-word" in backend.seen[-1].body) is not digest


@pytest.mark.parametrize(
    ("arguments", "body"),
    [
        ({}, None),
        ({"how": None}, '<how nil="true"/>'),
        ({"count": 0}, "<count>0</count>"),
        ({"all": False}, "<all>false</all>"),
        ({"all": True, "why": ""}, "<all>true</all><why></why>"),
        ({"price": {"_value_1": 5, "currency": "EUR"}}, '<price currency="EUR">5</price>'),
        ({"_value_1": [{"remove": 0}, {"add": 2}]}, "<remove>0</remove><add>2</add>"),
    ],
)
async def test_only_what_is_given_is_sent(shop, backend, arguments, body):
    answer = await shop.call("act", arguments)
    assert answer.ok, answer
    assert sent(backend) == (f"<act>{body}</act>" if body else "<act/>")
    assert backend.seen[0].headers["soapaction"] == '"urn:act"'


async def test_two_branches_of_a_choice_are_refused(shop, backend):
    assert "exclude each other" in (await shop.call("act", {"count": 1, "all": True})).error.message
    assert not backend.seen


async def test_a_result_loses_nothing(shop, backend):
    fields = "<day>2030-01-02+01:00</day><added><by>ann</by></added><note/><count>many</count>"
    backend.default = envelope(f"<t:acted>{fields}</t:acted>")
    data = {"note": "", "count": "many", "day": "2030-01-02+01:00", "file": None, "added": {"by": "ann"}}
    assert (await shop.call("act")).data == data
    backend.default = envelope("<t:acted><new/><count>1</count><count>2</count></t:acted>")
    assert (await shop.call("act")).data.items() >= {"new": None, "count": 1, "_count": "2"}.items()


async def test_other_styles(shop, backend):
    xsi = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance" xmlns:x="http://www.w3.org/2001/XMLSchema"'
    items = '<item i:type="x:int">1</item><item>2</item>'
    sort = envelope(f"<t:sorted {xsi}><return>{items}</return></t:sorted>")
    backend.script("/", envelope("<t:word>a</t:word>"), reply(b"", 202), sort)
    assert ((await shop.call("echo", {"value": "a"})).data, sent(backend)) == ("a", "<word>a</word>")
    assert verdict(await shop.call("tell", {"value": "a"})) == ("succeeded", "applied")
    assert (await shop.call("sort", {"numbers": [2, 1], "label": "x"})).data == [1, 2]
    assert re.findall(r">(\w)<", sent(backend)) == ["2", "1", "x"]


async def test_an_mtom_attachment(shop, backend):
    include = '<o:Include xmlns:o="http://www.w3.org/2004/08/xop/include" href="cid:f"/>'
    spaces = 'xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:t="urn:shop"'
    xml = f"<e:Envelope {spaces}><e:Body><t:acted><file>{include}</file></t:acted></e:Body></e:Envelope>"
    body = f"--b\r\nContent-Type: application/xop+xml\r\n\r\n{xml}\r\n--b\r\nContent-ID: <f>\r\n\r\n".encode()
    backend.default = reply(body + b"\x00\xff\r\n--b--\r\n", content_type='multipart/related; boundary="b"')
    assert (await shop.call("act")).data["file"] == BYTES


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        (fault("Client", 200), ("failed", "none")),
        (fault("Server", 200), ("failed", "unknown")),
        (fault("Server", 429), ("failed", "none")),
        (envelope("<t:acted/>", 500), ("unknown", "unknown")),
        (reply(b"<html>Oops</html>", 500, "text/html"), ("unknown", "unknown")),
        (reply(b"<html>No</html>", 400, "text/html"), ("failed", "none")),
        (reply(b"<html>Please sign in</html>", 200, "text/html"), ("unknown", "unknown")),
        (reply(b"", 200), ("unknown", "unknown")),
        (reply(b'<!DOCTYPE e [<!ENTITY a "text">]><e>&a;</e>', 200, "text/xml"), ("unknown", "unknown")),
    ],
)
async def test_the_body_and_the_status_are_judged_together(shop, backend, answer, wanted):
    backend.default = answer
    assert verdict(await shop.call("act")) == wanted


async def test_files_as_people_save_them(tmp_path, backend):
    text = WSDL.read_text().replace('"/shop"', f'"{backend.url}/shop"')
    schema = re.search(r"(?s)<x:schema .*</x:schema>", text)[0]
    spaces = re.search(r'(?s)xmlns:x=.*?"urn:shop"', text)[0]
    (tmp_path / "类型 1.xsd").write_text(schema.replace("<x:schema", f"<x:schema {spaces}", 1))
    text = text.replace(
        schema, '<x:schema><x:import namespace="urn:shop" schemaLocation="类型 1.xsd"/></x:schema>'
    )
    backend.default = envelope("<t:word>a</t:word>")
    for content in (codecs.BOM_UTF8 + text.encode(), text.replace("UTF-8", "UTF-16").encode("utf-16")):
        (tmp_path / "shop.wsdl").write_bytes(content.replace(b">\n", b">\r\n"))
        async with gateway_for(tmp_path, "shop.wsdl") as gateway:
            assert (await gateway.call("echo", {"value": "a"})).data == "a"
    assert backend.seen[0].path == "/shop"


def importing(location):
    return WSDL.read_text().replace(
        "<x:import ", f'<x:import namespace="urn:b" schemaLocation="{location}"/><x:import '
    )


async def test_a_wsdl_reaches_only_its_own_place(tmp_path, backend):
    with Backend() as other:
        entity = f'<!DOCTYPE d [<!ENTITY a SYSTEM "{other.url}/a">]><definitions>&a;</definitions>'
        documents = {
            importing(f"{other.url}/b.xsd"): "can't refer to",
            importing("reach-config.yaml"): "not a .wsdl, .xsd or .xml file",
            entity: "entities",
            "<html/>": "no SOAP binding",
            "{}": "not a WSDL",
        }
        for text, advice in documents.items():
            (tmp_path / "shop.wsdl").write_text(text)
            with pytest.raises(ConfigError, match=advice):
                async with gateway_for(tmp_path, "shop.wsdl"):
                    pass
        for location in (f"{other.url}/b.xsd", WSDL.as_uri()):
            backend.default = reply(importing(location).encode(), content_type="text/xml")
            async with gateway_for(tmp_path, f"{backend.url}/?wsdl") as gateway:
                assert "not on the origin" in gateway.config.report.warnings[0].message
        assert not other.seen


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"port": "Mian"}, "Main"),
        ({"soap_headers": {"A": {"Password": "hunter22"}}}, "literal secret"),
        ({"soap_headers": {"A": 1}}, "'A'"),
    ],
)
async def test_a_wrong_config_names_its_fix(tmp_path, keys, advice):
    with pytest.raises(ConfigError, match=advice):
        async with gateway_for(tmp_path, WSDL, **keys):
            pass
