"""Sensitive fields that a document marks."""

import pytest

from support.backend import reply
from support.openapi import STRING, document, fields, operation, parameter, ref

SCHEMAS = {
    "Password": {"type": "string", "format": "password"},
    "Card": fields(number=STRING | {"x-sensitive": True}, holder=ref("User")),
    "User": fields(password=ref("Password"), cards={"type": "array", "items": ref("Card")}, number=STRING),
}
USER = {"password": "p", "number": "7", "cards": [{"number": "4111"}]}


@pytest.mark.parametrize(
    ("overrides", "password"), [({}, "[redacted]"), ({"not_sensitive": ["password"]}, "p")]
)
async def test_a_responses_marks_hold_for_its_operation_alone(imported, backend, overrides, password):
    responses = {"200": {"content": {"application/json": {"schema": ref("User")}}}}
    paths = operation(responses=responses) | operation(path="/other", id="other")
    backend.default = reply(USER)
    async with imported(document(paths, SCHEMAS), overrides={"t": overrides}) as api:
        masked = {"password": password, "number": "7", "cards": [{"number": "[redacted]"}]}
        assert (await api.gateway.call("api.t")).data == masked
        assert (await api.gateway.call("api.other")).data == USER


async def test_a_mark_beside_a_parameters_schema_counts(imported, backend):
    backend.default = reply({"said": "secret-pin"})
    async with imported(operation(parameter("pin", **{"x-sensitive": True}))) as api:
        assert (await api.gateway.call("api.t", {"pin": "secret-pin"})).data == {"said": "[redacted]"}
