from .http import Http
from support.gateways import serve, write_config


class Reach(Http):
    """The tool's keys are the peer's, and cross with it."""

    def config(self, keys):
        there = super().config(keys | {"name": "act"}) | {"server": {"shutdown_timeout_ms": 100}}
        peer = self.stack.enter_context(serve(write_config(self.folder / "peer", there)))
        return {"backends": {"up": {"type": "reach", "url": peer.url, "start_wait_ms": 60_000}}}
