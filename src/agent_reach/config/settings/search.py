"""Finding tools."""

from typing import Annotated

from msgspec import Meta, field

from .section import Count, Section, Text


class EmbeddingSettings(Section, kw_only=True):
    model: Text | None = None
    """A name on the Hugging Face hub, a folder, or with `url` the endpoint's model. It reads all queries,
    unless `multilingual_model` is set."""
    multilingual_model: Text | None = None
    """The model for queries that are not in Latin script. Set it if `model` knows only English."""
    url: Text | None = None
    """An OpenAI-compatible endpoint. It is sent the queries and all tools' descriptions."""
    api_key: Text | None = None
    """A secret reference to the endpoint's key."""
    query_prefix: str = ""
    """Put before each query, for models that want it, such as E5's `"query: "`."""
    tool_prefix: str = ""
    """Put before each tool's text, such as E5's `"passage: "`."""
    wait_ms: Annotated[int, Meta(gt=0, le=20_000)] = 3_000
    """How long queries wait for the tools' vectors, and each for its own."""


class SearchSettings(Section, kw_only=True):
    above_tools: Count = 100
    """A caller with more tools than this is shown the three of search mode. 0 means always."""
    always_listed: list[Text] = field(default_factory=list)
    """Patterns for the tools that stay listed in search mode."""
    embeddings: bool | EmbeddingSettings = False
    """Also searches by meaning. A local model needs the extra `embeddings`."""
