"""What one route (wire API + host + model) can do."""

from dataclasses import dataclass
from typing import Literal

Api = str
"""The name of a wire API: a built-in one such as "messages", or one that an installed package adds."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """Capability facts. The defaults are plain function calling, which is all that an unknown route gets.

    Saved conversations hold these fields by name, so a field may be added but never renamed.
    """

    # Changing tools
    inline_tools: bool = False
    """A definition can be added in the history: `tool_definition`, `additional_tools`, `system_input`."""
    tool_references: bool = False
    """A deferred declaration can be switched on by name in the history."""
    native_removal: bool = False
    """A tool can be withdrawn in the history."""
    repeats_definition: Literal["never", "restore", "removal"] = "never"
    """From which native change a definition is billed again. If from any, a large removal goes as a notice."""
    redefine: Literal["no", "inline", "any"] = "no"
    """Which tools a same-name inline definition replaces: none, those that were themselves inline, or any."""
    changes_in_loop: bool = True
    """Native changes and system messages may follow tool results, and need no user message after them."""
    search_results: bool = False
    """A tool-search exchange that we write into the history loads a tool."""
    template_tools: bool = False
    """The chat template prints `chat_template_kwargs.tools`, while the request's own list says what can be called."""
    render_path: Literal["no", "/apply-template", "/tokenize"] = "no"
    """Where the server renders a prompt without running the model. It is asked once, to confirm `template_tools`."""
    mask: Literal["no", "declared", "any"] = "no"
    """Which tools an allow-list can name: none, those in the top-level array, or inline ones too."""
    system_messages: bool = False
    """System text in the middle of the history is obeyed, and stays where it stands."""
    text_before_system: bool = False
    """The model takes system text right after a tool result for the tool's output, so user text is put between them."""
    alternating_roles: bool = False
    """A user message cannot follow a tool result or another user message, as in many chat templates."""
    user_after_result: Literal["yes", "no", "unknown"] = "unknown"
    """Whether the host takes a user's message straight after a tool's result, with no model turn between them."""
    hosted_search: bool = False
    hosted_mcp: bool = False
    provider_tools: tuple[str, ...] = ()
    """The tools that the provider defines here, each by its type without the version."""
    one_search_fee: bool = False
    """A request has one fee for web search, however many queries it made."""
    takes_container: bool = True
    """Claude's code container can be named in a later request."""
    circulates_server_calls: bool = False
    """generateContent takes `includeServerSideToolInvocations`, which is needed to mix its own tools with functions."""

    # Tools
    tools: Literal["yes", "without_reasoning", "no"] = "yes"
    reasons_by_default: bool = False
    max_tools: int | None = None
    max_name_length: int = 64
    max_call_id_length: int = 40
    call_id_length: int | None = None
    """On Chat, a call's id must be exactly this many letters or digits."""
    named_call_ids: bool = False
    """On Chat, a call's id must be `functions.NAME:N`, since the model's template has the tool's name only there."""
    forced_choice: bool = True
    refused_choice: Literal["no", "required", "named"] = "no"
    """The one way of forcing a call that it does not take, if it takes only the other."""
    dispatch: bool = True
    """Where nothing keeps a late tool's real schema, it goes by `dispatch`. If not, the tool list is sent again.

    The registry turns it off for a model that it knows nothing of. A baseline that was saved without it dispatched.
    """
    dispatch_arguments: Literal["object", "string"] = "object"
    """How `call_tool` carries arguments. Some decoders can write only `{}` for an object with no properties."""
    compiles_schemas: bool = False
    """On Chat, the server makes a grammar of each schema, and fails on one that the grammar cannot hold."""
    call_namespaces: bool = False
    """A replayed call to an inline tool needs a `namespace`."""

    # Thinking and output
    thinking: Literal["no", "adaptive", "manual", "effort", "switch"] = "effort"
    """How reasoning is asked for: not at all, by Claude's adaptive or budgeted form, or by a named level.

    With "switch" it is a level too, but `thinking.type` turns it off, as a forced call needs.
    """
    efforts: tuple[str, ...] = ()
    """The levels that the model takes, lowest first, with "none" if reasoning can be off. Empty if unknown."""
    effort_in_place: bool = False
    """The effort can be changed in the history, which keeps the cache."""
    default_effort: str | None = None
    """The level of a request that names none. Without it, a change in the history cannot lead back to the default."""
    thinking_off: Literal["disabled", "between_tools"] = "disabled"
    """The `thinking.type` with which Claude answers without thinking first."""
    thinking_text: bool = False
    """The text of the model's thinking is asked for, since it would otherwise be left out."""
    bound_thinking: bool = False
    """Thinking is valid only under the prefix that produced it."""
    required_reasoning: Literal["no", "key", "text"] = "no"
    """On Chat, every model turn needs the key `reasoning_content`, or every turn with calls needs some text in it."""
    clears_thinking: bool = False
    """On Chat, the host strips earlier turns' reasoning unless it is sent `thinking.clear_thinking = false`."""
    drops_old_thinking: bool = False
    """A new user turn strips earlier reasoning from the prompt, and the cache from there."""
    sampling: Literal["yes", "without_reasoning", "ignored", "no"] = "yes"
    """Whether it takes `temperature`, `top_p` and `top_k`. With "ignored", the shim leaves them out and says so."""
    structured_output: bool = True
    """It takes a schema for the reply, and `strict` on a tool."""
    schema_with_tools: Literal["yes", "no_calls", "refused"] = "yes"
    """Whether a reply's schema can go beside tools. With "no_calls" it is a grammar that leaves no room for a call."""
    max_tokens_field: str = "max_tokens"
    """The Chat field that limits output."""
    refused_fields: tuple[str, ...] = ()
    """Chat fields that the host answers with an error. They are left out of what a gateway client wrote."""
    extra_fields: tuple[str, ...] | None = None
    """The fields beyond OpenAI's that the host reads, or None if unknown. A gateway client's others are not sent."""
    developer_role: bool = True
    """A Chat message may have the role `developer`. If not, a gateway client's is sent as `system`."""
    api_version: str | None = None
    """The `anthropic_version` that the host wants for this model, where the SDK's own is too new."""
    max_output: int | None = None
    context_window: int | None = None

    # Caching
    cache: Literal["unknown", "markers", "breakpoints", "intervals", "implicit"] = "unknown"
    """Claude's markers, OpenAI's breakpoints or fixed intervals, or Gemini's implicit prefix cache."""
    reports_hits: bool = True
    """Its usage counts cache reads. If not, a count of none says nothing about the cache."""
    cache_ignores: tuple[str, ...] = ()
    """Settings that are in the cache key of the API's maker, and not of this host, such as "parallel_calls"."""
    cache_min: int = 0
    cache_ttls: tuple[str, ...] = ()
    """The lifetimes that can be asked for, the default first."""
    cache_seconds: int | None = None
    """How long an unused entry is known to last by default."""
    cache_retention: str | None = None
    """The `prompt_cache_retention` that has to be sent for an entry to last that long."""
    affinity_header: str | None = None
    affinity_field: str | None = None
    """The header and the field of the body in which a stable key leads requests to the machine with their cache."""
    late_instructions: bool = False
    """On Responses, the `instructions` field stands after the history, and so is never cached."""
    cache_diagnostics: bool = False
    """The provider can say how a prompt differs from that of an earlier response."""
    cache_tail: int = 0
    """Tokens at the end of the previous request that are billed again unless the new one adds as many."""
