"""What an MCP server returns, as a provider's model reads it."""

import base64
import json

import pytest
from mcp_gateway.servers import child

from agent_reach import Client

from support.backend import reply
from support.fronts import mcp_over_http
from support.gateways import config_for, serve, tool, write_config
from support.provider_rules import check_results
from support.providers import model_reply, read_results

DATA = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(150_000)).decode()
IMAGE = {"type": "image", "mimeType": "image/png", "data": DATA}
CAPTION = {"type": "text", "text": "A chart."}
LONG = {"type": "text", "text": "Many words. " * 20_000}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The text, the error flag and the images that a model gets for a server's result."""
    folder = tmp_path_factory.mktemp("mcp")
    with (
        serve(write_config(folder, {"backends": {"up": child(folder)}})) as server,
        Client(server.url) as client,
    ):

        def read(result):
            messages = client.run_tool_calls(model_reply("anthropic", [("up_look", result)], ids=["1"]))
            check_results("anthropic", ["1"], messages)
            return read_results("anthropic", messages)[0]

        yield read


@pytest.mark.parametrize(
    ("result", "start"),
    [
        ({"content": [IMAGE]}, "The tool gave 150,008 bytes"),
        ({"content": [CAPTION, IMAGE]}, "A chart.\n"),
        ({"content": [IMAGE], "structuredContent": {"n": 1, "picture": DATA}}, '{"n":1,'),
        ({"content": [LONG, IMAGE]}, '{"truncated":true'),
    ],
)
def test_an_image_goes_as_an_image_and_never_as_text(read, result, start):
    text, failed, images = read(result)
    assert text.startswith(start) and len(text) < 41_000 and DATA[:100] not in text
    assert (failed, images) == (False, [DATA])


def test_an_error_and_a_corrupt_image_are_text_alone(read):
    text, failed, images = read({"content": [CAPTION, IMAGE], "isError": True})
    assert text.startswith("backend_error: A chart.") and failed and not images
    text, failed, images = read({"content": [CAPTION, IMAGE | {"data": DATA[:40] + "not base64"}]})
    assert "can't be shown" in text and not failed and not images


def test_a_flood_of_images_is_bounded(read):
    text, _, images = read({"content": [IMAGE | {"data": DATA[:40]}] * 500})
    assert len(images) == 20 and "480 more" in text


async def test_a_model_reads_the_same_words_over_mcp_and_from_a_provider(tmp_path, backend):
    marked = {"the-region": {"type": "string", "x-mcp-header": "Region"}}
    backend.default = reply({"reason": "sold out"}, 409)
    with serve(write_config(tmp_path, config_for(backend.url, tool(properties=marked)))) as server:
        async with mcp_over_http(server.url) as mcp:
            await mcp.list_tools()
            over_mcp = await mcp.call_tool("t", {"the_region": "eu", "junk": 1})
        with Client(server.url) as client:
            [message] = client.run_tool_calls(model_reply("openai", [("t", {"the_region": "eu", "junk": 1})]))
    assert message["content"] == "\n".join(block.text for block in over_mcp.content)
    assert json.loads(message["content"].split("\n")[1])["body"] == {"reason": "sold out"}
    assert [seen.query for seen in backend.seen] == [{"the-region": ["eu"]}] * 2
