"""The headers of a caller's own request that a backend has asked for. No other ever reaches it."""

from ...config.source import SpecError
from ...credentials.scrubber import Scrubber
from ...net.message import HttpRequest, is_header_name
from . import wire


class Forwarding:
    """`written` lists names, or maps the caller's name for each header to the backend's."""

    def __init__(self, written: list[str] | dict[str, str]) -> None:
        self.names = {}
        for theirs, ours in (
            written.items() if isinstance(written, dict) else zip(written, written, strict=True)
        ):
            wire.check_header(ours)
            if not is_header_name(theirs) or theirs.lower() == "authorization":
                raise SpecError(
                    f"{theirs!r} can't be forwarded, and a caller's own token never is. To pass another "
                    "token on, map its header: {X-Upstream-Authorization: Authorization}."
                )
            self.names[theirs.lower().encode()] = ours.lower()

    def add(self, received: dict[bytes, bytes] | None, request: HttpRequest, scrubber: Scrubber) -> Scrubber:
        """Gives a scrubber that also knows the tokens among them. Raises `Unsendable`."""
        if received is None:
            raise wire.Unsendable("This backend needs the caller's headers, which a later call doesn't have.")
        for theirs, ours in self.names.items():
            if theirs in received:
                value = wire.header_value(ours, received[theirs].decode(errors="replace"))
                request.headers.setdefault(ours, value)  # what the gateway sets itself stands
                if ours in wire.SECRET_HEADERS or ours == "cookie":
                    scrubber = Scrubber(scrubber)
                    scrubber.remember(value.rpartition(" ")[2] if ours == "authorization" else value)
        return scrubber
