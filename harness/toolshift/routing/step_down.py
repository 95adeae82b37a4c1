"""Step-downs: when a provider rejects a mechanism, the request is sent again without it.

The process remembers each step-down that worked, so that later conversations on the route skip the rejection.
"""

import re
import time
from dataclasses import dataclass, field, replace
from typing import Literal
from weakref import WeakKeyDictionary

from toolshift.routing.route import Route
from toolshift_adapters.errors import ContextOverflow, ProviderError, RequestRejected
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.transcript.events import ModelTurn
from toolshift_adapters.wire import EFFORTS
from toolshift_capabilities import Profile

_INLINE = {"inline_tools": False, "redefine": "no"}
_NATIVE = {**_INLINE, "tool_references": False, "native_removal": False}

# For each mechanism that a history can hold, the capability facts that turn it off.
_WITHOUT: dict[str, Json] = {
    "inline_tools": _NATIVE,
    "tool_references": _NATIVE,
    "native_removal": _NATIVE,
    "system_messages": {"system_messages": False},
    "search_results": {"search_results": False},
    "mask": {"mask": "no"},
    "effort_in_place": {"effort_in_place": False},
}

# How providers say that a mechanism is not supported. The first match that would change anything counts.
_ERROR_PATTERNS: list[tuple[str, Json]] = [
    # These five are rules of named hosts, which a proxy hides, and which an older baseline may lack.
    (
        r"role '(user|system)' after role 'tool'|roles must alternate",
        {"alternating_roles": True, "user_after_result": "no"},
    ),
    (r"JSON schema conversion failed", {"compiles_schemas": True}),
    (r"call id .* length of 9", {"call_id_length": 9}),
    (r"reasoning_content.* must be passed back", {"required_reasoning": "key"}),
    (r"reasoning_content is missing", {"required_reasoning": "text"}),
    (
        r"json mode cannot be combined with tool|response format and function call at the same time"
        r"|tools\W+is incompatible with\W+response_format|function calling.* with a response mime type",
        {"schema_with_tools": "refused"},
    ),
    (
        r"(\.strict|output_config\.format): Extra inputs|not support (structured output|json_schema|response_format)"
        r"|(structured outputs?|json_schema|response_format( type)?)\W+(is|are) (not supported|unavailable)",
        {"structured_output": False},
    ),
    (r"chat_template", {"template_tools": False}),
    (
        r"conversation-output-config|messages\.\d+\.output_config|per-(turn|message) effort|configuration_update",
        {"effort_in_place": False},
    ),
    (r"\bdiagnostics\b|comparison_response_id", {"cache_diagnostics": False}),
    (r"prompt_cache_retention", {"cache_retention": None}),
    (r"clear_thinking", {"clears_thinking": False}),
    (r"prompt_cache_key", {"affinity_field": None}),
    (r"Unexpected value.*inline-tools|tool_definition", _INLINE),
    (r"anthropic.beta|beta flag", {**_NATIVE, "effort_in_place": False}),
    (r"tool_(addition|removal)(?!.*unknown tool)|additional_tools", _NATIVE),
    (r"role .?(system|developer)|system.(message|role|input)|Unexpected role", {**_NATIVE, "system_messages": False}),
    (r"tool_search|deferred loading", {"hosted_search": False}),
    (r"defer_loading|tool_reference|tool_search", {"search_results": False, "tool_references": False}),
    (r"allowed_(tools|function_names)|tool_choice", {"mask": "no"}),
    (r"thinking.*\bdisplay|include_?thoughts|thinking_summaries|reasoning.summar", {"thinking_text": False}),
    (r"cache_control|prompt_cache_(breakpoint|options)", {"cache": "unknown"}),
    (r"not support tools|tools? (is|are) not supported|enable-auto-tool-choice|tools param requires", {"tools": "no"}),
]
_STALE_STATE = re.compile(
    r"bound to a different conversation|Invalid `signature`|encrypted content|(Invalid|Corrupted) thought signature"
    r"|thinking` blocks .* cannot be modified",
    re.IGNORECASE,
)
_ATTACHMENT = re.compile(r"image|\bpdf|document\b|media.?type|mime.?type|base64|download|\bfile", re.IGNORECASE)
_LISTED_EFFORTS = re.compile(
    r"(?:effort|thinking|unsupported value).*?(?:please use|one of|supported (?:values|levels))"
    r"(.*?)(?:\bnot\b|\bgot\b|$)",
    re.IGNORECASE,
)
# A step-down turns these on, and all other facts off.
_RULES = (
    "alternating_roles",
    "user_after_result",
    "call_id_length",
    "compiles_schemas",
    "required_reasoning",
    "schema_with_tools",
    "efforts",
    "thinking",
)
_STRIPPED_HEADER = re.compile(r"require anthropic-beta")


@dataclass(slots=True)
class RouteMemory:
    without: Json = field(default_factory=dict)
    worked: set[str] = field(default_factory=set)
    template_check: Literal["due", "unanswered", "done"] = "due"


