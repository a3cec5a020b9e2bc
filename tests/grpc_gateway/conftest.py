import pytest

from agent_reach import Gateway

from support.gateways import QUICK_RETRIES, write_config


@pytest.fixture
def server():
    from support.grpc_shop import Shop

    with Shop() as running:
        yield running


@pytest.fixture
def opened(tmp_path):
    """A gateway whose backend `shop` has these keys."""

    def open_gateway(url, sections=None, **keys):
        patient = {"retry_policy": QUICK_RETRIES, "timeout_ms": 60_000}
        overrides = {"*": patient} | keys.pop("overrides", {})
        backend = {"type": "grpc", "overrides": overrides} | ({"url": url} if url else {}) | keys
        config = {"server": {"shutdown_timeout_ms": 100}, "backends": {"shop": backend}} | (sections or {})
        return Gateway.from_config(write_config(tmp_path, config))

    return open_gateway
