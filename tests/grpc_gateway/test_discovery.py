"""Where tools come from: reflection, a descriptor set, or .proto files."""

import subprocess
import sys

import pytest

from agent_reach.config.source import ConfigError

from support.backend import eventually
from support.gateways import environment, write_config
from support.grpc_shop import PROTO, Shop, grpc, shop

ISBN = {"isbn": "9780141439518"}
EFFECTS = dict.fromkeys(["Count", "Watch", "Echo"], "read")
EFFECTS |= dict.fromkeys(["Reserve", "ReserveAll", "Now", "Note"], "write")
SMALL = 'syntax = "proto3"; package shop.v1; %s service Stock { rpc Count(Title) returns (Title); %s }'
TITLE = "message Title { string isbn = 1; }"


async def listed(gateway):
    return {
        tool["name"].removeprefix("shop.Stock."): tool
        for tool in await gateway.tools()
        if "." in tool["name"]
    }


def warnings(gateway):
    return " ".join(map(str, gateway.config.report.warnings))


@pytest.mark.parametrize("keys", [{}, {"proto": str(PROTO)}, {"descriptor_set": "shop.binpb"}], ids=str)
async def test_each_source_gives_the_same_tools(opened, tmp_path, keys):
    (tmp_path / "shop.binpb").write_bytes(shop.descriptor_set)
    with Shop(reflects=not keys) as server:
        async with opened(server.url, **keys) as gateway:
            tools = await listed(gateway)
            assert {name: tool["effect"] for name, tool in tools.items()} == EFFECTS
            assert tools["Count"]["input_schema"]["required"] == ["isbn"]
            assert (await gateway.call("shop.Stock.Count", ISBN)).data == {"copies": 3, "note": ""}
            assert "Left out: Stock.Upload" in warnings(gateway)
    if "proto" in keys:
        assert tools["Count"]["description"] == "Copies of one title in stock. 库存"
        assert tools["Count"]["input_schema"]["properties"]["isbn"]["description"] == "Thirteen digits."
        assert tools["Echo"]["input_schema"]["properties"]["cover"]["description"] == "HARD: Bound in boards."


async def test_methods_are_filtered_renamed_and_declared(opened, server):
    declared = {"name": "s.hold", "backend": "shop", "request": {"method": "shop.v1.Stock/Reserve"}}
    overrides = {"shop.v1.Stock/Count": {"name": "s.count", "output_profile": {"data_path": "$.copies"}}}
    async with opened(
        server.url, {"tools": [declared]}, include=["Count"], exclude=["Upload"], overrides=overrides
    ) as gateway:
        assert set(await listed(gateway)) == {"s.count", "s.hold"} and not warnings(gateway)
        counted = await gateway.call("s.count", ISBN)
        assert (counted.data, counted.warnings) == (3, [])
        assert (await gateway.call("s.hold", ISBN)).side_effect == "applied"
        stray = await gateway.call("s.hold", {"isbm": "1"})
    assert stray.error.code == "invalid_arguments" and "isbn" in stray.error.message
    assert len(server.seen) == 2


async def test_a_backend_that_starts_late_or_changes_is_followed(opened, tmp_path):
    (smaller := tmp_path / "small.proto").write_text(SMALL % (TITLE, ""))
    with Shop() as gone:
        pass
    async with opened(gone.url) as gateway:
        assert "can't be reached: Connection refused" in warnings(gateway)
        early = await gateway.call("shop.Stock.Count", ISBN)
        assert (early.error.code, early.error.retryable) == ("backend_unavailable", True)
        with Shop(port=gone.port, proto=smaller):
            await eventually(lambda: gateway.registry.find("shop.Stock.Count"))
            assert set(await listed(gateway)) == {"Count"}
        with Shop(port=gone.port):
            while not (await gateway.call("shop.Stock.Count", ISBN)).ok:  # one may meet the old connection
                pass
            await eventually(lambda: gateway.registry.find("shop.Stock.Reserve"))
            assert (await gateway.call("shop.Stock.Count", ISBN)).data["copies"] == 3


