"""What Interactions and generateContent have in common."""

from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.transcript.values import Stop
from toolshift_adapters.wire import Ask

PLACEHOLDER_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
"""Google's stand-in for the signature of a call that Gemini did not make."""

STOPS: dict[str, Stop] = {
    **dict.fromkeys(("max_tokens", "incomplete", "continuation", "requires_continuation"), "max_tokens"),
    "budget_exceeded": "max_tokens",
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii", "language"), "refusal"),
    **dict.fromkeys(("model_armor", "image_safety", "image_prohibited_content", "content_blocked"), "refusal"),
    **dict.fromkeys(("malformed_function_call", "malformed_tool_call", "malformed_response"), "malformed"),
    "too_many_tool_calls": "malformed",
}


def calling_mode(prompt: Prompt, ask: Ask) -> tuple[str, list[str]]:
    """The function-calling mode, and the names that it is limited to."""
    if isinstance(ask.tool_choice, WireTool):
        return "any", [ask.tool_choice.name]
    mask = prompt.board.mask()
    if ask.tool_choice == "none" or mask == ():
        return "none", []
    names = [tool.name for tool in mask or ()]
    # "auto" takes no list. "validated" does, and still allows a text reply.
    return "any" if ask.tool_choice == "required" else "validated" if names else "auto", names
