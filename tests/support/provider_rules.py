"""What each model provider refuses in a request. It shares no code with the exporter.

The shapes come from the types of each provider's SDK. The other rules come from those types' descriptions,
and from the errors that users of the live services have published.
"""

import base64
import re
import warnings
from functools import cache

import jsonschema_rs
from pydantic import ConfigDict, TypeAdapter

FORMATS = ["openai", "openai-responses", "anthropic", "gemini"]

_MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "image/gif": b"GIF", "image/webp": b"RIFF"}


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def declarations(format, tools):
    """Each tool's name and schema."""
    if format == "openai":
        return {t["function"]["name"]: t["function"]["parameters"] for t in tools}
    if format == "gemini":
        functions = [function for tool in tools for function in tool["functionDeclarations"]]
        return {f["name"]: f.get("parametersJsonSchema") or f["parameters_json_schema"] for f in functions}
    return {t["name"]: t["parameters" if format == "openai-responses" else "input_schema"] for t in tools}


def check_tools(format, tools):
    """Raises `Refused`."""
    functions = tools
    for tool in tools:
        _check_shape(format, "tool", tool)
    if format == "openai":
        functions = [tool["function"] for tool in tools]
        need(0 < len(tools) <= 128, "tools: between 1 and 128")
        need(all(len(f["description"]) <= 1024 for f in functions), "description: string too long")
    elif format == "gemini":
        functions = [function for tool in tools for function in tool["functionDeclarations"]]
        need(len(functions) <= 512, "at most 512 function declarations")
    if format.startswith("openai"):
        need(all(f.get("strict") is False for f in functions), "strict mode would close every object")
    declared = declarations(format, tools)
    need(len(declared) == len(functions), "tool names must be unique")
    for name, schema in declared.items():
        pattern = r"[A-Za-z_][\w.:-]{0,127}" if format == "gemini" else r"[\w-]{1,64}"
        need(re.fullmatch(pattern, name, re.ASCII), f"illegal tool name {name}")
        try:
            check_schema(format, schema)
        except Refused as error:
            raise Refused(f"{name}: {error}") from None


def check_schema(format, schema):
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    need(jsonschema_rs.meta.is_valid(schema | dialect), "must match JSON Schema draft 2020-12")
    need(schema.get("type") == "object", "the root must have type object")
    banned = {"anyOf", "oneOf", "allOf"} | ({"enum", "const", "not"} if "openai" in format else set())
    need(not banned & schema.keys(), f"{banned & schema.keys()} at the top level")
    need("properties" in schema or "openai" not in format, "object schema missing properties")
    for node in _nodes(schema):
        if "$ref" in node:
            need(_resolve(schema, node["$ref"]) is not None, f"{node['$ref']} leads nowhere")
        if format == "anthropic":
            for name in node.get("properties", ()):
                need(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name), f"illegal property key {name}")
        elif format == "gemini":
            for name in node.get("properties", ()):
                need(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name), f"illegal parameter name {name}")
            need(set(node.get("required", ())) <= set(node.get("properties", ())), "unspecified property")
            need("$ref" not in node or node.keys() <= {"$ref", "description", "default"}, "beside $ref")
            if "$ref" in node:
                _check_loop(schema, node["$ref"])
        else:
            kinds = node.get("type", [])
            need(
                "array" not in ([kinds] if type(kinds) is str else kinds) or "items" in node, "missing items"
            )
            for pattern in [node.get("pattern", ""), *node.get("patternProperties", ())]:
                need(_compiles(pattern), f"{pattern} is not a 'regex'")


def _compiles(pattern):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return re.compile(pattern)
        except re.error:
            return None


def _children(node):
    for keyword, value in node.items():
        if keyword in ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas"):
            yield from ((keyword, name, child) for name, child in value.items())
        elif keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            yield from ((keyword, None, child) for child in value)
        elif keyword in ("items", "additionalProperties", "not", "if", "then", "else", "contains"):
            yield keyword, None, value


def _nodes(node):
    if isinstance(node, dict):
        yield node
        for _, _, child in _children(node):
            yield from _nodes(child)


def _resolve(root, reference):
    node = root if reference.startswith("#") else None
    for token in reference.split("/")[1:]:
        node = node.get(token) if isinstance(node, dict) else None
    return node


