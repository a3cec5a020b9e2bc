"""31 calls whose every outcome is known, for checking figures against."""

from .backend import drop, reply
from .gateways import tool

_ONCE = {"retry_policy": {"max_retries": 0}}
_FIELDS = {"isbn": {"type": "string", "pattern": r"^\d+$"}, "copies": {"type": "integer"}}
TOOLS = [
    tool("find", path="/find", properties=_FIELDS, cost=0.25, description="Find a book."),
    tool("flaky", path="/flaky", fallback=["spare"], **_ONCE),
    tool("spare", path="/spare", cost=0.25),
    tool("secret", scopes=["admin"]),
    tool("pay", "POST", "/pay", effect="write"),
    tool("held", "POST", approval="required"),
    tool("down", path="/down", **_ONCE),
]
SECTIONS = {
    "callers": {"bot": {"key": "env:PATH"}},
    # The sixth failure, which is the second of `down`, opens it.
    "api": {"breaker": {"min_calls": 1, "failure_ratio": 0.24, "open_ms": 600_000}},
}


async def run_workload(backend, call):
    """18 succeed, 1 is held, and 12 don't succeed: 5 at the intent, 2 at the policy and 5 at the dispatch."""
    for _ in range(12):
        await call("find", {"isbn": "1"}, model="good", session_id="s1")
    for name, arguments in [("find", {"copies": "2"}), ("find", {"isbn": "x"})] * 3 + [("find_book", {})] * 2:
        await call(name, arguments, model="poor", session_id="s2")
    backend.script("/find", reply({}, 503))
    backend.script("/flaky", *[reply({}, 503)] * 2)
    backend.script("/pay", drop)
    backend.script("/down", *[reply({}, 503)] * 4)
    for name in ["find", "flaky", "flaky", "secret", "secret", "held", "pay", *["down"] * 4]:
        await call(name, {})
