"""Each framework's own agent loop, against a scripted model. Effects are counted at the backend."""

import asyncio
from contextlib import ExitStack

import pytest

from agent_reach import Gateway, LocalToolRegistry

from support.backend import drop
from support.gateways import serve, tool
from support.models import ModelServer, calls

PAY = ("pay", {"cents": 5})
# The ledger lets an identical call of this one through, so only a key can stop a second effect.
NOTE = tool("note", "POST", "/note")
NOTING = ("note", {"config": "a", "self": 1}, "call_0")


def langchain_agent(model, source, options=None, **more):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from agent_reach.integrations.langchain import reach_tools

    chat = ChatOpenAI(model="m", base_url=f"{model.url}/v1", api_key="none", max_retries=0)
    return create_agent(chat, tools=reach_tools(source, **options or {}), **more)


def openai_agent(model, source, options=None):
    from agents import Agent, OpenAIChatCompletionsModel, set_tracing_disabled
    from openai import AsyncOpenAI

    from agent_reach.integrations.openai_agents import reach_tools

    set_tracing_disabled(True)
    sdk = AsyncOpenAI(base_url=f"{model.url}/v1", api_key="none", max_retries=0)
    return Agent(
        name="Clerk", model=OpenAIChatCompletionsModel("m", sdk), tools=reach_tools(source, **options or {})
    )


def pydantic_agent(model, source, options=None):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from agent_reach.integrations.pydantic_ai import reach_toolset

    Agent.instrument_all(False)
    chat = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{model.url}/v1", api_key="none"))
    return Agent(chat, toolsets=[reach_toolset(source, **options or {})])


async def run(framework, *arguments):
    if framework == "langchain":
        return (await langchain_agent(*arguments).ainvoke({"messages": ["Go."]}))["messages"][-1].content
    if framework == "pydantic_ai":
        return (await pydantic_agent(*arguments).run("Go.")).output
    from agents import Runner

    return (await Runner.run(openai_agent(*arguments), "Go.")).final_output


each_framework = pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai"])


@each_framework
@pytest.mark.parametrize("where", ["embedded", "remote"])
async def test_the_loop_reads_true_results_and_asking_again_acts_once(configure, backend, framework, where):
    backend.script("/note", drop)
    steps = [
        calls(("shelf_find", {"title": "Emma"}), ("pay", {"cents": "five"})),
        calls(("pay", {"cents": "5"}, "call_0")),
        calls((*PAY, "call_0" if framework == "langchain" else "call_1")),
        calls(NOTING[:2]),
        "Done.",
    ]
    config = configure(NOTE)
    with ModelServer(*steps) as model, ExitStack() as stack:
        async with Gateway.from_config(config) as gateway:
            source = gateway if where == "embedded" else stack.enter_context(serve(config)).url
            assert await run(framework, model, source) == "Done."
    found, invalid, paid, again, lost = model.results()
    assert '"title":["Emma"]' in found and "cents must be an integer" in invalid and '"cents":5' in paid
    assert "possible_duplicate: " in again and lost.startswith("outcome_unknown: ")
    assert [seen.json for seen in backend.seen[1:]] == [{"cents": 5}, NOTING[1]]
    [listed] = [
        entry["function"] for entry in model.requests[0]["tools"] if entry["function"]["name"] == "pay"
    ]
    assert listed["parameters"]["required"] == ["cents"] and not listed.get("strict")


@each_framework
async def test_an_id_that_comes_again_is_a_new_call_in_another_run_or_for_another_user(
    configure, backend, framework
):
    users = iter(["ann", "ann", "ann", "bob"])
    options = {"only": ["note", "pay"], "user": lambda context: next(users)}
    with ModelServer() as model, LocalToolRegistry(configure(NOTE)) as registry:
        for call in (NOTING, NOTING, PAY, PAY):
            model.steps.extend([calls(call), "Done."])
            await run(framework, model, registry, options)
    assert [seen.path for seen in backend.seen] == ["/note", "/note", "/pay", "/pay"]
    assert "shelf_find" not in str(model.requests[0]["tools"])