def _check_loop(root, reference):
    """A loop must pass through an optional property, or the items of an array that may be empty."""
    start = _resolve(root, reference)
    pending, followed = [start], set()
    for node in pending:
        if not isinstance(node, dict):
            continue
        if "$ref" in node and node["$ref"] not in followed:
            need(node["$ref"] != reference, f"a ref loop of required fields at {reference}")
            followed.add(node["$ref"])
            pending.append(_resolve(root, node["$ref"]))
        for keyword, name, child in _children(node):
            optional = keyword == "properties" and name not in node.get("required", ())
            may_be_empty = keyword == "items" and node.get("type") == "array" and not node.get("minItems")
            if not (optional or may_be_empty or keyword in ("$defs", "definitions")):
                pending.append(child)


def check_results(format, ids, messages):
    """`ids` are those of the model's last calls, and `messages` all that follows them."""
    for message in messages:
        _check_shape(format, "result", message)
    images = []
    if format == "openai":
        answered = [message["tool_call_id"] for message in messages]
    elif format == "openai-responses":
        answered = [item["call_id"] for item in messages]
        parts = [part for item in messages if type(item["output"]) is list for part in item["output"]]
        urls = [part["image_url"] for part in parts if part["type"] == "input_image"]
        images = [url.removeprefix("data:").split(";base64,") for url in urls]
    else:
        need([message["role"] for message in messages] == ["user"], "all results go in one user message")
    if format == "anthropic":
        answered = [block["tool_use_id"] for block in messages[0]["content"]]
        for block in messages[0]["content"]:
            content = block["content"]
            parts = [{"type": "text", "text": content}] if type(content) is str else content
            need(all(p["text"].strip() for p in parts if p["type"] == "text"), "text must be non-empty")
            sources = [part["source"] for part in parts if part["type"] == "image"]
            need(not (sources and block.get("is_error")), "an error holds only text")
            need(all(len(source["data"]) <= 5 * 2**20 for source in sources), "image exceeds 5 MB")
            images += [(source["media_type"], source["data"]) for source in sources]
    elif format == "gemini":
        responses = [part["functionResponse"] for part in messages[0]["parts"]]
        answered = [response.get("id") for response in responses]
        for response in responses:
            need(response["name"] and not _has_link(response["response"]), "$ref matches no display_name")
            blobs = [part.get("inlineData") or part["inline_data"] for part in response.get("parts", ())]
            images += [(blob.get("mimeType") or blob["mime_type"], blob["data"]) for blob in blobs]
        need(all(kind != "image/gif" for kind, _ in images), "unsupported MIME type")
    need(answered == ids, f"each call needs one result: {ids}, not {answered}")
    for kind, data in images:
        need(kind in _MAGIC and base64.urlsafe_b64decode(data).startswith(_MAGIC[kind]), f"not {kind}")


def _has_link(value):
    if isinstance(value, dict):
        return "$ref" in value or _has_link(list(value.values()))
    return isinstance(value, list) and any(map(_has_link, value))


def _check_shape(format, what, value):
    try:
        _exhaust(_adapter(format, what).validate_python(value))
    except ValueError as error:
        raise Refused(str(error)) from None


def _exhaust(value):
    """The SDKs type their lists as iterables, which pydantic checks only as they are read."""
    if isinstance(value, dict):
        for key in value.keys() & {"content", "output"}:
            _exhaust(value[key])
    elif hasattr(value, "__next__"):
        for item in value:
            _exhaust(item)


@cache
def _adapter(format, what):
    if format == "gemini":
        from google.genai import types

        return TypeAdapter(types.Tool if what == "tool" else types.Content)
    if format == "anthropic":
        from anthropic.types import MessageParam, ToolParam

        shape = ToolParam if what == "tool" else MessageParam
    elif format == "openai":
        from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionToolMessageParam

        shape = ChatCompletionFunctionToolParam if what == "tool" else ChatCompletionToolMessageParam
    else:
        from openai.types.responses import FunctionToolParam
        from openai.types.responses.response_input_param import FunctionCallOutput

        shape = FunctionToolParam if what == "tool" else FunctionCallOutput
    return TypeAdapter(shape | None, config=ConfigDict(extra="forbid", arbitrary_types_allowed=True))
