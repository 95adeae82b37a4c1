"""Tells whether a provider has rejected something that the client wrote, which no step-down would change."""

import re

from toolshift_adapters.errors import ProviderError, RequestRejected
from toolshift_adapters.inbound.wires import RequestContext

# Providers quote the field or beta that they reject, or begin their message with it.
_NAMED = re.compile(r"""['"`]([\w.-]+)['"`]|^([\w.]+):""")


def is_clients_fault(error: ProviderError, context: RequestContext) -> bool:
    """Whether the error names one of the client's betas, or one of its fields that the gateway never changes."""
    if not isinstance(error, RequestRejected):
        return False
    codec, inbound = context.codec, context.inbound
    betas = {
        beta.strip() for value in codec.beta_headers(context.headers, inbound).values() for beta in value.split(",")
    }
    fields = inbound.body.keys() - {path.partition(".")[0] for path in codec.translated_paths}
    named = {(quoted or leading).partition(".")[0] for quoted, leading in _NAMED.findall(error.detail)}
    return not named.isdisjoint(betas | fields)
