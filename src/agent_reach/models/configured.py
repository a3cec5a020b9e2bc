"""The models that a config names."""

from ..config.load import Config
from ..config.settings.model import PROVIDERS, ModelSettings, model_entries
from .anthropic import AnthropicClient
from .client import SdkClient
from .openai import OpenAICompatibleClient
from .router import ModelRouter


def configured_model(config: Config) -> ModelRouter | None:
    """None if the config names none. A missing key or SDK is a `ModelError` when the model is asked."""
    entries = model_entries(config.settings.model, config.settings.model_router)
    return ModelRouter(**{role: _client(entry) for role, (_, entry) in entries.items()}) if entries else None


def unavailable_models(config: Config) -> list[tuple[tuple[str, ...], str]]:
    """Where each model that lacks its key or SDK is written, and what to do."""
    entries = model_entries(config.settings.model, config.settings.model_router)
    return [(path, reason) for path, entry in entries.values() if (reason := _client(entry).unavailable())]


def _client(settings: ModelSettings) -> SdkClient:
    provider = PROVIDERS[settings.provider]
    return (AnthropicClient if provider.sdk == "anthropic" else OpenAICompatibleClient)(
        settings.model or settings.default_model or "",
        base_url=settings.base_url or provider.base_url,
        api_key_env=settings.api_key_env or provider.api_key_env,
        tool_calls=settings.tool_calls,
        timeout_ms=settings.timeout_ms,
        max_retries=settings.max_retries,
        options=settings.options,
    )
