"""The form of each API that the shim can be called in."""

from toolshift_adapters.inbound.chat import ChatForm
from toolshift_adapters.inbound.form import Form
from toolshift_adapters.inbound.generate import GenerateForm
from toolshift_adapters.inbound.interactions import InteractionsForm
from toolshift_adapters.inbound.messages import MessagesForm
from toolshift_adapters.inbound.responses import ResponsesForm
from toolshift_capabilities import Api

_ALL = (MessagesForm(), ResponsesForm(), ChatForm(), InteractionsForm(), GenerateForm())
FORMS: dict[Api, Form] = {form.api: form for form in _ALL}
