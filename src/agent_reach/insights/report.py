"""All the suggestions for one window of time."""

import asyncio
from itertools import islice

from msgspec import Struct

from ..core.clock import timestamp
from ..registry.registry import Registry
from ..telemetry.records import Records, query_of
from ..telemetry.rollups import DAY_S, Window
from .chains import newest_chains
from .flows import FlowAdvice, flows
from .graph import Edge, Graph
from .mistakes import AliasAdvice, DescriptionAdvice, FieldAdvice, aliases, descriptions, fields
from .timeouts import TimeoutAdvice, timeouts

_MOST = 50  # of each kind


class InsightQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    window_s: Window = DAY_S


class Insights(Struct, kw_only=True):
    since: str
    timeouts: list[TimeoutAdvice]
    fields: list[FieldAdvice]
    descriptions: list[DescriptionAdvice]
    aliases: list[AliasAdvice]
    flows: list[FlowAdvice]
    graph: list[Edge]
    chained_calls: int  # the newest of those with a session, a correlation id or a trace: the graph's source


async def insights(records: Records, registry: Registry, query: dict[str, object]) -> Insights:
    """Raises `CallFailed`."""
    rollup = await records.rollup(query_of(query, InsightQuery).window_s)
    since_ms = max(rollup.start_s * 1000, records.oldest_ms())
    chains = await records.read(lambda connection: newest_chains(connection, since_ms)) or []

    def conclude() -> Insights:
        figures, graph = rollup.figures, Graph(chains)
        return Insights(
            since=timestamp(rollup.start_s),
            timeouts=sorted(timeouts(figures, registry), key=lambda found: -found.calls)[:_MOST],
            fields=list(islice(fields(figures, registry), _MOST)),
            descriptions=list(islice(descriptions(figures, chains, registry), _MOST)),
            aliases=list(aliases(figures, chains, registry)),
            flows=list(islice(flows(graph, registry), _MOST // 5)),
            graph=graph.edges(),
            chained_calls=sum(map(len, chains)),
        )

    return await asyncio.to_thread(conclude)
