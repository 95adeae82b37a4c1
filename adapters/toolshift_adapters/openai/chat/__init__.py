"""The Chat Completions API."""

from toolshift_adapters.api import ApiSpec, InboundSpec

_SAMPLING = ("temperature", "top_p", "stop", "seed", "presence_penalty", "frequency_penalty", "verbosity")

API = ApiSpec(
    wire=f"{__name__}.wire:Chat",
    connection="toolshift_adapters.openai.send:ChatConnection",
    sdk="openai",
    needs_some_key=True,
    sampling={name: name for name in _SAMPLING},
    json_mode={"response_format": {"type": "json_object"}},
    inbound=InboundSpec(f"{__name__}.inbound:ChatCodec", "/chat/completions", "openai-chat"),
)