_memories: dict[tuple[str, str | None], RouteMemory] = {}
# What is learnt through a caller's own client or transport is kept apart, because that may lead anywhere.
_memories_by_client: WeakKeyDictionary[object, dict[tuple[str, str | None], RouteMemory]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class StepDown:
    """Why a request is tried again under a new baseline."""

    error: ProviderError
    facts: Json = field(default_factory=dict)
    forget: bool = False
    """Whether earlier turns are rebuilt from their text and calls, without the provider's own content."""
    guessed: bool = False

    @property
    def what(self) -> str:
        said = f"{self.error.route} said: {self.error.detail[:200].rstrip('.')}"
        if self.forget:
            return f"Earlier thinking or other provider content was refused, and is left out ({said})"
        hint = ". A proxy has probably stripped the beta header" if _STRIPPED_HEADER.search(self.error.detail) else ""
        return f"Going on {' and '.join(_in_words(self.facts))} ({said}){hint}"


def step_down(
    route: Route, error: ProviderError, prompt: Prompt, earlier: StepDown | None, last_turn: ModelTurn | None = None
) -> StepDown | None:
    """The step-down to try after `error`, or None if none could help.

    `earlier` is the step-down that this request already had. `last_turn` is a model turn that is being sent back for
    the first time.
    """
    if earlier and earlier.guessed:
        return None
    so_far = earlier or StepDown(error)
    if not so_far.forget and _has_lost_container(route, error, prompt):
        return replace(so_far, error=error, forget=True)
    if not isinstance(error, RequestRejected) or isinstance(error, ContextOverflow) or error.status not in (400, 422):
        return None
    if _STALE_STATE.search(error.detail):
        return None if so_far.forget else replace(so_far, error=error, forget=True)
    table = prompt.table
    # Turning off a fact that this request does not use cannot help. `tools` goes only if the caller offers none.
    unused = {"tools": bool(table.rows), "mask": table.mask() is None, "hosted_search": not table.search}
    unused["template_tools"] = not table.uses_template
    idle = {fact for fact, is_unused in unused.items() if is_unused}
    if facts := _changing(table.profile, _effort_facts(error.detail, table.profile)):
        return replace(so_far, error=error, facts=so_far.facts | facts)
    for pattern, off in _ERROR_PATTERNS:
        in_use = not idle & off.keys()
        if in_use and re.search(pattern, error.detail, re.IGNORECASE) and (facts := _changing(table.profile, off)):
            return replace(so_far, error=error, facts=so_far.facts | facts)
    if blames_attachment(error):
        return None
    if last_turn and not so_far.forget and _names_a_block(error.detail, last_turn):
        return replace(so_far, error=error, forget=True, guessed=True)
    first_uses = prompt.features - prompt.proven - memory_of(route).worked
    untried = {name: value for used in first_uses for name, value in _WITHOUT.get(used, {}).items()}
    facts = _changing(table.profile, dict(sorted(untried.items())))
    return replace(so_far, error=error, facts=so_far.facts | facts, guessed=True) if facts else None


def _effort_facts(detail: str, profile: Profile) -> Json:
    """A model that refuses an effort often lists those that it takes."""
    listed = _LISTED_EFFORTS.search(detail)
    words = re.findall(r"\w+", listed[1]) if listed else []
    efforts = tuple(effort for effort in EFFORTS if effort in words)
    if len(efforts) < 2:
        return {}
    always_thinks = profile.thinking == "switch" and "none" not in efforts
    return {"efforts": efforts, "thinking": "effort"} if always_thinks else {"efforts": efforts}


def _in_words(facts: Json) -> list[str]:
    rules = [name for name in facts if name in _RULES]
    named = {"without": [name for name in facts if name not in rules], "with": rules}
    return [f"{word} {', '.join(names)}" for word, names in named.items() if names]


def blames_attachment(error: ProviderError) -> bool:
    return isinstance(error, RequestRejected) and _ATTACHMENT.search(error.detail) is not None


def remember(route: Route, prompt: Prompt, stepped_down: StepDown | None) -> None:
    """Call this when a request has been answered. It records the mechanisms that worked, and any step-down."""
    memory = memory_of(route)
    memory.worked |= prompt.features
    memory.without |= stepped_down.facts if stepped_down else {}


def learnt(route: Route) -> Json:
    """The capability facts that earlier step-downs have turned off for this route."""
    return memory_of(route).without


def memory_of(route: Route) -> RouteMemory:
    through = route.client if route.client is not None else route.transport
    memories = _memories if through is None else _memories_by_client.setdefault(through, {})
    return memories.setdefault((route.key, route.base_url), RouteMemory())


def _has_lost_container(route: Route, error: ProviderError, prompt: Prompt) -> bool:
    """Claude answers an expired container with 404 or 500. Only the expiry date tells such a 500 from an outage."""
    was_sent = bool(route.wire.with_state({}, prompt))
    if error.status == 500:
        return was_sent and prompt.state.get("expires", 0) < time.time()
    return (was_sent or prompt.resumes) and error.status in (400, 404) and "container" in error.detail.lower()


def _names_a_block(detail: str, turn: ModelTurn) -> bool:
    """Whether the error names a block or field of the turn. A provider may reject what it wrote itself."""
    quoted = {word.rpartition(".")[2] for word in re.findall(r"""['"`]([\w.\[\]]+)['"`]""", detail)}
    return any(quoted & {str(block.get("type")), *block} for block in turn.raw)


def _changing(profile: Profile, facts: Json) -> Json:
    return {name: value for name, value in facts.items() if getattr(profile, name) != value}
