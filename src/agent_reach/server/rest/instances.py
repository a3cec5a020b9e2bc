"""The routes by which instances register, renew and leave."""

from msgspec import Struct

from ...adapters.fleet import Fleet, NotAllowed, Registration
from ...config.source import SpecError
from ...core.calls import declined
from ...gateway import Gateway
from ..exchange import Exchange, Reply, reply_of
from ..routes import Route
from .bodies import body_as

_PATH = "/v1/backends/{name}/instances/{id}"


class Lease(Struct):
    lease_ms: int
    renew_ms: int


class InstanceRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.routes = [
            Route(
                "PUT",
                _PATH,
                "caller or operator",
                self.renew,
                "Register or renew an instance.",
                Registration,
                Lease,
                audits_itself=True,  # a renewal every few seconds would bury the log
            ),
            Route("DELETE", _PATH, "caller or operator", self.leave, "Remove an instance.", reply=dict),
        ]

    async def renew(self, exchange: Exchange, name: str, id: str) -> Reply:
        fleet = self._fleet(exchange, name, id)
        registration = await body_as(exchange, Registration, self._gateway.limits)
        try:
            await fleet.register(id, registration)
        except (SpecError, NotAllowed) as error:
            code = "egress_denied" if isinstance(error, NotAllowed) else "invalid_request"
            raise declined(code, str(error)) from None
        return reply_of(Lease(fleet.lease_ms, fleet.lease_ms // 3))

    async def leave(self, exchange: Exchange, name: str, id: str) -> Reply:
        await self._fleet(exchange, name, id).register(id, None)
        return Reply(200, b"{}")

    def _fleet(self, exchange: Exchange, name: str, id: str) -> Fleet:
        # Not `NAME:register`: an agent's `NAME:*` must not let it receive the backend's credential.
        if not exchange.is_operator and not exchange.caller.holds(scope := f"register:{name}"):
            raise declined("forbidden", f"Registering an instance needs the scope {scope[:300]!r}.")
        if len(id) > 255 or not id.isprintable():
            raise declined("invalid_request", "An instance's id is up to 255 printable characters.")
        backend = self._gateway.backends.get(name)
        if backend is None or backend.fleet is None:
            raise declined(
                "not_found", f"There is no backend {name[:255]!r} that takes instances. Declare it."
            )
        return backend.fleet
