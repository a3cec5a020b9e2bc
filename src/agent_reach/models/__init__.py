"""Language models. The call path needs none, and an SDK is imported when its model is first asked."""

from .anthropic import AnthropicClient
from .configured import configured_model, unavailable_models
from .messages import Completion, ModelError, Usage
from .openai import OpenAICompatibleClient
from .router import ModelRouter

__all__ = [
    "AnthropicClient",
    "Completion",
    "ModelError",
    "ModelRouter",
    "OpenAICompatibleClient",
    "Usage",
    "configured_model",
    "unavailable_models",
]
