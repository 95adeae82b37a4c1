"""What a self-hosted server does with a request's tools, and the endpoints that show its prompt."""

import json
import re
from urllib.parse import urlsplit

from .schemas import subschemas
from .wire import Json, Rejection

# SmolLM3's template reads another variable, and vLLM serves gpt-oss without a template.
_IGNORES_OVERRIDE = {"llamacpp": "smollm3", "vllm": "smollm3|gpt-oss"}


def printed_tools(platform: str, body: Json) -> list[Json] | None:
    """The tools that the template prints in place of the request's own, or None if it prints those."""
    if platform not in _IGNORES_OVERRIDE or re.search(_IGNORES_OVERRIDE[platform], body["model"], re.IGNORECASE):
        return None
    tools: list[Json] | None = (body.get("chat_template_kwargs") or {}).get("tools")
    return tools


def check_grammar(body: Json) -> None:
    """llama.cpp compiles the schemas into a grammar, and refuses the whole request over one that it cannot read."""
    failed = "Unable to generate parser for this template. JSON schema conversion failed:"
    schemas = [tool["function"].get("parameters") for tool in body.get("tools") or ()]
    schemas.append((body.get("response_format") or {}).get("json_schema", {}).get("schema"))
    for _, node in (it for schema in schemas for it in subschemas(schema)):
        if not re.fullmatch(r"\^.*\$", node.get("pattern", "^$"), re.DOTALL):
            raise Rejection(f"{failed} Pattern must start with '^' and end with '$'")
        if re.search(r"\\[dwsp/-]", node.get("pattern", ""), re.IGNORECASE):
            # The real server refuses only some of these. For the others it drops the grammar, and may then fail.
            raise Rejection(f"{failed} Unsupported escape in pattern")
        if node.get("$ref") == "#":
            raise Rejection(f"{failed} Unsupported ref: #")
        lists = (it for key in ("anyOf", "oneOf", "prefixItems") for it in node.get(key, ()))
        for child in (node.get("items"), *node.get("properties", {}).values(), *lists):
            if isinstance(child, bool):
                raise Rejection(f"{failed} Unrecognized schema: {json.dumps(child)}")


def check_forced_grammar(tools: list[Json]) -> None:
    """For a forced call, some of vLLM's parsers join all the schemas into one, with their `$defs` at its root."""
    joined: Json = {}
    for schema in (tool["function"].get("parameters") or {} for tool in tools):
        for name, definition in schema.get("$defs", {}).items():
            if joined.setdefault(name, definition) != definition:
                raise Rejection(f"Tool definition '{name}' has multiple schemas, which is not supported.")
        for _, node in subschemas(schema):
            if "uniqueItems" in node:
                raise Rejection('Grammar error: Unimplemented keys: ["uniqueItems"]')
            if (reference := node.get("$ref")) and reference.removeprefix("#/$defs/") not in schema.get("$defs", ()):
                raise Rejection(f"Grammar error: Pointer '{reference[1:]}' does not exist")


def rendered_prompt(url: str, content: bytes, max_model_len: int) -> Json | None:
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
    spelled = tokens if body.get("return_token_strs") else None
    return {"count": len(tokens), "max_model_len": max_model_len, "token_strs": spelled}
