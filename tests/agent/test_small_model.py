"""The text path, with a real model that has no native tool calls."""

from agent_reach import LocalToolRegistry, ReachAgent

from support.backend import reply
from support.gateways import config_for, tool, write_config
from support.models import ModelServer, Say


def test_a_real_small_model_calls_a_tool_and_reads_its_result(tmp_path, backend):
    from support.small_model import SmallModel

    small = SmallModel()

    def generate(request):
        text, cut_off = small.answer(request["messages"], max_tokens=40)
        return Say(text, cut_off=cut_off)

    weather = tool(
        "get_weather",
        path="/weather",
        properties={"city": {"type": "string"}},
        required=["city"],
        description="The weather in a city.",
    )
    # So small a model learns only from examples. These turns are scripted, and the last is all its own.
    examples = {"Paris": "rainy", "Rome": "sunny", "Lima": "windy"}
    backend.script("/weather", *(reply({"sky": sky}) for sky in [*examples.values(), "foggy"]))
    scripted = [
        text
        for city, sky in examples.items()
        for text in (f"get_weather({city!r})", f"It is {sky} in {city}.")
    ]
    with ModelServer(*scripted, *[generate] * 4) as server:
        config = config_for(backend.url, weather, model=server.settings(tool_calls="text"))
        with LocalToolRegistry(write_config(tmp_path, config)) as registry:
            agent = ReachAgent(registry)
            *_, answer = [agent.chat(f"What is the weather in {city}?") for city in [*examples, "Oslo"]]
    assert [(call.name, call.arguments) for call in answer.calls] == [("get_weather", {"city": "Oslo"})], (
        answer
    )
    assert answer.ok and "foggy" in answer
    assert backend.seen[-1].query == {"city": ["Oslo"]} and "tools" not in server.requests[-1]
