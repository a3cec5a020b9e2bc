"""Real clients, through the gateway, in front of nginx."""

import base64
import json
import subprocess

import pytest

from support.fronts import FRONTS, mcp_over_http, open_front
from support.gateways import COMMAND, config_for, node_environment, program, serve, tool, write_config
from support.nginx import nginx

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
NAME = {"name": {"type": "string"}}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    (folder / "files/docs").mkdir(parents=True)
    (folder / "files/docs/说明 1.txt").write_text("你好", "utf-8")
    (folder / "files/docs/logo.png").write_bytes(PNG)
    with nginx(folder) as url:
        listing = {"fields": ["name", "size"]}
        yield write_config(
            folder,
            config_for(
                url,
                # Without the last slash, nginx redirects.
                tool("files.list", path="/json/{name}", properties=NAME, output_profile=listing),
                tool("files.list_xml", path="/xml/{name}/", properties=NAME),
                tool("files.read", path="/json/docs/{name}", properties=NAME),
            ),
        )


LISTING = [{"name": "logo.png", "size": len(PNG)}, {"name": "说明 1.txt", "size": 6}]


@pytest.mark.parametrize("name", FRONTS)
def test_every_front_lists_and_calls(config, name):
    with open_front(name, config) as front:
        assert "files.list" in front.tool_names()
        data = front.call("files.list", {"name": "docs"})["data"]
        assert data == ({"result": LISTING} if name.endswith("2025") else LISTING)


def test_curl_gets_text_xml_and_binary(config):
    with serve(config) as server:

        def curl(tool, name):
            body = json.dumps({"arguments": {"name": name}})
            command = [
                program("curl"),
                "-sf",
                "--noproxy",
                "*",
                f"{server.url}/v1/tools/{tool}/invoke",
                "-d",
                body,
            ]
            return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["data"]

        assert curl("files.read", "说明 1.txt") == "你好"
        assert [f["#text"] for f in curl("files.list_xml", "docs")["list"]["file"]] == [
            "logo.png",
            "说明 1.txt",
        ]
        assert base64.b64decode(curl("files.read", "logo.png")["data"]) == PNG


@pytest.mark.parametrize("revision", ["2026", "2025"])
async def test_an_image_reaches_an_mcp_client_as_an_image(config, revision):
    with serve(config) as server:
        async with mcp_over_http(server.url, revision) as client:
            [image] = (await client.call_tool("files_read", {"name": "logo.png"})).content
    assert (image.type, image.mime_type, base64.b64decode(image.data)) == ("image", "image/png", PNG)


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_mcp_inspector_lists_and_calls(config, transport, tmp_path):
    inspector = program("mcp-inspector")
    with serve(config) as server:
        stdio = {"command": COMMAND[0], "args": [*COMMAND[1:], "stdio", "--config", str(config)]}
        target = {"type": "http", "url": f"{server.url}/mcp"} if transport == "http" else stdio
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"reach": target}}))

        def inspect(*arguments):
            command = [inspector, "--cli", "--config", tmp_path / "mcp.json", "--server", "reach", *arguments]
            env = node_environment({"HOME": str(tmp_path)})
            done = subprocess.run(command, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL)
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        assert "files_list" in [tool["name"] for tool in inspect("--method", "tools/list")["tools"]]
        result = inspect("--method", "tools/call", "--tool-name", "files_list", "--tool-arg", "name=docs")
    assert json.loads(result["content"][0]["text"]) == LISTING
