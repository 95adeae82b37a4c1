"""Which tools a self-hosted server's chat template prints, and the endpoints that show its prompt."""

import json
import re
from urllib.parse import urlsplit

from .wire import Json

# SmolLM3's template reads another variable, and vLLM serves gpt-oss without a template.
_IGNORES_OVERRIDE = {"llamacpp": "smollm3", "vllm": "smollm3|gpt-oss"}


def printed_tools(platform: str, body: Json) -> list[Json] | None:
    """The tools that the template prints in place of the request's own, or None if it prints those."""
    if platform not in _IGNORES_OVERRIDE or re.search(_IGNORES_OVERRIDE[platform], body["model"], re.IGNORECASE):
        return None
    tools: list[Json] | None = (body.get("chat_template_kwargs") or {}).get("tools")
    return tools


def rendered_prompt(url: str, content: bytes) -> Json | None:
    """The answer of a rendering endpoint, or None if the address is not one."""
    found = re.fullmatch("/(llamacpp)/apply-template|/(vllm)/tokenize", urlsplit(url).path)
    if not found:
        return None
    body = json.loads(content)
    printed = printed_tools(found[1] or found[2], body)
    prompt = json.dumps([body.get("tools") if printed is None else printed, body["messages"]])
    if found[1]:
        return {"prompt": prompt}
    tokens = re.findall(".{1,4}", prompt)
    return {"count": len(tokens), "token_strs": tokens if body.get("return_token_strs") else None}
