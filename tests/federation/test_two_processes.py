"""Two gateways, each in a process of its own."""

from concurrent.futures import ThreadPoolExecutor

from support.backend import Gate, free_port, wait_until
from support.gateways import config_for, serve, tool, write_config


def pointing_at(name, port, backend, *tools, **keys):
    config = config_for(backend.url, *tools)
    peer = {"type": "reach", "url": f"http://127.0.0.1:{port}", "refresh_ms": 50, "start_wait_ms": 0}
    config["backends"][name] = peer | keys
    return config


def names(server):
    listed = server.request("GET", "/v1/federation/tools")[1]["tools"]
    return sorted(each["name"] for each in listed)


def test_two_that_point_at_each_other_stop_and_keep_short_lists(tmp_path, backend):
    ports = {"a": free_port(), "b": free_port()}

    def config(own, other, *more):
        loops = [
            {"name": f"{effect}_loop", "backend": other, "effect": effect} for effect in ("read", "write")
        ]
        return write_config(
            tmp_path / own, pointing_at(other, ports[other], backend, tool(own), *loops, *more)
        )

    def expected(own, other, *more):
        loops = ["read_loop", "write_loop"]
        return sorted([own, *loops, *(f"{other}.{name}" for name in (other, *loops, *more))])

    with serve(config("a", "b"), port=ports["a"]) as a, serve(config("b", "a"), port=ports["b"]) as b:
        wait_until(lambda: names(a) == expected("a", "b") and names(b) == expected("b", "a"))
        assert a.invoke("b.b")["ok"] and b.invoke("a.a")["ok"]
        for name in ("read_loop", "write_loop", "b.write_loop"):
            answer = a.invoke(name)
            assert (answer["error"]["code"], answer["side_effect"], answer["retries"]) == (
                "hop_limit",
                "none",
                0,
            )
            assert "b -> a -> b -> a" in answer["error"]["message"]

        # Each change takes a further round of listing, after which nothing has been taken back.
        for more in (["new"], ["newer"], []):
            config("b", "a", *map(tool, more))
            wait_until(lambda more=more: names(a) == expected("a", "b", *more))
            assert names(b) == sorted([*expected("b", "a"), *more])
        assert "Traceback" not in a.stderr() + b.stderr()


def test_a_gateway_that_is_killed_mid_call_learns_the_outcome_from_its_peer(tmp_path, backend):
    backend.script("/pay", gate := Gate())
    pay = tool("pay", "POST", "/pay", effect="write")
    with (
        serve(write_config(tmp_path / "far", config_for(backend.url, pay))) as far,
        ThreadPoolExecutor() as pool,
    ):
        config = write_config(tmp_path, pointing_at("far", far.port, backend, start_wait_ms=60_000))
        with serve(config) as near:
            pool.submit(near.invoke, "far.pay", idempotency_key="k")
            wait_until(lambda: backend.seen)
            near.process.kill()
        with serve(config) as near:
            running = near.invoke("far.pay", idempotency_key="k")
            assert (running["status"], running["side_effect"]) == ("pending", "unknown")
            gate.open()
            wait_until(lambda: near.invoke("far.pay", idempotency_key="k")["ok"])
    assert len(backend.seen) == 1


def test_a_node_that_starts_after_a_reload_takes_no_own_tool_back(tmp_path, backend):
    ports = {"a": free_port(), "b": free_port()}
    near = pointing_at("b", ports["b"], backend, tool("a"))
    far = write_config(tmp_path / "b", pointing_at("a", ports["a"], backend, tool("b")))
    with serve(write_config(tmp_path, near), port=ports["a"]), serve(far, port=ports["b"]) as b:
        near["backends"]["more"] = near["backends"]["api"].copy()
        near["tools"].append(tool("added", backend="more"))
        config = write_config(tmp_path, near)
        wait_until(lambda: "a.added" in names(b))
        with serve(config) as later:
            wait_until(lambda: "b.b" in names(later))
            assert names(later) == ["a", "added", "b.b"]
