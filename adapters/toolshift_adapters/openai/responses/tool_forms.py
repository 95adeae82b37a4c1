"""Turns a client's namespaces, custom tools and tool search into plain functions, and back again.

The log and lowering know only functions. So the gateway reads each of these tools as a function with one flat name, and
gives the tool and its calls their own form again on the way to a Responses provider or back to the client.
"""

from collections.abc import Iterable, Iterator, Mapping

from toolshift_adapters.inbound.reader import omitting
from toolshift_adapters.jsons import Json, dumps, parse_object, without
from toolshift_adapters.paths import at

SEARCH = "tool_search"
"""The flat name of the client's own tool search."""
MEMBER_OF = "toolshift_member_of"
"""The field in which a flat entry keeps its namespace and its name there. It is never sent."""
CUSTOM_PARAMETERS: Json = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
}

_DEFAULT_NAMESPACE = "functions"
_RESULT_TYPES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}
_ID_PREFIXES = {"function_call": "fc", "custom_tool_call": "ctc", "tool_search_call": "tsc"}


def is_client_search(item: Json) -> bool:
    """Whether a tool, call or result belongs to a search that the client runs."""
    return str(item.get("type")).startswith(SEARCH) and item.get("execution") == "client"


def flat_name(namespace: str | None, name: str) -> str:
    # A call to a function from `additional_tools` has that function's own name as its namespace.
    return name if namespace in (None, "", name, _DEFAULT_NAMESPACE) else f"{namespace}__{name}"


def flat_entries(entry: Json) -> list[Json]:
    """The client's tools in one entry of a list, each under its flat name. A provider's own tool gives none."""
    if entry["type"] == "namespace":
        namespace = without(entry, "tools")
        return [
            {**it, "name": flat_name(entry["name"], it["name"]), MEMBER_OF: [namespace, it["name"]]}
            for it in entry["tools"]
        ]
    if is_client_search(entry):
        return [{**omitting(entry, MEMBER_OF), "name": SEARCH}]
    return [omitting(entry, MEMBER_OF)] if entry["type"] in ("function", "custom") else []


def has_own_form(entry: Json) -> bool:
    return entry["type"] != "function" or MEMBER_OF in entry


def flat_call(item: Json) -> Json:
    """A call to one of the client's tools as a function call under the flat name. Other items are not changed."""
    kind = item.get("type")
    if kind == "tool_search_call" and is_client_search(item):
        search = {"name": SEARCH, "arguments": dumps(item.get("arguments") or {})}
        return _retyped(without(item, "execution"), "function_call") | search
    if kind == "custom_tool_call":
        item = _retyped(without(item, "input"), "function_call") | {"arguments": dumps({"input": item.get("input")})}
    elif kind != "function_call" or not item.get("namespace"):
        return item
    name = flat_name(item.get("namespace"), item["name"])
    return item if name == item["name"] else {**without(item, "namespace"), "name": name}


def own_call(call: Json, entry: Json) -> Json:
    """The reverse of `flat_call`, for the tool with this flat entry."""
    if entry["type"] == SEARCH and entry["name"] == SEARCH:
        search = {"execution": "client", "arguments": parse_object(call["arguments"]) or {}}
        return _retyped(without(call, "name", "namespace"), "tool_search_call") | search
    if member := _member(entry):
        call = {**call, "namespace": member[0]["name"], "name": member[1]}
    if entry["type"] != "custom":
        return call
    # Arguments without that text go on as they are, so that the tool can tell the model what is wrong with them.
    text = at(parse_object(call["arguments"]), "input")
    text = text if isinstance(text, str) else call["arguments"]
    return _retyped(without(call, "arguments"), "custom_tool_call") | {"input": text}


def own_entries(entries: Iterable[Json]) -> list[Json]:
    """The reverse of `flat_entries`. A tool that lowering had to rename stays a flat one."""
    result: list[Json] = []
    members: dict[str, list[Json]] = {}
    for entry in entries:
        if member := _member(entry):
            namespace, name = member
            if namespace["name"] not in members:
                result.append({**namespace, "tools": members.setdefault(namespace["name"], [])})
            members[namespace["name"]].append({**without(entry, MEMBER_OF), "name": name})
        elif entry["type"] == SEARCH and entry.get("name", SEARCH) != SEARCH:
            result.append({**without(entry, "execution"), "type": "function", "strict": False})
        else:
            result.append(omitting(entry, "name" if entry["type"] == SEARCH else MEMBER_OF))
    return result


def own_items(items: list[Json], forms: Mapping[str, Json], stored: list[Json]) -> list[Json]:
    """The history, with each call in the form in which its tool was declared, and each result in its call's form.

    `forms` has the flat entries by their names on the wire. `stored` is the turn before `items`, if only the provider
    holds that.
    """
    result_types = {call.get("call_id"): _RESULT_TYPES.get(call.get("type", "")) for call in _own_calls(stored, forms)}
    history: list[Json] = []
    after_results: list[Json] = []
    for item in _own_calls(items, forms):
        kind = item.get("type", "")
        if kind not in _RESULT_TYPES.values():
            history += after_results
            after_results = []
        if kind == "additional_tools":
            item = {**item, "tools": own_entries(item["tools"])}
        elif kind in _RESULT_TYPES:
            result_types[item.get("call_id")] = _RESULT_TYPES[kind]
        elif kind in _RESULT_TYPES.values() and (wanted := result_types.get(item.get("call_id")) or kind) != kind:
            item, *rest = _result_as(item, wanted)
            after_results += rest
        history.append(item)
    return history + after_results


def as_function_output(result: Json) -> Json:
    """The result of a custom tool or a search as that of a function. Of a search it gives only the tools' names."""
    found = [flat["name"] for entry in result.get("tools") or () for flat in flat_entries(entry)]
    output = f"Found: {dumps(found)}" if "tools" in result else result.get("output")
    return {"type": "function_call_output", "call_id": result["call_id"], "output": output}


def _own_calls(items: list[Json], forms: Mapping[str, Json]) -> Iterator[Json]:
    for item in items:
        entry = forms.get(item.get("name", "")) if item.get("type") == "function_call" else None
        yield (
            own_call(item, entry) if entry and flat_name(item.get("namespace"), item["name"]) == item["name"] else item
        )


def _result_as(result: Json, kind: str) -> list[Json]:
    """The result as another type of item, followed by an item for whatever that type cannot hold."""
    if kind == "tool_search_output":
        # Only a function's output can hold the text of a refusal, and the API takes one in answer to a search.
        return [result]
    found = [without(flat, "defer_loading") for entry in result.get("tools") or () for flat in flat_entries(entry)]
    added = [{"type": "additional_tools", "role": "developer", "tools": own_entries(found)}] if found else []
    return [{**as_function_output(result), "type": kind}, *added]


def _member(entry: Json) -> tuple[Json, str] | None:
    """The tool's namespace and its name there, unless it has none or has been renamed."""
    namespace, name = entry.get(MEMBER_OF) or (None, "")
    return (namespace, name) if namespace and flat_name(namespace["name"], name) == entry["name"] else None


def _retyped(call: Json, kind: str) -> Json:
    """The call as another type of item. The API checks that an item's id has the prefix of its type."""
    prefix, _, rest = str(call.get("id")).partition("_")
    is_typed = prefix == _ID_PREFIXES[call["type"]]
    return {**call, "type": kind, **({"id": f"{_ID_PREFIXES[kind]}_{rest}"} if is_typed else {})}
