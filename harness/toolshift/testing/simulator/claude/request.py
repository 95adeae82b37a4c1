"""Reads a Messages request in Claude's order: tools, system, messages."""

import base64
import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace

from ..answer import Answer, Call
from ..hosts import HOSTS
from ..prompt import Usage, compact_sorted, digest, fields
from ..signatures import sign
from ..view import VisibleTool
from ..wire import Account, Json, ParsedRequest, Rejection, Request
from .containers import check_container
from .definitions import check_strict_schema, check_structured_output, type_of
from .history import CHANGES, SERVER_CALLS, THINKING, blocks_of, check_block, check_history, is_server_result
from .images import check_images
from .markers import Markers
from .models import find_model
from .settings import INLINE, MCP_WITHOUT_TOOLSETS, betas_of, check_settings, is_forced
from .tools import RequestTools

FORCED_CHOICE_TOKENS = 120
# Claude Code opens its system prompt with a block that starts so. The Claude API drops it.
ATTRIBUTION = "x-anthropic-billing-header:"
LATER = "after a server tool"
WEB_TOOLS = ("web_search_", "web_fetch_")


class ClaudeRequest(ParsedRequest):
    def __init__(self, request: Request, account: Account) -> None:
        super().__init__(_unwrapped(request), account)
        self.model = find_model(request, account)
        self.model_id = self.model.id
        self.betas = betas_of(self.request)
        self.messages: list[Json] = self.body["messages"]
        if not account.lax:
            if not request.key:
                raise Rejection("x-api-key header is required", 403 if request.platform == "bedrock" else 401)
            check_settings(self.request, self.model, self.betas)
            check_history(self.messages, self.model, self.betas, request.platform)
            check_images(self.messages)
        self.thinking: Json = self.body.get("thinking") or {}
        default = "disabled" if self.model.thinking_off == "default" else "adaptive"
        self.thinks = self.thinking.get("type", default) in ("enabled", "adaptive") and not account.lax
        self.output_limit = self.body.get("max_tokens")
        self.prewarms = self.output_limit == 0
        self.request_tools = RequestTools(self.request, account, self.model, self.betas, self.context)
        self.waiting: dict[str, Json] = {}
        self.transformations: list[Json] = []
        self._markers = Markers(merges_runs=request.platform == "anthropic")
        self._names: dict[str, str] = {}
        self._binding = hashlib.blake2b(digest_size=10)
        self._reply_binding = self._previous_thinking = ""
        self.container: str | None = None
        self.passes: list[Usage] = []
        self._read()

    def signature(self, text: str, after: str | None = None) -> str:
        """Signs new thinking over all that precedes the reply.

        `after` is the signature of the reply's last thinking.
        """
        place = [digest(after), LATER] if after else [self._previous_thinking]
        return sign("claude", self.model.id, digest(text), self._binding.hexdigest(), *place)

    def bill(self, usage: Usage, answer: Answer) -> Usage:
        """Each hosted search and each piece of advice is followed by another pass over the prompt."""
        cached, more = usage.cache_read + usage.cache_write, answer.searches + len(advice_in(answer))
        self.passes = [replace(usage, output=0), *[Usage(usage.input, cached)] * more]
        self.passes[-1] = replace(self.passes[-1], output=usage.output)
        return replace(usage, input=usage.input * (more + 1), cache_read=usage.cache_read + cached * more)

    def _read(self) -> None:
        blocks = list(_all_blocks(self.messages))
        self._read_tools(blocks)
        self.prompt.end_section("tools")
        self._read_system(blocks)
        self.prompt.end_section("system")
        choice = self.body.get("tool_choice") or {"type": "auto"}
        settings = {
            "tool_choice": [choice["type"], choice.get("name"), bool(choice.get("disable_parallel_tool_use"))],
            "images": any(block["type"] == "image" for block in blocks),
        }
        self.prompt.add("message settings", settings, FORCED_CHOICE_TOKENS * is_forced(self.body))
        self.prompt.end_section("message settings")
        self._read_messages()
        self._read_effort()
        self.request_tools.finish()
        self._read_choice(choice)
        if self.account.lax:
            return
        if self.request.action == "create":
            self.container = check_container(self.request, self.account, self.context, list(self.waiting.values()))
        self.cache_rule = self._markers.rule(self.body.get("cache_control"), self.model.cache_minimum)
        if self.request.platform in HOSTS.keys() - {"openrouter"}:
            self.cache_rule = HOSTS[self.request.platform].cache_rule
        if self.prompt.tokens > self.model.window and self.request.action == "create":
            raise Rejection(f"prompt is too long: {self.prompt.tokens} tokens > {self.model.window} maximum")

    def _read_tools(self, blocks: list[Json]) -> None:
        entries: list[Json] = self.body.get("tools") or []
        if MCP_WITHOUT_TOOLSETS in self.betas:
            servers = self.body.get("mcp_servers") or []
            entries = entries + [{"type": "mcp_toolset", "mcp_server_name": server["name"]} for server in servers]
        shown = self.request_tools.declare(entries)
        additions = [block["tool"] for block in blocks if block["type"] == "tool_addition"]
        inline = [tool["definition"] for tool in additions if tool["type"] == "tool_definition"]
        if self.context.deferred and not any(shown) and not (additions and INLINE in self.betas):
            raise Rejection("At least one tool must have defer_loading=false. All tools cannot be deferred.")
        self.prompt.setting("model", self.model.id)
        self.prompt.end_section("model")
        if not self.account.lax:
            effort = (self.body.get("output_config") or {}).get("effort")
            thinking = fields(self.thinking, "block_binding", "display")
            self.prompt.setting("settings", {"betas": sorted(self.betas), "thinking": thinking, "effort": effort})
        self.prompt.end_section("settings")
        if entries or inline:
            deferred = bool(self.context.deferred) or any(tool.get("defer_loading") for tool in inline)
            preamble = {"deferred": deferred, "inline_only": bool(inline) and not any(shown)}
            self.prompt.add("tool preamble", preamble, self.model.tool_prompt)
        # Web tools go last in the prompt, so turning one on keeps the other tools cached and loses what follows.
        for index in sorted(range(len(entries)), key=lambda index: type_of(entries[index]).startswith(WEB_TOOLS)):
            self._show(shown[index])
            if shown[index]:
                self._markers.block(len(self.prompt), "tool", entries[index].get("cache_control"), f"tools.{index}")

    def _read_system(self, blocks: list[Json]) -> None:
        output = (self.body.get("output_config") or {}).get("format") or self.body.get("output_format")
        cited = any(block["type"] == "document" and (block.get("citations") or {}).get("enabled") for block in blocks)
        self.prompt.setting("system settings", {"citations": cited, "speed": self.body.get("speed") or "standard"})
        if output:
            if not self.account.lax:
                check_structured_output("output_config.format", self.model, self.request.platform)
                check_strict_schema(output["schema"], "output_config.format.schema", self.model)
            self.context.output_schema = output["schema"]
            self.prompt.add("output format", output["schema"])
        for index, block in enumerate(blocks_of(self.body.get("system"))):
            check_block(block, f"system.{index}")
            if index == 0 and self.request.platform == "anthropic" and block["text"].startswith(ATTRIBUTION):
                continue
            self._add("system prompt", block["text"])
            self.context.system(block["text"])
            self._markers.block(len(self.prompt), "text", block.get("cache_control"), f"system.{index}")

    def _read_messages(self) -> None:
        roles = [message["role"] for message in self.messages]
        latest_reply = max((index for index, role in enumerate(roles) if role == "assistant"), default=-1)
        turn_start = max((index for index, message in enumerate(self.messages) if _starts_turn(message)), default=0)
        keeps_thinking = self.model.keeps_old_thinking or _asks_to_keep_thinking(self.body)
        before = ""
        for index, message in enumerate(self.messages):
            if message["role"] == "assistant":
                self._reply_binding = self._binding.hexdigest()
            if message.get("output_config"):
                self._add("directive", message["output_config"])
            cleared = message.get("clear_at") == "next_user_message" and "user" in roles[index:]
            doubted = before == "tool_result" and self.model.doubts_system_after_result
            heard = message["role"] != "system" or not (cleared or doubted or self.model.system_messages == "ignored")
            for place, block in enumerate(blocks_of(message["content"])):
                path, kind, marker = f"messages.{index}.content.{place}", block["type"], block.get("cache_control")
                joined, before = before in THINKING, kind
                if message["role"] == "assistant":
                    self.context.model()
                if kind in THINKING:
                    stripped = index < turn_start and not keeps_thinking
                    if not self._read_thinking(block, path, index == latest_reply, stripped, joined):
                        continue
                elif kind in CHANGES:
                    self._read_change(block, path)
                    marker = marker or block["tool"].get("definition", {}).get("cache_control")
                else:
                    self._read_block(block, message["role"], heard)
                self._markers.block(len(self.prompt), kind, marker, path)

    def _read_effort(self) -> None:
        """A directive holds at once after new user input, and otherwise from the next. Tool results are no input."""
        self.context.effort = asked = (self.body.get("output_config") or {}).get("effort")
        after_input = False
        for message in self.messages:
            if message["role"] == "system":
                asked = (message.get("output_config") or {}).get("effort") or asked
            else:
                kinds = {block["type"] for block in blocks_of(message["content"])}
                after_input = message["role"] == "user" and kinds != {"tool_result"}
            if after_input:
                self.context.effort = asked

    def _read_change(self, block: Json, path: str) -> None:
        target = block["tool"]
        # Of the other hosts' models, only this one takes a change, and only an addition by reference.
        is_taken = (self.model.id, block["type"], target["type"]) == (
            "deepseek-flash",
            "tool_addition",
            "tool_reference",
        )
        if self.request.platform in HOSTS and not is_taken:
            raise Rejection(f"{path}: unknown variant `{block['type']}`")
        shown = self.request_tools.change(block, path)
        self._add(block["type"], target["definition"].get("name", "") if "definition" in target else fields(target))
        self._show(shown)

    def _read_block(self, block: Json, role: str, heard: bool) -> None:
        kind = block["type"]
        if kind == "text":
            self._add(role, block["text"])
            if heard:
                {"user": self.context.user, "system": self.context.system}.get(role, self.context.model)(block["text"])
        elif kind == "tool_result":
            self._read_result(block)
        elif kind in ("image", "document"):
            self._read_media(block)
        else:
            self._add(kind, fields(block, "type", "cache_control", "caller"))
        if kind in ("tool_use", *SERVER_CALLS):
            self._names[block["id"]] = block["name"]
        if kind in SERVER_CALLS:
            self.waiting[block["id"]] = block
        elif is_server_result(block):
            self.waiting.pop(block["tool_use_id"], None)
        if kind == "tool_search_tool_result":
            references = block["content"].get("tool_references") or []
            self._show([self.request_tools.load(reference["tool_name"], hosted=True) for reference in references])

    def _read_result(self, result: Json) -> None:
        call_id, is_error = result["tool_use_id"], bool(result.get("is_error"))
        self._add("tool_result", [call_id, is_error])
        parts = blocks_of(result.get("content"))
        for part in parts:
            if part["type"] == "tool_reference":
                self._show([self.request_tools.load(part["tool_name"], hosted=False)])
            elif part["type"] in ("image", "document"):
                self._read_media(part)
            else:
                self._add("result", part["text"] if part["type"] == "text" else fields(part))
        text = "\n".join(part["text"] for part in parts if part["type"] == "text")
        is_compatible = self.account.lax or self.request.platform in HOSTS
        self.context.result(self._names.get(call_id, ""), text, is_error, holds_notices=is_compatible)

    def _read_media(self, block: Json) -> None:
        source = block["source"]
        self.context.media.append(source.get("media_type") or block["type"])
        if source["type"] == "text":
            self._add("document", source["data"])
            self.context.texts.append(source["data"])
        else:
            self.prompt.media(block["type"], fields(block, "cache_control"))
            self._binding.update(self.prompt.segments[-1].text.encode())

    def _read_thinking(self, block: Json, path: str, is_latest: bool, stripped: bool, joined: bool) -> bool:
        """Check a replayed block, and say whether it stays in the prompt. `joined` means that it follows thinking."""
        text, signature = (
            (block["thinking"], block["signature"]) if block["type"] == "thinking" else ("", block["data"])
        )
        invalid = f"{path}: Invalid `signature` in `thinking` block"
        if claims := self.account.verify(signature, "claude", Rejection(invalid)):
            model, signed_text, binding, previous, *later = claims
            if signed_text != digest(text) or (later and joined):
                raise Rejection(
                    f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be "
                    "modified. These blocks must remain as they were in the original response."
                    if is_latest
                    else invalid
                )
            if model != self.model.id:
                return self._drop(path, "model_binding_mismatch")
            if not later:
                self._reply_binding = self._binding.hexdigest()
            intact = binding == self._reply_binding and self._previous_thinking in ("", previous)
            if self.model.binds_thinking and not intact:
                if (self.thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block":
                    return self._drop(path, "prefix_binding_mismatch")
                raise Rejection(
                    f"{invalid}. The block is bound to a different conversation. Remove the block, or set "
                    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
                )
        self._previous_thinking = digest(signature)
        if not stripped:
            self.prompt.thinking(text, signature)
        return not stripped

    def _drop(self, path: str, reason: str) -> bool:
        self.transformations.append({"type": "thinking_dropped", "path": path, "reason": reason})
        return False

    def _read_choice(self, choice: Json) -> None:
        self.context.must_call = is_forced(self.body)
        if choice["type"] == "none":
            self.context.mask = set()
        elif choice["type"] == "tool":
            declared = {tool.get("name") for tool in self.body.get("tools") or []}
            if choice["name"] not in declared or choice["name"] not in self.context.offered:
                raise Rejection(f"Tool '{choice['name']}' not found in provided tools")
            self.context.mask = {choice["name"]}
        elif choice["type"] == "any" and not self.context.offered:
            raise Rejection("tool_choice.any may only be specified while providing tools")

    def _show(self, tools: list[VisibleTool]) -> None:
        for tool in tools:
            self._add(
                f"tool of {tool.group}" if tool.group else "tool",
                fields(tool.definition, "cache_control", "defer_loading"),
            )

    def _add(self, kind: str, content: object) -> None:
        self.prompt.add(kind, content)
        if self.model.binds_thinking:
            text = content if isinstance(content, str) else compact_sorted(content)
            self._binding.update(f"{kind}\0{text}\0".encode(errors="surrogatepass"))


def advice_in(answer: Answer) -> list[Call]:
    return [call for call in answer.calls if call.hosted and call.tool.name == "advisor" and not call.wait]


def _unwrapped(request: Request) -> Request:
    """Bedrock's token count wraps the request in base64."""
    if request.platform == "bedrock" and request.action == "count":
        return replace(request, body=json.loads(base64.b64decode(request.body["input"]["invokeModel"]["body"])))
    return request


def _starts_turn(message: Json) -> bool:
    """Any content of the user's but tool results does, even beside them."""
    return message["role"] == "user" and any(block["type"] != "tool_result" for block in blocks_of(message["content"]))


def _all_blocks(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        for block in blocks_of(message["content"]):
            yield block
            if block["type"] == "tool_result":
                yield from blocks_of(block.get("content"))


def _asks_to_keep_thinking(body: Json) -> bool:
    edits = (body.get("context_management") or {}).get("edits") or ()
    return any(it["type"].startswith("clear_thinking_") and it.get("keep") in ("all", {"type": "all"}) for it in edits)
