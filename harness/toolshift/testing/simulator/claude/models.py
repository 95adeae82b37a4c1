"""Claude models, and how each platform spells them."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from ..hosts import HOSTS
from ..wire import Account, Rejection, Request


@dataclass(frozen=True)
class Model:
    id: str
    generation: float
    cache_minimum: int
    # "ignored" answers 200 to a text-only system message, and does not act on it.
    system_messages: Literal["yes", "ignored", "no"] = "no"
    thinking_off: Literal["default", "disabled", "between_tools", "never"] = "default"
    forced_choice: bool = True
    binds_thinking: bool = False
    keeps_old_thinking: bool = True
    tool_prompt: int = 286
    window: int = 1_000_000
    max_output: int = 128_000
    date: str | None = None
    # Whether the model mistakes system text that directly follows a tool result for part of that result.
    doubts_system_after_result: bool = False

    @property
    def takes_effort_directives(self) -> bool:
        return self.generation > 5 or self.id == "claude-opus-5"


_BOUND = Model("", 5.5, 512, "yes", "never", forced_choice=False, binds_thinking=True)
_DATED = Model("", 4.5, 4096, keeps_old_thinking=False, tool_prompt=496, window=200_000, max_output=64_000)

MODELS = {
    model.id: model
    for model in (
        replace(_BOUND, id="claude-opus-5-6", generation=5.6),
        replace(_BOUND, id="claude-sonnet-5-6", generation=5.6),
        replace(_BOUND, id="claude-opus-5-5"),
        replace(_BOUND, id="claude-sonnet-5-5", thinking_off="between_tools"),
        replace(
            _BOUND, id="claude-haiku-5-5", thinking_off="disabled", forced_choice=True, doubts_system_after_result=True
        ),
        replace(_BOUND, id="claude-fable-5-2", generation=5.2),
        replace(_BOUND, id="claude-mythos-5-2", generation=5.2),
        replace(_BOUND, id="claude-fable-5-1", generation=5.1),
        replace(_BOUND, id="claude-mythos-5-1", generation=5.1),
        Model("claude-fable-5", 5, 512, "yes", "never"),
        Model("claude-mythos-5", 5, 512, "yes", "never"),
        Model("claude-opus-5", 5, 512, "yes", "disabled"),
        Model("claude-sonnet-5", 5, 1024, "ignored", "disabled", tool_prompt=354),
        Model("claude-opus-4-8", 4.8, 1024, "yes", tool_prompt=290),
        Model("claude-opus-4-7", 4.7, 2048, tool_prompt=675),
        Model("claude-opus-4-6", 4.6, 4096, tool_prompt=497),
        Model("claude-sonnet-4-6", 4.6, 1024, tool_prompt=497),
        replace(_DATED, id="claude-haiku-4-5", date="20251001"),
        replace(_DATED, id="claude-opus-4-5", date="20251101", keeps_old_thinking=True),
        replace(_DATED, id="claude-sonnet-4-5", date="20250929", cache_minimum=1024),
        replace(_DATED, id="claude-sonnet-4-0", generation=4, cache_minimum=1024),
    )
}
NOT_ON_MANTLE = ("claude-fable-5-2", "claude-opus-5-6")

_ID = r"(?P<id>claude-[a-z]+-\d(?:-\d)?)"
SPELLINGS = {
    "anthropic": re.compile(rf"{_ID}(?:-(?P<date>\d{{8}}))?"),
    "foundry": re.compile(rf"{_ID}(?:-(?P<date>\d{{8}}))?"),
    "vertex": re.compile(rf"{_ID}(?:@(?P<date>\d{{8}}))?"),
    "bedrock": re.compile(rf"(?:arn:.*/)?(?:[a-z-]+\.)?anthropic\.{_ID}(?:-(?P<date>\d{{8}})-v1:0|-v1)?"),
    "bedrock-mantle": re.compile(rf"anthropic\.{_ID}(?:-(?P<date>\d{{8}}))?"),
}


def find_model(request: Request, account: Account) -> Model:
    name, platform = request.model, request.platform
    if account.lax or platform in HOSTS:
        return Model(name, 0, 0, "yes")
    if platform in ("foundry", "bedrock") and account.deployments.get(name) in MODELS:
        return MODELS[account.deployments[name]]
    match = SPELLINGS[platform].fullmatch(name)
    if match and (model := MODELS.get(match["id"])):
        dates = (model.date,) if platform == "bedrock" else (model.date, None)
        if match["date"] in dates and not (platform == "bedrock-mantle" and model.id in NOT_ON_MANTLE):
            return model
    if platform == "bedrock":
        raise Rejection("The provided model identifier is invalid.")
    raise Rejection(f"model: {name}", 404)
