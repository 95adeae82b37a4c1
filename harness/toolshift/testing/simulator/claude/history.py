"""What Claude demands of the order and shape of messages."""

import re
from itertools import groupby
from typing import Any, NamedTuple

from ..wire import Json, Rejection, first_repeat, unknown_key, words
from .models import Model
from .settings import BY_REFERENCE, CLEAR_AT, CLOUD_RUN, EFFORT, INLINE

CHANGES = ("tool_addition", "tool_removal")
THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
DIRECTIVE = "; the directive-only form (content: [] with output_config) is accepted at any position"
BLOCK_FIELDS = {
    "text": words("type text cache_control citations"),
    "tool_use": words("type id name input cache_control caller toolset_name"),
    "tool_result": words("type tool_use_id content is_error cache_control status toolset_name"),
    "thinking": words("type thinking signature"),
    "redacted_thinking": words("type data"),
    "tool_addition": words("type tool cache_control"),
    "tool_removal": words("type tool cache_control"),
}
USER_BLOCKS = words("text image document search_result tool_result container_upload")
RESULT_BLOCKS = words("text image document search_result tool_reference browser_state")


class Run(NamedTuple):
    """Consecutive messages of one role, which Claude reads as one. Each block comes with its path."""

    role: str
    start: int
    blocks: list[tuple[str, Json]]

    def of_type(self, *types: str) -> list[Json]:
        return [block for _, block in self.blocks if block["type"] in types]


