"""What Claude demands of a tool definition."""

import re

from ..schemas import LOOKAROUND, dangling_reference, has_type, is_draft_2020, reference_cycle, subschemas
from ..wire import Json, Rejection, unknown_key, words
from .models import Model

NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
CUSTOM_FIELDS = words("""
    allowed_callers cache_control defer_loading description eager_input_streaming input_examples input_schema name
    strict type
""")
SERVER_RUN = ("web_search_", "web_fetch_", "code_execution_", "advisor_", "tool_search_tool_")
CLIENT_RUN = ("bash_", "text_editor_", "memory_", "computer_", "browser_", "wait_")
TOOL_BETAS = {
    "computer_20241022": "computer-use-2024-10-22",
    "computer_20250124": "computer-use-2025-01-24",
    "computer_20251124": "computer-use-2025-11-24",
    "advisor_20260301": "advisor-tool-2026-03-01",
}
NUMERIC_BOUNDS = words("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf")
NONSTANDARD = words("nullable discriminator example")


def type_of(tool: Json) -> str:
    return str(tool.get("type") or "custom")


def check_definition(tool: Json, path: str, betas: frozenset[str]) -> None:
    kind = type_of(tool)
    if tool.get("defer_loading") and tool.get("cache_control"):
        raise Rejection(
            f"Tool '{tool.get('name')}' cannot have both defer_loading=true and cache_control set. "
            "Tools with defer_loading cannot use prompt caching."
        )
    if kind == "custom":
        _check_custom(tool, f"{path}.custom")
    elif not kind.startswith((*SERVER_RUN, *CLIENT_RUN, "mcp_toolset")) or TOOL_BETAS.get(kind) not in {None, *betas}:
        raise Rejection(f"{path}: Input tag '{kind}' found using 'type' does not match any of the expected tags")


def _check_custom(tool: Json, path: str) -> None:
    if extra := unknown_key(tool, CUSTOM_FIELDS):
        raise Rejection(f"{path}.{extra}: Extra inputs are not permitted")
    if not NAME.fullmatch(tool["name"]):
        raise Rejection(f"{path}.name: String should match pattern '^{NAME.pattern}$'")
    schema = tool["input_schema"]
    if not isinstance(schema, dict):
        raise Rejection(f"{path}.input_schema: Input does not match the expected shape.")
    if schema.get("type") != "object":
        problem = "Input should be 'object'" if "type" in schema else "Field required"
        raise Rejection(f"{path}.input_schema.type: {problem}")
    if "oneOf" in schema or "allOf" in schema or "anyOf" in schema:
        raise Rejection(f"{path}.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level")
    if not is_draft_2020(schema):
        raise Rejection(f"{path}.input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12")
    if not all(map(PROPERTY.fullmatch, schema.get("properties") or ())):
        raise Rejection(f"{path}.input_schema.properties: Property keys should match pattern '^{PROPERTY.pattern}$'")


def check_strict_schema(schema: Json, path: str, model: Model) -> None:
    if reference := dangling_reference(schema):
        raise Rejection(f"{path}: Invalid schema: Reference {reference} has no definition")
    if cycle := reference_cycle(schema):
        raise Rejection(
            f"{path}: Invalid schema: Circular reference detected in schema definitions: {' -> '.join(cycle)}. "
            "Self-referencing or mutually-referencing definitions are not supported."
        )
    for _, node in subschemas(schema):
        if problem := _strict_problem(node, model):
            raise Rejection(f"{path}: {problem}")


def _strict_problem(node: Json, model: Model) -> str | None:
    if has_type(node, "object") and node.get("additionalProperties") is not False:
        return "For 'object' type, 'additionalProperties' must be explicitly set to false"
    if bounds := sorted(NUMERIC_BOUNDS & node.keys()):
        return f"For '{node.get('type')}' type, properties {', '.join(bounds)} are not supported"
    if node.get("minItems", 0) > 1:
        return "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
    if not node.get("$ref", "#").startswith("#"):
        return "Invalid schema: External references are not supported"
    if LOOKAROUND.search(pattern := node.get("pattern", "")) or re.search(r"\\[1-9]", pattern):
        return "Invalid schema: Lookarounds and backreferences are not supported in 'pattern'"
    if model.generation >= 5.6 and (odd := sorted(NONSTANDARD & node.keys())):
        return f"Invalid schema: Unknown keyword '{odd[0]}'"
    return None


def check_structured_output(field: str, model: Model, platform: str) -> None:
    """`field` is the path of a tool's `strict`, or of the output's format."""
    if platform == "bedrock" and model.id.startswith("claude-fable-5"):
        raise Rejection(f"{field}: Extra inputs are not permitted")


def check_strict_limits(schemas: list[Json], output: Json, model: Model, platform: str) -> None:
    """The output's schema is no tool, but its parameters count with those of the tools."""
    roomy = model.generation >= 5.6 and platform == "anthropic"
    if len(schemas) > (most := 256 if roomy else 20):
        raise Rejection(
            f"Too many strict tools ({len(schemas)}). The maximum number of strict tools supported is {most}. "
            "Try reducing the number of tools marked as strict."
        )
    if roomy:
        return
    parameters = [
        (name not in node.get("required", ()), child)
        for schema in (*schemas, output)
        for _, node in subschemas(schema)
        for name, child in node.get("properties", {}).items()
        if isinstance(child, dict)
    ]
    if (optional := sum(is_optional for is_optional, _ in parameters)) > 24:
        raise Rejection(
            f"Schemas contains too many optional parameters ({optional}), which would make grammar compilation "
            "inefficient. Reduce the number of optional parameters in your tool schemas (limit: 24)."
        )
    unions = sum("anyOf" in child or isinstance(child.get("type"), list) for _, child in parameters)
    if unions >= 16:
        raise Rejection(
            "Schema is too complex for compilation. Try reducing the number of tools or simplifying tool schemas."
        )
