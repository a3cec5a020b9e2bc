"""The server that the conformance suite describes, on the official SDK, in both revisions.

Usage: fixture_server.py stdio|http. Over HTTP it prints its URL, and serves /mcp and the older /sse.
"""

import base64
import json
import socket
import sys
import warnings

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.subscriptions import PromptsListChanged, ResourceUpdated, ToolsListChanged

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(b"RIFF\0\0\0\0WAVE").decode()}
WATCHED = "test://watched-resource"
RESOURCES = {
    "test://static-text": {
        "mimeType": "text/plain",
        "text": "This is the content of the static text resource.",
    },
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    WATCHED: {"mimeType": "text/plain", "text": "Watch this."},
}
bus = InMemorySubscriptionBus()
subscribed = set()


def text(words):
    return {"type": "text", "text": words}


def said(*blocks, **more):
    return {"content": [text(block) if isinstance(block, str) else block for block in blocks], **more}


def embedded(uri, words, kind="text/plain"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": kind, "text": words}}


def form(message="Please fill this in.", **properties):
    schema = {"type": "object", "properties": properties or {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sampling(prompt="What is the capital of France?"):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


ROOTS = {"method": "roots/list", "params": {}}


def needs(state=None, **questions):
    return {"resultType": "input_required", "inputRequests": questions, "requestState": state}


def is_stateless(context):
    return context.protocol_version >= "2026"


def answers(context):
    return context.params.get("inputResponses") or {}


def capabilities(context):
    return context.params.get("_meta", {}).get("io.modelcontextprotocol/clientCapabilities", {})


def asking(make, lead="", state=None):
    """A tool that puts its questions in the way of the revision that calls it."""

    async def tool(context, arguments):
        questions, given = make(arguments), answers(context)
        if not is_stateless(context):
            for key, question in questions.items():
                kind = types.ElicitRequest if "elicit" in question["method"] else types.CreateMessageRequest
                result = types.ElicitResult if kind is types.ElicitRequest else types.CreateMessageResult
                where = ServerMessageMetadata(related_request_id=context.request_id)
                answer = await context.session.send_request(
                    kind.model_validate(question), result, metadata=where
                )
                given[key] = answer.model_dump(by_alias=True, exclude_none=True)
        elif not questions.keys() <= given.keys():
            return needs(state, **questions)
        elif context.params.get("requestState") != state:
            raise MCPError(-32602, "The state is not ours.")
        return said(lead + json.dumps(given))

    return tool


async def logging_tool(context, arguments):
    for words in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await context.session.send_log_message("info", words, related_request_id=context.request_id)
        await anyio.sleep(0.05)
    return said("Logged.")


async def progress_tool(context, arguments):
    for done in (0, 50, 100):
        await context.session.report_progress(done, 100)
        await anyio.sleep(0.05)
    return said("Done.")


async def multi_round(context, arguments):
    state = context.params.get("requestState")
    if state == "second" and "step2" in answers(context):
        return said("Both steps are done.")
    if state == "first" and "step1" in answers(context):
        return needs("second", step2=form(color={"type": "string"}))
    return needs("first", step1=form())


async def within_capabilities(context, arguments):
    possible = {"elicitation": form(), "sampling": sampling()}
    questions = {name: question for name, question in possible.items() if name in capabilities(context)}
    return needs(**questions) if questions and not answers(context) else said("Nothing more to ask.")


async def missing_capability(context, arguments):
    if "sampling" not in capabilities(context):
        raise MCPError(-32021, "This needs sampling.", {"requiredCapabilities": {"sampling": {}}})
    return said("It has sampling.")


async def add_tool(context, arguments):
    TOOLS[f"added_{len(TOOLS)}"] = said("A new tool.")
    await (
        bus.publish(ToolsListChanged()) if is_stateless(context) else context.session.send_tool_list_changed()
    )
    return said("Added.")


async def add_prompt(context, arguments):
    PROMPTS[f"added_{len(PROMPTS)}"] = lambda arguments: [text("A new prompt.")]
    await bus.publish(PromptsListChanged())
    if not is_stateless(context):
        await context.session.send_prompt_list_changed()
    return said("Added.")


async def touch(context, arguments):
    await bus.publish(ResourceUpdated(WATCHED))
    if not is_stateless(context) and WATCHED in subscribed:
        await context.session.send_resource_updated(WATCHED)
    return said("Touched.")


async def greet(context, arguments):
    return said(f"Hello, {arguments['name']}!")


async def slow_compute(context, arguments):
    await context.session.report_progress(1, 2, "halfway")
    await anyio.sleep(arguments["seconds"])
    return said("Computed.")


async def protocol_error(context, arguments):
    raise MCPError(-32603, "It broke.")


async def asks_then_works(context, arguments):
    if "user_name" not in answers(context):
        return needs(user_name=form())
    await anyio.sleep(4)
    return said(json.dumps(answers(context)))


OPTIONS = ["option1", "option2", "option3"]
TITLED = [{"const": f"value{n}", "title": f"Option {n}"} for n in (1, 2, 3)]
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle={"type": "string", "enum": OPTIONS},
    titledSingle={"type": "string", "oneOf": TITLED},
    legacyEnum={"type": "string", "enum": OPTIONS, "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": {"type": "string", "enum": OPTIONS}},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
ACCOUNT = {"username": {"type": "string"}, "email": {"type": "string"}}
CONFIRM = {"confirm": form(ok={"type": "boolean"})}
ROUND = "test_input_required_result_"

TOOLS = {
    "test_simple_text": said("This is a simple text response for testing."),
    "test_image_content": said(IMAGE),
    "test_audio_content": said(AUDIO),
    "test_embedded_resource": said(embedded("test://embedded-resource", "This is an embedded resource.")),
    "test_multiple_content_types": said(
        "Multiple content types test:", IMAGE, embedded("test://mixed", '{"value":123}', "application/json")
    ),
    "test_error_handling": said("This tool intentionally returns an error for testing", isError=True),
    "test_tool_with_logging": logging_tool,
    "test_logging_tool": logging_tool,
    "test_tool_with_progress": progress_tool,
    "test_sampling": asking(lambda a: {"reply": sampling(a["prompt"])}, "LLM response: "),
    "test_elicitation": asking(lambda a: {"reply": form(a["message"], **ACCOUNT)}, "User response: "),
    "test_elicitation_sep1034_defaults": asking(lambda a: {"reply": DEFAULTS}, "Elicitation completed: "),
    "test_elicitation_sep1330_enums": asking(lambda a: {"reply": ENUMS}, "Elicitation completed: "),
    "test_streaming_elicitation": asking(lambda a: {"reply": form()}),
    "test_missing_capability": missing_capability,
    "test_trigger_tool_change": add_tool,
    "test_trigger_prompt_change": add_prompt,
    f"{ROUND}elicitation": asking(lambda a: {"user_name": form()}),
    f"{ROUND}sampling": asking(lambda a: {"capital_question": sampling()}),
    f"{ROUND}list_roots": asking(lambda a: {"client_roots": ROOTS}),
    f"{ROUND}request_state": asking(lambda a: CONFIRM, "state-ok ", "kept"),
    f"{ROUND}tampered_state": asking(lambda a: CONFIRM, "", "sealed"),
    f"{ROUND}multiple_inputs": asking(lambda a: {"who": form(), "hi": sampling(), "where": ROOTS}, "", "all"),
    f"{ROUND}multi_round": multi_round,
    f"{ROUND}capabilities": within_capabilities,
    "greet": greet,
    "slow_compute": slow_compute,
    "failing_job": said("It failed.", isError=True),
    "protocol_error_job": protocol_error,
    "confirm_delete": asking(lambda a: CONFIRM),
    "multi_input": asking(lambda a: CONFIRM | {"who": form()}),
    "test_tool_with_task": asks_then_works,
    "touch": touch,
    "link": said({"type": "resource_link", "name": "text", "uri": "test://static-text"}),
    "regional": said("Routed."),
}
SCHEMAS = {"regional": {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}}
PROMPTS = {
    "test_simple_prompt": lambda a: [text("This is a simple prompt for testing.")],
    "test_prompt_with_arguments": lambda a: [
        text(f"Prompt with arguments: arg1='{a['arg1']}', arg2='{a['arg2']}'")
    ],
    "test_prompt_with_embedded_resource": lambda a: [
        embedded(a["resourceUri"], "Embedded."),
        text("Process it."),
    ],
    "test_prompt_with_image": lambda a: [IMAGE, text("Please analyze the image above.")],
    f"{ROUND}prompt": lambda a: [text("A prompt in its context.")],
}


def serves(kind):
    def wrap(handler):
        async def typed(context, params):
            result = await handler(context, params)
            return (types.InputRequiredResult if "inputRequests" in result else kind).model_validate(result)

        return typed

    return wrap


@serves(types.ListToolsResult)
async def list_tools(context, params):
    schemas = {name: {"type": "object"} | SCHEMAS.get(name, {}) for name in TOOLS}
    return {"tools": [{"name": name, "description": name, "inputSchema": schemas[name]} for name in TOOLS]}


@serves(types.CallToolResult)
async def call_tool(context, params):
    tool = TOOLS[params.name]
    return await tool(context, params.arguments or {}) if callable(tool) else tool


@serves(types.ListPromptsResult)
async def list_prompts(context, params):
    return {"prompts": [{"name": name, "description": name} for name in PROMPTS]}


@serves(types.GetPromptResult)
async def get_prompt(context, params):
    if params.name not in PROMPTS:
        raise MCPError(-32602, "No such prompt.")
    if params.name.startswith(ROUND) and not answers(context):
        return needs(user_context=form(context={"type": "string"}))
    return {
        "messages": [{"role": "user", "content": block} for block in PROMPTS[params.name](params.arguments)]
    }


@serves(types.ListResourcesResult)
async def list_resources(context, params):
    return {"resources": [{"uri": uri, "name": uri[7:], "description": uri} for uri in RESOURCES]}


@serves(types.ListResourceTemplatesResult)
async def list_templates(context, params):
    return {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "template"}]}


@serves(types.ReadResourceResult)
async def read_resource(context, params):
    uri = str(params.uri)
    if uri.startswith("test://template/"):
        return {
            "contents": [{"uri": uri, "mimeType": "application/json", "text": json.dumps(uri.split("/")[3])}]
        }
    if uri not in RESOURCES:
        raise MCPError(-32602 if is_stateless(context) else -32002, "Resource not found", {"uri": uri})
    return {"contents": [{"uri": uri} | RESOURCES[uri]]}


@serves(types.CompleteResult)
async def complete(context, params):
    return {
        "completion": {
            "values": [w for w in ("paris", "park", "rome") if w.startswith(params.argument.value)]
        }
    }


@serves(types.EmptyResult)
async def agree(context, params):
    if context.method.startswith("resources/"):
        (subscribed.discard if "unsub" in context.method else subscribed.add)(str(params.uri))
    return {}


warnings.simplefilter("ignore")  # the SDK marks what the stateless revision dropped
server = Server(
    "fixture",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_completion=complete,
    on_subscribe_resource=agree,
    on_unsubscribe_resource=agree,
    on_set_logging_level=agree,
    on_subscriptions_listen=ListenHandler(bus),
)


async def run(streams):
    async with streams as (incoming, outgoing):
        await server.run(
            incoming, outgoing, server.create_initialization_options(NotificationOptions(*[True] * 3))
        )


def serve_http():
    import uvicorn
    from mcp.server.sse import SseServerTransport

    streamable, sse = server.streamable_http_app(), SseServerTransport("/messages/")

    async def app(scope, receive, send):
        route = scope.get("method"), scope.get("path")
        if route == ("GET", "/sse"):
            await run(sse.connect_sse(scope, receive, send))
        else:
            await (sse.handle_post_message if route == ("POST", "/messages/") else streamable)(
                scope, receive, send
            )

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)).run([listener])


if sys.argv[1] == "http":
    serve_http()
else:
    anyio.run(run, stdio_server())
