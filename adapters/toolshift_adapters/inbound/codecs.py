"""The form of each API that the shim can be called in."""

from toolshift_adapters.anthropic.inbound import MessagesForm
from toolshift_adapters.gemini.generate.inbound import GenerateForm
from toolshift_adapters.gemini.interactions.inbound import InteractionsForm
from toolshift_adapters.inbound.codec import Form
from toolshift_adapters.openai.chat.inbound import ChatForm
from toolshift_adapters.openai.responses.inbound import ResponsesForm
from toolshift_capabilities import Api

_ALL = (MessagesForm(), ResponsesForm(), ChatForm(), InteractionsForm(), GenerateForm())
FORMS: dict[Api, Form] = {form.api: form for form in _ALL}
