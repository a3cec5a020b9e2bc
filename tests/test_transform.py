"""`transform`, in both directions."""

import pytest

from support.backend import reply
from support.gateways import embedded, tool

TEXT = {"type": "string"}


async def test_arguments_are_reshaped_for_the_backend(tmp_path, backend, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-token")
    properties = {
        **dict.fromkeys(
            ["order_id", "who", "status", "street_name", "city", "tenant", "debug", "token"], TEXT
        ),
        "page": {"type": "object", "properties": {"page_size": {"type": "integer"}}},
        "line_items": {"type": "array", "items": {"properties": {"unit_price": {}}}},
        "metadata": {"type": "object"},
    }
    request = {
        "case": "camel",
        "rename": {"who": "customer_ref"},
        "enums": {"status": {"open": 1}},
        "nest": {"address": ["street_name", "city"]},
        "unnest": ["page"],
        "fixed": {"tenant": "acme"},
        "hidden": ["debug"],
        "secrets": {"token": "env:TOKEN"},
    }
    declared = tool(
        "t", "POST", "/{orderId}", properties, ["tenant", "token"], transform={"request": request}
    )
    arguments = {"order_id": "o1", "who": "c1", "status": "open", "street_name": "High", "city": "Bath"}
    arguments |= {"page": {"page_size": 5}, "line_items": [{"unit_price": 2}], "metadata": {"my_key": 1}}
    async with embedded(tmp_path, backend.url, declared) as gateway:
        [listed] = [t for t in await gateway.tools() if t["name"] == "t"]
        answer = await gateway.call("t", arguments)
    assert not {"tenant", "debug", "token"} & {*listed["input_schema"]["properties"]}
    assert (listed["input_schema"]["required"], backend.seen[0].path) == ([], "/o1")
    assert backend.seen[0].json == {
        "customer_ref": "c1",
        "status": 1,
        "address": {"streetName": "High", "city": "Bath"},
        "pageSize": 5,
        "lineItems": [{"unitPrice": 2}],
        "metadata": {"my_key": 1},
        "tenant": "acme",
        "token": "a-long-token",
    }
    assert answer.data["body"]["token"] == "[redacted]"


@pytest.mark.parametrize("name", ["tenant_id", "tenantId", "debug_mode", "debugMode"])
async def test_no_spelling_lets_a_caller_set_a_withheld_argument(tmp_path, backend, name):
    request = {"case": "camel", "fixed": {"tenant_id": "acme"}, "hidden": ["debug_mode"]}
    async with embedded(
        tmp_path, backend.url, tool(method="POST", transform={"request": request})
    ) as gateway:
        assert (await gateway.call("t", {name: "mine"})).error.code == "invalid_arguments"
    assert not backend.seen


async def test_each_item_of_a_result_is_reshaped(tmp_path, backend):
    row = {
        "userID": 1,
        "st": 2,
        "geo": {"cityName": "Bath"},
        "HTTPCode": [{"innerKey": 1}],
        "raw": {"keepMe": 1},
    }
    backend.default = reply([row])
    response = {"case": "snake", "keep_case": ["raw"], "rename": {"st": "state"}, "unnest": ["geo"]}
    response["enums"] = {"st": {2: "closed"}}
    async with embedded(tmp_path, backend.url, tool(transform={"response": response})) as gateway:
        assert (await gateway.call("t")).data == [
            {
                "user_id": 1,
                "state": "closed",
                "city_name": "Bath",
                "http_code": [{"inner_key": 1}],
                "raw": {"keepMe": 1},
            }
        ]


async def test_a_collision_in_a_result_loses_nothing(tmp_path, backend):
    backend.default = reply({"userId": 1, "user_id": 2})
    async with embedded(tmp_path, backend.url, tool(transform={"response": {"case": "snake"}})) as gateway:
        answer = await gateway.call("t")
    assert answer.data == {"userId": 1, "user_id": 2}
    assert "user_id" in answer.warnings[0]
