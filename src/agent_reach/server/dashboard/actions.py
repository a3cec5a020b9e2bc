"""What each form does. All but the last two are requests to a REST route, and hold no logic of their own."""

from typing import Any

from msgspec.json import Decoder

from ...core.jsontext import decode, exact_number
from ...core.response import CallRecord
from .pages import health, trying
from .visit import Handler, Page, Visit, link

_decode_call = Decoder(CallRecord, float_hook=exact_number).decode


def _decided(visit: Visit) -> dict[str, Any]:
    return {"by": visit.session.name, "note": visit.form.get("note", "")}


def _decision(route: str, then: str, subject: str = "id", **fixed: Any) -> Handler:
    """`then` is the page that shows how the `subject` stands afterwards."""

    async def decide(visit: Visit) -> str:
        id = visit.query.get("id", "")
        await visit.send(f"POST {route}", id, _decided(visit) | fixed)
        return link(then, **{subject: id})

    return decide


def _letter(verb: str, **fixed: Any) -> Handler:
    """Once it is no longer dead it can't be looked up, so the address carries its state."""

    async def decide(visit: Visit) -> str:
        route, id = f"POST /v1/dead-letters/{{id}}/{verb}", visit.query.get("id", "")
        return link("events", now=decode(await visit.send(route, id, _decided(visit) | fixed))["state"])

    return decide


async def _replay_all(visit: Visit) -> str:
    subscriber = visit.query.get("subscriber", "")
    await visit.send("POST /v1/dead-letters/replay", "", _decided(visit) | {"subscriber": subscriber})
    return link("events", subscriber=subscriber)


def _change(method: str, **keys: Any) -> Handler:
    async def change(visit: Visit) -> str:
        await visit.send(f"{method} /v1/tools/{{name}}", visit.query.get("id", ""), keys)
        return link("tool", name=visit.query.get("tool"))

    return change


async def _reveal(visit: Visit) -> Page:
    """It is no redirect: the values must be in no page that an address could bring back."""
    shown = await visit.send(
        "POST /v1/calls/{call_id}/reveal", visit.query.get("id", ""), {"by": visit.session.name}
    )
    return Page(
        "review", {"calls": [_decode_call(shown)], "decided": None, "next": None, "is_revealed": True}
    )


_CALL, _RUN = "/v1/calls/{call_id}", "/v1/runs/{run_id}"

ACTIONS: dict[str, Handler] = {
    "approve": _decision(f"{_CALL}/approve", "review", "decided"),
    "deny": _decision(f"{_CALL}/deny", "review", "decided"),
    "applied": _decision(f"{_CALL}/resolve", "review", "decided", outcome="applied"),
    "not-applied": _decision(f"{_CALL}/resolve", "review", "decided", outcome="not_applied"),
    "cancel": _decision(f"{_CALL}/cancel", "call"),
    "reveal": _reveal,
    "retry": _decision(f"{_RUN}/retry", "run"),
    "dismiss": _decision(f"{_RUN}/dismiss", "run"),
    "replay": _letter("replay"),
    "replay-anyway": _letter("replay", force=True),
    "discard": _letter("discard"),
    "replay-all": _replay_all,
    "take-down": _change("DELETE"),
    "bring-back": _change("PATCH", enabled=True),
    "promote": _change("PATCH", canary=False),
    "try": trying.send,
    "check": health.check,
}
