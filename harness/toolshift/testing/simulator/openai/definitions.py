"""What OpenAI demands of a function definition."""

import re
from collections.abc import Collection

from ..schemas import LOOKAROUND, dangling_reference, has_type, subschemas
from ..wire import Json, Rejection, unknown_key, words

NAME = re.compile(r"[a-zA-Z0-9_-]+")
NOT_AT_THE_ROOT = words("oneOf anyOf allOf enum not")
NOT_STRICT = words("""
    oneOf allOf not default patternProperties propertyNames minProperties maxProperties uniqueItems contains
    unevaluatedProperties unevaluatedItems
""")
FORMATS = words("date-time time date duration email hostname ipv4 ipv6 uuid")
REFERENCE = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")
DEEPEST = 10


def invalid(param: str, code: str, problem: str) -> Rejection:
    return Rejection(f"Invalid '{param}': {problem}.", code=code, param=param)


def too_long(param: str, kind: str, longest: int, length: int) -> Rejection:
    one = "an array" if kind == "array" else "a string"
    problem = f"Expected {one} with maximum length {longest}, but got {one} with length {length} instead"
    return invalid(param, f"{kind}_above_max_length", f"{kind} too long. {problem}")


def unknown_parameter(param: str) -> Rejection:
    return Rejection(f"Unknown parameter: '{param}'.", code="unknown_parameter", param=param)


def check_known(block: Json, known: Collection[str], path: str = "") -> None:
    if extra := unknown_key(block, known):
        raise unknown_parameter(f"{path}.{extra}" if path else extra)


def check_length(text: str, longest: int, param: str) -> None:
    if not text:
        raise invalid(param, "empty_string", "empty string. Expected a string with minimum length 1")
    if len(text) > longest:
        raise too_long(param, "string", longest, len(text))


def check_name(name: str, param: str, longest: int = 64) -> None:
    check_length(name, longest, param)
    if not NAME.fullmatch(name):
        problem = f"string does not match pattern. Expected a string that matches the pattern '^{NAME.pattern}$'"
        raise invalid(param, "invalid_value", problem)


def check_function(function: Json, path: str, longest_name: int = 64) -> None:
    check_name(function["name"], f"{path}.name", longest_name)
    if not (schema := function.get("parameters")):
        return
    problem = None
    if schema.get("type") != "object" or NOT_AT_THE_ROOT & schema.keys():
        problem = "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
    elif function.get("strict"):
        problem = strict_problem(schema)
    if problem:
        raise Rejection(
            f"Invalid schema for function '{function['name']}': {problem}",
            code="invalid_function_parameters",
            param=f"{path}.parameters",
        )


def strict_problem(schema: Json) -> str | None:
    if (kind := schema.get("type")) != "object":
        return f"""schema must be a JSON Schema of 'type: "object"', got 'type: "{kind}"'."""
    if reference := dangling_reference(schema):
        return f"reference to component '{reference}' which was not found in the schema."
    for path, node in subschemas(schema):
        if problem := _node_problem(node, path.count("properties")):
            return f"In context={path}, {problem}"
    return None


def _node_problem(node: Json, depth: int) -> str | None:
    if refused := sorted(NOT_STRICT & node.keys()):
        return f"'{refused[0]}' is not permitted."
    if "$ref" in node and (len(node) > 1 or not REFERENCE.fullmatch(node["$ref"])):
        return "$ref must stand alone, and point to the root or to a top-level definition."
    if has_type(node, "object") and node.get("additionalProperties") is not False:
        return "'additionalProperties' is required to be supplied and to be false."
    if missing := [name for name in node.get("properties", ()) if name not in node.get("required", ())]:
        return (
            "'required' is required to be supplied and to be an array including every key in properties. "
            f"Missing '{missing[0]}'."
        )
    if has_type(node, "array") and not node.get("items"):
        return "array schema missing items."
    if node.get("format", "date") not in FORMATS:
        return f"'{node['format']}' is not a valid format."
    if LOOKAROUND.search(node.get("pattern", "")):
        return "regex lookaround is not supported."
    return f"{depth} levels of nesting exceeds limit of {DEEPEST}." if depth > DEEPEST else None
