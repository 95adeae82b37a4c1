"""The form of each API that the shim can be called in."""

from toolshift_adapters.anthropic.inbound import MessagesCodec
from toolshift_adapters.gemini.generate.inbound import GenerateCodec
from toolshift_adapters.gemini.interactions.inbound import InteractionsCodec
from toolshift_adapters.inbound.codec import InboundCodec
from toolshift_adapters.openai.chat.inbound import ChatCodec
from toolshift_adapters.openai.responses.inbound import ResponsesCodec
from toolshift_capabilities import Api

_ALL = (MessagesCodec(), ResponsesCodec(), ChatCodec(), InteractionsCodec(), GenerateCodec())
CODECS: dict[Api, InboundCodec] = {codec.api: codec for codec in _ALL}
