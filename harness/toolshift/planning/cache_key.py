"""The key by which a host sends a conversation's requests to the same cache."""

import hashlib

from toolshift_adapters.jsons import dumps
from toolshift_adapters.transcript.events import UserMessage
from toolshift_adapters.transcript.values import Definition, text_of

# This is less than any provider caches, so prompts that could share an entry begin with the same characters.
_CHARACTERS = 1_000


def cache_key(offered: dict[str, Definition], system: str | None, first: UserMessage | None) -> str:
    """A digest of the start of the prompt. Keys separate caches, so one for each conversation would end all sharing."""
    opening = ""
    for _, tool in sorted(offered.items()):
        if len(opening) < _CHARACTERS and not tool.deferred:
            opening += f"{tool.name} {tool.description} {dumps(tool.parameters)}"
    opening += (system or "")[:_CHARACTERS] + (text_of(first.parts) if first else "")[:_CHARACTERS]
    return hashlib.sha256(opening[:_CHARACTERS].encode(errors="surrogatepass")).hexdigest()[:32]