class Crash(Exception):
    pass


def test_a_langgraph_run_resumed_from_its_checkpoint_has_one_effect(configure, backend):
    from langchain.agents.middleware import wrap_tool_call
    from langgraph.checkpoint.memory import InMemorySaver

    @wrap_tool_call
    def crash_before_the_checkpoint(request, handler):
        handler(request)
        raise Crash

    config, saver, thread = configure(NOTE), InMemorySaver(), {"configurable": {"thread_id": "t"}}
    with ModelServer(calls(NOTING), "Done.", calls(NOTING), "Done again.") as model:
        with LocalToolRegistry(config) as registry, pytest.raises(Crash):
            agent = langchain_agent(
                model, registry, checkpointer=saver, middleware=[crash_before_the_checkpoint]
            )
            agent.invoke({"messages": ["Go."]}, thread)
        assert len(backend.seen) == 1
        with serve(config) as server:  # another gateway, and another graph
            agent = langchain_agent(model, server.url, checkpointer=saver)
            *_, result, last = agent.invoke(None, thread)["messages"]
            assert (last.content, result.artifact["replayed"], len(backend.seen)) == ("Done.", True, 1)
            agent.invoke({"messages": ["Once more."]}, thread)
    assert len(backend.seen) == 2


def test_a_retried_node_of_a_plain_graph_has_one_effect(configure, backend):
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import RetryPolicy

    from agent_reach.integrations.langchain import reach_tools

    tools, faults = ToolNode(reach_tools(configure(NOTE))), [Crash()]

    def flaky(state):
        result = tools.invoke(state)
        if faults:
            raise faults.pop()
        return result

    graph = StateGraph(MessagesState).add_node(
        flaky, retry_policy=RetryPolicy(0, jitter=False, retry_on=Crash)
    )
    asking = AIMessage("", tool_calls=[{"name": "note", "args": {}, "id": "call_0"}])
    *_, result = graph.add_edge(START, "flaky").compile().invoke({"messages": [asking]})["messages"]
    assert result.content.startswith("replayed: ") and len(backend.seen) == 1


async def test_a_pydantic_ai_run_resumed_from_its_messages_has_one_effect(configure, backend):
    from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages

    with ModelServer(calls(NOTING), "Done.", "Done.") as model:
        agent = pydantic_agent(model, configure(NOTE))
        up_to_the_call = (await agent.run("Go.")).all_messages()[:2]
        await agent.run(message_history=Messages.validate_json(Messages.dump_json(up_to_the_call)))
    assert model.results()[0].startswith("replayed: ") and len(backend.seen) == 1


async def test_an_agents_sdk_run_resumed_twice_from_its_state_has_one_effect(configure, backend):
    from agents import Runner, RunState

    with (
        ModelServer(calls(NOTING[:2]), "Done.", "Done.") as model,
        LocalToolRegistry(configure(NOTE)) as registry,
    ):
        agent = openai_agent(model, registry)
        for each in agent.tools:
            each.needs_approval = True
        saved = (await Runner.run(agent, "Go.")).to_state().to_string()
        for _ in range(2):
            state = await RunState.from_string(agent, saved)
            state.approve(state.get_interruptions()[0])
            await Runner.run(agent, state)
    assert model.results()[0].startswith("replayed: ") and len(backend.seen) == 1


async def test_a_blocking_langchain_call_from_a_thread_reaches_an_embedded_gateway(configure):
    from agent_reach.integrations.langchain import reach_tools

    async with Gateway.from_config(configure()) as gateway:
        [find] = [each for each in reach_tools(gateway) if each.name == "shelf_find"]
        assert '"title":["Emma"]' in await asyncio.to_thread(find.invoke, {"title": "Emma"})
        with pytest.raises(TypeError, match="no option 'usr'"):
            reach_tools(gateway, usr="ann")
