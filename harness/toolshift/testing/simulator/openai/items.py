"""What the Responses API demands of the items in `input`."""

import re

from ..prompt import without
from ..wire import Json, Rejection, first_repeat, words
from .definitions import check_known, check_length, check_name, invalid

# The items of a response that reasoned hold this mark and its reasoning's id in their ids, so no state is needed.
REASONED = "5ea50ed0"
TIED_ID = re.compile(rf"[a-z]+_({REASONED}[0-9a-f]{{20}})[0-9a-f]+")
ID_PREFIXES = {
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "reasoning": "rs",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
}
FIELDS = {
    "message": words("type id role content status phase"),
    "function_call": words("type id call_id name arguments namespace status caller async"),
    "function_call_output": words("type id call_id output status caller name namespace"),
    "reasoning": words("type id summary content encrypted_content status"),
    "additional_tools": words("type id role tools"),
    "tool_search_call": words("type id call_id arguments execution status"),
    "image_generation_call": words("type id result status"),
    "tool_search_output": words("type id call_id tools execution status"),
}
OTHER_TYPES = words("""
    apply_patch_call apply_patch_call_output code_interpreter_call compaction compaction_trigger computer_call
    computer_call_output configuration_update custom_tool_call custom_tool_call_output file_search_call
    item_reference local_shell_call local_shell_call_output mcp_approval_request
    mcp_approval_response mcp_call mcp_list_tools shell_call shell_call_output web_search_call
""")
LONGEST_OUTPUT = 10_485_760


def type_of(item: Json) -> str:
    return str(item.get("type") or "message")


def is_output(item: Json) -> bool:
    """Whether the client wrote this item in answer to a call."""
    return type_of(item).endswith("_output") and item.get("execution") != "server"


def is_from_model(item: Json) -> bool:
    kind = type_of(item)
    if kind == "message":
        return bool(item["role"] == "assistant")
    return not is_output(item) and kind not in ("additional_tools", "configuration_update", "mcp_approval_response")


def check_items(items: list[Json], sent_from: int) -> None:
    """`items` starts with any stored history, and the request's own begin at `sent_from`."""
    for index, item in enumerate(items[sent_from:]):
        _check_item(item, f"input[{index}]")
    if repeated := first_repeat([item["id"] for item in items if item.get("id")]):
        raise Rejection(
            f"Duplicate item found with id {repeated}. Remove duplicate items from your input and try again.",
            param="input",
        )
    _check_pairing(items)
    _check_reasoning(items)


def _check_item(item: Json, path: str) -> None:
    kind = type_of(item)
    if kind not in FIELDS and kind not in OTHER_TYPES:
        raise Rejection(f"Invalid value: '{kind}'.", code="invalid_value", param=f"{path}.type")
    # Codex's built-in provider sends this field on any item.
    item = without(item, "internal_chat_message_metadata_passthrough")
    check_known(item, FIELDS.get(kind, item.keys() - {"created_by"}), path)
    if id := item.get("id"):
        check_length(id, 64, f"{path}.id")
        if not id.startswith(prefix := ID_PREFIXES.get(kind, "")):
            raise invalid(f"{path}.id", "invalid_value", f"'{id}'. Expected an ID that begins with '{prefix}'")
    if kind in ("function_call", "function_call_output"):
        check_length(item["call_id"], 64, f"{path}.call_id")
    if kind == "function_call":
        check_name(item["name"], f"{path}.name", 128)
        if not isinstance(item["arguments"], str):
            raise Rejection(f"Invalid type for '{path}.arguments': expected a string.", code="invalid_type")
    if kind == "function_call_output" and isinstance(item["output"], str) and item["output"]:
        check_length(item["output"], LONGEST_OUTPUT, f"{path}.output")
    if kind == "reasoning" and item.get("summary") is None:
        raise Rejection(f"Missing required parameter: '{path}.summary'.", code="missing_required_parameter")
    roles = {"message": ("user", "assistant", "system", "developer"), "additional_tools": ("developer",)}.get(kind)
    if roles and item["role"] not in roles:
        raise Rejection(f"Invalid value: '{item['role']}'.", code="invalid_value", param=f"{path}.role")


def _check_pairing(items: list[Json]) -> None:
    waiting: list[str] = []
    for item in [*items, {"type": "end"}]:
        kind, call_id = type_of(item), item.get("execution") != "server" and item.get("call_id")
        if call_id and kind.endswith("_output"):
            if call_id not in waiting:
                raise Rejection(f"No tool call found for function call output with call_id {call_id}.", param="input")
            waiting.remove(call_id)
        elif call_id:
            waiting.append(call_id)
        elif waiting and kind in ("end", "additional_tools"):
            raise Rejection(f"No tool output found for function call {waiting[0]}.", param="input")


def _can_follow_reasoning(item: Json | None) -> bool:
    """A call may have lost its id, but a message may not."""
    return item is not None and is_from_model(item) and (type_of(item) != "message" or bool(item.get("id")))


def _check_reasoning(items: list[Json]) -> None:
    seen = set()
    for item, following in zip(items, [*items[1:], None], strict=False):
        kind, id = type_of(item), item.get("id") or ""
        if kind == "reasoning":
            seen.add(id)
            if id and not _can_follow_reasoning(following):
                raise Rejection(
                    f"Item '{id}' of type 'reasoning' was provided without its required following item.", param="input"
                )
        elif (tie := TIED_ID.fullmatch(id)) and f"rs_{tie[1]}" not in seen:
            raise Rejection(
                f"Item '{id}' of type '{kind}' was provided without its required 'reasoning' item: 'rs_{tie[1]}'.",
                param="input",
            )
