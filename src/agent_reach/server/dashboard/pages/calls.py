"""The search of the records, and one call with all that is known of it."""

from ....core.calls import declined
from ....core.codes import CODES
from ....core.response import CallRecord
from ....telemetry.record import started_ms
from ....telemetry.search import RecordQuery
from ..charts import STATUSES
from ..visit import Page, Visit, link

_FILTERS = frozenset(RecordQuery.__struct_fields__) - {"limit"}
_MOST_SUGGESTED = 500
_MOST_RELATED = 30


async def search(visit: Visit) -> Page:
    gateway = visit.gateway
    filters = {name: value.strip() for name, value in visit.query.items() if name in _FILTERS}
    # A browser's field leaves the seconds out.
    times = {name: f"{filters[name]}:00" for name in ("since", "until") if len(filters.get(name, "")) == 16}
    await visit.catch_up()
    values = {
        "filters": filters,
        "found": await gateway.records.search(**filters | times),
        "is_recording": gateway.config.settings.records.enabled,
        "tools": [tool.name for tool in gateway.registry.tools[:_MOST_SUGGESTED]],
        "statuses": STATUSES,
        "codes": sorted(CODES),
    }
    return Page("calls", values)


async def one(visit: Visit) -> Page | str:
    """A record says what the agent was told. For a write, the ledger says how it stands now."""
    gateway, id = visit.gateway, visit.query.get("id", "")
    if started_ms(id) is None:
        return link("calls", id=id)
    await visit.catch_up()
    # Ids sort by time, so the record itself is the first one below the next id.
    own = await gateway.records.search(id=id, before=f"{int(id, 16) + 1:032x}", limit=1)
    record = next((each for each in own.records if each.id == id), None)
    call_id = record.call_id if record else id
    standing = await gateway.calls.show(call_id) if await gateway.calls.status(call_id) else None
    if not record and not isinstance(standing, CallRecord):
        raise declined("not_found", "No such call is on record. It may have expired.")
    related = {}
    for name, filters in {
        "trace": {"id": record.trace_id if record else id},
        "session": record
        and record.session_id
        and {"session_id": record.session_id, "caller": record.caller},
    }.items():
        found = (await gateway.records.search(**filters, limit=_MOST_RELATED)).records if filters else []
        if any(each.id != id for each in found):
            related[name] = (found[::-1], link("calls", **filters or {}))
    values = {"id": id, "record": record, "related": related}
    return Page("call", values | {"standing": standing if isinstance(standing, CallRecord) else None})
