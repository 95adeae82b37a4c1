"""Any model that LiteLLM reaches, using only what survives its translation."""

from toolshift_adapters.api import ApiSpec
from toolshift_adapters.openai import chat

API = ApiSpec(
    wire=f"{__name__}.wire:LiteLLM",
    connection=f"{__name__}.send:LiteLLMConnection",
    # Each model name may lead to another provider.
    signs_per_model=True,
    sampling=chat.API.sampling,
    json_mode=chat.API.json_mode,
)
