"""The newest calls that belong together: those of one session, correlation id or trace, in their order."""

from collections import defaultdict

from ..store.database import Connection
from ..telemetry.blocks import CHAINED, lines_in
from ..telemetry.record import Record, decode_record, started_ms
from ..telemetry.search import body_of, newest_blocks

# These keep the cost of a report the same, however many records there are.
MOST_CALLS = 3_000
_MOST_BYTES = 2 * 2**20
_MOST_BLOCKS = 100


def newest_chains(connection: Connection, since_ms: int) -> list[list[Record]]:
    chains: defaultdict[object, list[Record]] = defaultdict(list)
    calls = size = opened = 0
    for id, _, _, hashes in newest_blocks(connection, since_ms):
        if CHAINED not in hashes:
            continue
        for line in sorted(lines_in(body_of(connection, id)), reverse=True):
            if b'_id":"' not in line:
                continue
            record = decode_record(line)
            name = record.session_id or record.correlation_id or record.trace_id
            if name and not record.is_part and (started_ms(record.id) or 0) >= since_ms:
                chains[record.caller, record.user, name].append(record)
            calls, size = calls + 1, size + len(line)
        if calls >= MOST_CALLS or size >= _MOST_BYTES or (opened := opened + 1) >= _MOST_BLOCKS:
            break
    return [sorted(chain, key=lambda record: record.id) for chain in chains.values()]
