"""Rewrites a schema of an older draft in draft 2020-12. Claude rejects a whole request over one older form."""

import re
from itertools import pairwise
from typing import Any

from toolshift_adapters.jsons import Json, without
from toolshift_adapters.lowering.references import objects_in, rewrite, target_of

# Where a step of a JSON pointer leads once its keyword is rewritten.
_MOVED = {"items": "prefixItems", "additionalItems": "items", "dependencies": "dependentSchemas"}
# Older drafts let an author use these words for anything.
_LATER_KEYWORDS = {
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    **dict.fromkeys(("$comment", "$anchor", "contentEncoding", "contentMediaType"), str),
    "examples": list,
}
_ANCHOR = re.compile(r"[A-Za-z_][-A-Za-z0-9._]*")
_MOST_POINTER_STEPS = 64


def is_draft_3(schema: Json) -> bool:
    return "draft-03" in str(schema.get("$schema"))


def in_latest_draft(schema: Json) -> Json:
    """The same rules in draft 2020-12. What is invalid in every draft stays invalid."""
    references = [it["$ref"] for it in objects_in(schema) if isinstance(it.get("$ref"), str)]
    by_address = any(not reference.startswith("#") for reference in references)
    changes = [_bounds, _tuple, _required, _dependencies, _types, *([_draft_3_words] if is_draft_3(schema) else [])]

    def convert(node: Json) -> Json:
        node = {
            "$ref" if key == "$recursiveRef" else key: value
            for key, value in without(node, "$schema", "$recursiveAnchor").items()
            if isinstance(value, _LATER_KEYWORDS.get(key, object))
        }
        for change in changes:
            change(node)
        _identifier(node, by_address=by_address)
        return node

    def redirect(node: Json) -> Json:
        reference = node.get("$ref")
        is_lost = isinstance(reference, str) and reference.startswith("#/") and not target_of(reference, converted)
        return {**node, "$ref": _moved(node["$ref"], converted)} if is_lost else node

    converted: Json = rewrite(schema, convert, outermost_first=True)
    return rewrite(converted, redirect) if references else converted


def _bounds(node: Json) -> None:
    """Draft 4 and OpenAPI 3.0 write an exclusive bound as a flag beside the inclusive one."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)


def _tuple(node: Json) -> None:
    rest = node.pop("additionalItems", True)
    if not isinstance(node.get("items"), list):
        return
    if first := node.pop("items"):
        node["prefixItems"] = first
    # A length says the same as `items: false`, and is a form that every provider is known to take.
    if rest is False and isinstance(most := node.get("maxItems", len(first)), int | float):
        node["maxItems"] = min(most, len(first))
    elif rest is not True:
        node["items"] = rest


def _required(node: Json) -> None:
    """Turns draft 3's `required: true` on properties into a list. It must see an object before its properties."""
    if isinstance(node.get("required"), bool):
        del node["required"]
    properties, listed = node.get("properties"), node.get("required", [])
    if isinstance(properties, dict) and isinstance(listed, list):
        marked = [name for name, it in properties.items() if isinstance(it, dict) and it.get("required") is True]
        if marked:
            node["required"] = [*listed, *(name for name in marked if name not in listed)]


def _dependencies(node: Json) -> None:
    for name, needed in node.pop("dependencies").items() if isinstance(node.get("dependencies"), dict) else ():
        keyword = "dependentRequired" if isinstance(needed, list | str) else "dependentSchemas"
        if isinstance(others := node.get(keyword, {}), dict):
            node[keyword] = {**others, name: [needed] if isinstance(needed, str) else needed}


def _types(node: Json) -> None:
    """In draft 3, a list of types may hold `any` or a whole schema."""
    if any(kind == "any" or isinstance(kind, dict) for kind in _listed(node.get("type"))):
        _require_also(node, [_one_of_types(node.pop("type"))])


def _draft_3_words(node: Json) -> None:
    """Rewrites the keywords that only draft 3 has. In any other draft they mean nothing, and are left alone."""
    if "divisibleBy" in node:
        node["multipleOf"] = node.pop("divisibleBy")
    if "disallow" in node:
        _require_also(node, [{"not": _one_of_types(node.pop("disallow"))}])
    _require_also(node, _listed(node.pop("extends", [])))


def _require_also(node: Json, parts: list[Any]) -> None:
    if parts := [part for part in parts if part != {}]:
        node["allOf"] = [*_listed(node.get("allOf", [])), *parts]


def _one_of_types(kinds: Any) -> Json:
    listed = _listed(kinds)
    return {} if "any" in listed else {"anyOf": [it if isinstance(it, dict) else {"type": it} for it in listed]}


def _identifier(node: Json, *, by_address: bool) -> None:
    """Moves an identifier's fragment to `$anchor`. The old `id` becomes `$id` only if a reference may need it."""
    key = "$id" if "$id" in node else "id"
    if not isinstance(node.get(key), str):
        return
    address, _, fragment = node[key].partition("#")
    if key == "id" or fragment:
        del node[key]
        node |= {"$id": address} if address and by_address else {}
        node |= {"$anchor": fragment} if _ANCHOR.fullmatch(fragment) else {}


def _moved(reference: str, root: Json) -> str:
    path = "#"
    for step, following in pairwise([*reference.split("/", _MOST_POINTER_STEPS)[1:], ""]):
        holder = target_of(path, root)
        is_gone = step not in holder or (step == "items" and following.isdigit() and "prefixItems" in holder)
        path += f"/{_MOVED.get(step, step) if is_gone else step}"
    return path


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]
