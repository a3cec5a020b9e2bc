"""`IntentRouter`: a name, else a model's verdict on the candidates, else no match."""

import json

import pytest

from agent_reach import IntentRouter, LocalToolRegistry

from support.backend import Backend
from support.gateways import config_for, embedded, write_config
from support.models import ModelServer
from support.search import CATALOGUE, first

EVENT = "calendar.add_event"


class Says:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def complete(self, messages):
        self.asked.append(messages)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


class SaysLater(Says):
    async def complete(self, messages):
        return super().complete(messages)


def open_registry(folder, url, **sections):
    write_config(folder, config_for(url, **sections))
    return LocalToolRegistry(write_config(folder, CATALOGUE, "tools/all.yaml").parent)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Backend() as backend, open_registry(tmp_path_factory.mktemp("router"), backend.url) as opened:
        yield opened
        assert not backend.seen


def test_a_name_or_alias_needs_no_model(registry):
    model = Says("null")
    for text in (EVENT, "calendar_add_event", "schedule", "安排会议\n"):
        route = IntentRouter(registry, model).route(text)
        assert route and (route.tool, route.by) == (EVENT, "name")
    assert not IntentRouter(registry, model).route("xylophone")
    assert not model.asked


@pytest.mark.parametrize("text", ["delete the meeting", "Add a meeting to the calendar."])
def test_similarity_alone_matches_nothing(registry, text):
    route = IntentRouter(registry).route(text)
    assert not route and route.tool is None and "no model" in route.reason
    assert first(route.candidates) == EVENT


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (f'{{"tool": "{EVENT}"}}', EVENT),
        (f'Sure:\n```json\n{{"why": "it fits", "tool": "{EVENT}"}}\n```', EVENT),
        (f"`{EVENT}`", EVENT),
        (f"<think>{{\"tool\": null}}?</think>{{'tool': '{EVENT}'}}", EVENT),
        ('{"tool": null}', None),
        (f'<think>{{"tool": "{EVENT}"}}', None),
        (f'{{"tool": "{EVENT}"}} No, rather {{"tool": null}}', None),
        (f"It is not {EVENT}", None),
        ('{"tool": "calendar.add"}', None),
        ('{"tool": "weather.forecast"}', None),  # a tool, but no candidate
        ("", None),
        (OSError("it is down"), None),
    ],
)
async def test_only_one_plain_verdict_matches(registry, answer, expected):
    for model in (Says(answer), SaysLater(answer)):
        router = IntentRouter(registry, model)
        for route in (router.route("a meeting, please"), await router.aroute("a meeting, please")):
            assert (route.tool, route.by, bool(route.reason)) == (
                expected,
                expected and "model",
                not expected,
            )


def test_the_configured_model_reads_descriptions_and_examples(tmp_path, backend):
    with (
        ModelServer('{"tool": null}') as server,
        open_registry(tmp_path, backend.url, model=server.settings()) as registry,
    ):
        route = IntentRouter(registry).route("delete the meeting")
    assert not route and "rejected" in route.reason
    judged = {key: CATALOGUE[0][key] for key in ("name", "description", "examples")}
    question = json.loads(server.requests[0]["messages"][-1]["content"])
    assert question == {"request": "delete the meeting", "candidates": [judged]}


async def test_a_gateway_routes_within_its_callers_rights(tmp_path, backend):
    async with embedded(tmp_path, backend.url, *CATALOGUE, caller="clerk", callers={"clerk": {}}) as gateway:
        router = IntentRouter(gateway, Says(EVENT))
        assert (await router.aroute("weather.forecast")).tool == "weather.forecast"
        assert not await router.aroute("schedule") and not await router.aroute("a meeting about rain")
        with pytest.raises(TypeError, match="aroute"):
            router.route("schedule")