async def test_a_server_without_reflection_is_told_what_to_set(opened):
    with Shop(reflects=False) as server:
        async with opened(server.url) as gateway:
            assert "no reflection. Set `proto` or `descriptor_set`" in warnings(gateway)


async def test_reflection_carries_the_credential(opened, monkeypatch):
    class Locked(grpc.ServerInterceptor):
        def intercept_service(self, proceed, call):
            return proceed(call) if ("x-api-key", "sesame-1") in call.invocation_metadata else None

    monkeypatch.setenv("KEY", "sesame-1")
    with Shop(interceptors=[Locked()]) as server:
        async with opened(server.url, credential={"type": "api_key", "secret": "env:KEY"}) as gateway:
            assert (await gateway.call("shop.Stock.Count", ISBN)).ok


async def test_imports_are_found_as_people_save_them_and_a_reload_reads_them_again(opened, server, tmp_path):
    (folder := tmp_path / "my protos/商店").mkdir(parents=True)
    types = 'syntax = "proto3";\r\npackage shop.v1;\r\n%s\r\nservice Other { rpc Go(Title) returns (Title); }'
    (folder / "types.proto").write_text(types % TITLE, "utf-8-sig")
    (folder / "stock.proto").write_text(SMALL % ('import "商店/types.proto";', ""), "utf-8")
    with pytest.raises(ConfigError, match="import_paths"):
        await opened(server.url, proto="my protos/商店/stock.proto").__aenter__()
    async with opened(server.url, proto="my protos/商店/stock.proto", import_paths=["my protos"]) as gateway:
        assert set(await listed(gateway)) == {"Count"}
        (folder / "types.proto").write_text(types % TITLE.replace("}", "int32 year = 2; }"))
        await gateway.reload()
        assert "year" in (await listed(gateway))["Count"]["input_schema"]["properties"]


def declared(method):
    return {"sections": {"tools": [{"name": "t", "backend": "shop", "request": {"method": method}}]}}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"url": "127.0.0.1:50051"}, "like grpc://"),
        ({"url": "grpc://127.0.0.1:50051/shop"}, "like grpc://"),
        ({"proto": "absent.proto"}, "no file .*absent.proto"),
        ({"proto": "broken.proto"}, r"broken.proto:1:\d+"),
        ({"descriptor_set": "broken.proto"}, "not a binary descriptor set"),
        ({"proto": "a", "descriptor_set": "b"}, "not both"),
        ({"headers": {"grpc-timeout": "1S"}}, "metadata"),
        ({"headers": {"x-shop": "商店"}}, "ASCII"),
        ({"credential": {"type": "api_key", "secret": "env:PATH", "query": "key"}}, "no query"),
        ({"not_processed_statuses": ["OK"]}, "not_processed_statuses"),
        (declared("shop.v1.Stock/Cuont"), "Did you mean.*Count"),
        (declared("shop.v1.Stock/Watch"), "stream: true"),
    ],
)
async def test_a_bad_setting_names_its_line_and_the_fix(opened, server, tmp_path, keys, said):
    (tmp_path / "broken.proto").write_text('syntax = "proto3"; message {')
    with pytest.raises(ConfigError, match=rf"reach-config.yaml:\d+.*{said}"):
        await opened(**{"url": server.url} | keys).__aenter__()


@pytest.mark.parametrize(
    "config",
    [{"backends": {"shop": {"type": "grpc"}}}, {"server": {"port": 0, "grpc": {"port": 0}}}],
    ids=["backend", "front"],
)
def test_a_missing_extra_is_named(tmp_path, config):
    write_config(tmp_path, config)
    program = "import sys; sys.modules['grpc'] = None; from agent_reach.cli import main; main()"
    command = [sys.executable, "-c", program, "start"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "extra `grpc`" in done.stderr
