"""What an HTTP backend says beside its reply about work that it finishes later."""

from msgspec import Struct

ACCEPTED = 202


class Acceptance(Struct, kw_only=True):
    """A call that carries one has it filled in by each reply."""

    asks: str = ""  # if set, the call is not sent: this `location` is read in its place
    status: int = 0
    location: str = ""  # a path and query under the backend's URL, at which it tells how the work stands
    instance: str = ""
    retry_after_ms: int | None = None