def blocks_of(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return list(content or [])


def is_server_result(block: Json) -> bool:
    return str(block["type"]).endswith("_tool_result")


def is_directive(message: Json) -> bool:
    return message["role"] == "system" and not message["content"] and "output_config" in message


def check_history(messages: list[Json], model: Model, betas: frozenset[str], platform: str) -> None:
    if not messages:
        raise Rejection("messages: at least one message is required")
    for index, message in enumerate(messages):
        _check_message(message, f"messages.{index}", index == len(messages) - 1)
        if message["role"] == "system":
            _check_system_message(message, f"messages.{index}", model, betas, platform)
    runs = _runs(messages)
    for place, run in enumerate(runs):
        before, after = runs[place - 1] if place else None, runs[place + 1] if place + 1 < len(runs) else None
        if run.role == "system":
            _check_placement(run, before, after)
        elif run.role == "user":
            _check_results(run, before)
        else:
            _check_calls(run, after, model)
    _check_ids(runs)


def _runs(messages: list[Json]) -> list[Run]:
    runs = []
    # A directive may stand anywhere, unless it is beside a system message with content, whose rules it then shares.
    groups = (list(group) for _, group in groupby(enumerate(messages), lambda pair: pair[1]["role"]))
    numbered = [pair for group in groups if not all(is_directive(it) for _, it in group) for pair in group]
    for role, group in groupby(numbered, lambda pair: pair[1]["role"]):
        members = list(group)
        blocks = [
            (f"messages.{index}.content.{place}", block)
            for index, message in members
            for place, block in enumerate(blocks_of(message["content"]))
        ]
        runs.append(Run(role, members[0][0], blocks))
    return runs


def _check_message(message: Json, path: str, is_last: bool) -> None:
    role, blocks = message["role"], blocks_of(message["content"])
    if role not in ("user", "assistant", "system"):
        raise Rejection(f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"')
    if extra := unknown_key(message, ("role", "content", *(("clear_at", "output_config") if role == "system" else ()))):
        raise Rejection(f"{path}.{extra}: Extra inputs are not permitted")
    if not blocks and role == "user":
        raise Rejection(f"{path}: user messages must have non-empty content")
    if not blocks and role == "assistant" and not is_last:
        raise Rejection(
            f"{path}: all messages must have non-empty content except for the optional final assistant message"
        )
    for place, block in enumerate(blocks):
        kind = block["type"]
        misplaced = (
            kind not in USER_BLOCKS
            if role == "user"
            else role == "assistant" and kind in ("tool_result", "image", *CHANGES)
        )
        if misplaced:
            raise Rejection(f"{path}.content.{place}: `{kind}` blocks are not permitted in a message of role '{role}'")
        check_block(block, f"{path}.content.{place}")


def check_block(block: Json, path: str) -> None:
    kind = block["type"]
    if kind in BLOCK_FIELDS and (extra := unknown_key(block, BLOCK_FIELDS[kind])):
        raise Rejection(f"{path}.{kind}.{extra}: Extra inputs are not permitted")
    if kind == "text" and not block["text"].strip():
        problem = "contain non-whitespace text" if block["text"] else "be non-empty"
        raise Rejection(f"messages: text content blocks must {problem}")
    if kind == "tool_use":
        if not CALL_ID.fullmatch(block["id"]):
            raise Rejection(f"{path}.tool_use.id: String should match pattern '^{CALL_ID.pattern}$'")
        if not isinstance(block["input"], dict):
            raise Rejection(f"{path}.tool_use.input: Input should be a valid dictionary")
    if kind == "tool_result":
        _check_result_content(block, f"{path}.tool_result")


def _check_result_content(result: Json, path: str) -> None:
    parts = blocks_of(result.get("content"))
    kinds = {part["type"] for part in parts}
    if odd := sorted(kinds - RESULT_BLOCKS):
        raise Rejection(
            f"{path}.content: Input tag '{odd[0]}' found using 'type' does not match any of the expected tags"
        )
    if result.get("is_error") and not parts:
        raise Rejection(f"{path}: content cannot be empty if `is_error` is true")
    if result.get("is_error") and kinds != {"text"}:
        raise Rejection(f"{path}: all content must be type `text` if `is_error` is true")
    if "tool_reference" in kinds and len(kinds) > 1:
        raise Rejection("Tool definitions/code execution functions cannot be mixed with other content")
    if any(part.get("cache_control") for part in parts):
        raise Rejection(
            f"{path}: cache_control may not be specified within `tool_result.content`. "
            "Instead, place it directly on `tool_result`"
        )
    if any(part["type"] == "text" and not part["text"] for part in parts):
        raise Rejection("messages: text content blocks must be non-empty")


def _check_system_message(message: Json, path: str, model: Model, betas: frozenset[str], platform: str) -> None:
    blocks = blocks_of(message["content"])
    changes = [(place, block) for place, block in enumerate(blocks) if block["type"] in CHANGES]
    if changes and not betas & {INLINE, BY_REFERENCE}:
        raise missing_beta(f"{path}.content.{changes[0][0]}", changes[0][1]["type"], platform)
    if changes and model.system_messages == "ignored":
        raise Rejection("tool_addition/tool_removal is not supported on this model")
    if model.system_messages == "no":
        raise Rejection(
            "tool_addition/tool_removal requires a model that supports mid-conversation system content; this "
            "model does not"
            if changes
            else "role 'system' is not supported on this model"
        )
    if "output_config" in message:
        _check_directive(message["output_config"], f"{path}.output_config", model, betas)
    if not blocks and not is_directive(message):
        raise Rejection(f"{path}: system content must contain at least one block")
    if any(block["type"] not in ("text", *CHANGES) for block in blocks):
        raise Rejection(f"{path}: role 'system' supports text, tool_addition, and tool_removal blocks only")
    if message.get("clear_at") and CLEAR_AT not in betas:
        raise Rejection(f"{path}.clear_at: Extra inputs are not permitted")
    if message.get("clear_at") == "next_user_message" and (changes or any("cache_control" in b for b in blocks)):
        raise Rejection(f"{path}: a message with clear_at may hold only text, without cache_control")


def _check_directive(config: Json, path: str, model: Model, betas: frozenset[str]) -> None:
    if EFFORT not in betas:
        raise Rejection(f"{path}: Extra inputs are not permitted")
    if not model.takes_effort_directives:
        raise Rejection("output_config.effort requires a model that supports per-turn effort; this model does not")
    if config.get("effort", "low") not in ("low", "medium", "high", "xhigh", "max"):
        raise Rejection(f"{path}.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'")


def missing_beta(path: str, kind: str, platform: str) -> Rejection:
    if platform in CLOUD_RUN:
        return Rejection(f"{path}: Input tag '{kind}' found using 'type' does not match any of the expected tags")
    return Rejection(f"{path}: `{kind}` blocks require anthropic-beta: {INLINE}")


def _check_placement(run: Run, before: Run | None, after: Run | None) -> None:
    path = f"messages.{run.start}"
    if before is None:
        raise Rejection(f"{path}: use the top-level 'system' parameter for the initial system prompt{DIRECTIVE}")
    if before.role == "assistant":
        if not before.blocks or not is_server_result(before.blocks[-1][1]):
            raise Rejection(
                f"{path}: role 'system' must follow a 'user' message or an 'assistant' message ending in a server "
                f"tool result{DIRECTIVE}"
            )
        if run.of_type(*CHANGES):
            raise Rejection(
                f"{path}: tool_addition/tool_removal cannot follow a paused 'assistant' turn; resume it first"
            )
    if after and after.role != "assistant":
        raise Rejection(f"{path}: role 'system' must precede an 'assistant' message or end the array{DIRECTIVE}")


def _check_results(run: Run, before: Run | None) -> None:
    called = {block["id"] for block in before.of_type("tool_use")} if before else set()
    for path, block in run.blocks:
        if block["type"] == "tool_result" and block["tool_use_id"] not in called:
            raise Rejection(
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {block['tool_use_id']}. "
                "Each `tool_result` block must have a corresponding `tool_use` block in the previous message."
            )
    if repeated := first_repeat([block["tool_use_id"] for block in run.of_type("tool_result")]):
        raise Rejection(
            f"messages.{run.start}: each tool_use must have a single result. "
            f"Found multiple `tool_result` blocks with id: {repeated}"
        )


def _check_calls(run: Run, after: Run | None, model: Model) -> None:
    following = [block for _, block in after.blocks] if after and after.role == "user" else []
    leading = next((place for place, block in enumerate(following) if block["type"] != "tool_result"), len(following))
    answered = {block["tool_use_id"] for block in following[:leading]}
    if missing := [block["id"] for block in run.of_type("tool_use") if block["id"] not in answered]:
        raise Rejection(
            f"messages.{run.start}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{', '.join(missing)}. Each `tool_use` block must have a corresponding `tool_result` block in "
            "the next message."
        )
    finished = {block["tool_use_id"] for _, block in run.blocks if is_server_result(block)}
    waiting = [block for block in run.of_type(*SERVER_CALLS) if block["id"] not in finished]
    if waiting and leading < len(following):
        name = waiting[0]["name"]
        raise Rejection(
            f"messages.{run.start}: `{name}` tool use with id `{waiting[0]['id']}` was found without a corresponding "
            f"`{name}_tool_result` block"
        )
    if run.blocks and run.blocks[-1][1]["type"] == "thinking":
        raise Rejection(f"messages.{run.start}: The final block in an assistant message cannot be `thinking`.")
    resumes = run.of_type(*SERVER_CALLS, "compaction") or finished
    if after is None and model.generation >= 4.6 and not resumes:
        raise Rejection(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )


def _check_ids(runs: list[Run]) -> None:
    seen: set[str] = set()
    for path, block in (pair for run in runs for pair in run.blocks):
        if block["type"] in ("tool_use", *SERVER_CALLS):
            if block["id"] in seen:
                raise Rejection(f"{path}: `tool_use` ids must be unique")
            seen.add(block["id"])
        elif is_server_result(block) and block["tool_use_id"] not in seen:
            raise Rejection(
                f"{path}: unexpected `tool_use_id` found in `{block['type']}` blocks: {block['tool_use_id']}."
            )
