"""OpenAI models."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from ..hosts import HOSTS
from ..wire import Account, Rejection, Request

LOW_TO_HIGH = ("low", "medium", "high")


@dataclass(frozen=True)
class Model:
    id: str
    generation: float
    max_input: int
    efforts: tuple[str, ...] = ()
    default_effort: str = "none"
    # When Chat Completions takes function tools. "no_chat" models are on Responses only.
    chat_tools: Literal["yes", "effort_none", "effort_unset", "no_chat"] = "yes"
    tool_search: bool = False
    late_instructions: bool = False
    cache_interval: int = 128

    @property
    def has_breakpoints(self) -> bool:
        return self.generation >= 5.6


_NEW = Model("", 5.6, 922_000, ("none", *LOW_TO_HIGH, "xhigh", "max"), "medium", "effort_none", tool_search=True)
_ALWAYS_REASONS = replace(_NEW, efforts=_NEW.efforts[1:])
_5_4 = Model("", 5.4, 272_000, ("none", *LOW_TO_HIGH, "xhigh"), "none", "effort_unset", tool_search=True)
_5 = Model("", 5, 272_000, ("minimal", *LOW_TO_HIGH), "medium")
_PRO = replace(
    _5_4, max_input=1_050_000, efforts=("medium", "high", "xhigh"), default_effort="medium", chat_tools="no_chat"
)
_O = Model("", 4.5, 200_000, LOW_TO_HIGH, "medium")

MODELS = {
    model.id: model
    for model in (
        replace(_ALWAYS_REASONS, id="gpt-6.3-astra", generation=6.3, late_instructions=True),
        replace(_ALWAYS_REASONS, id="gpt-6.2-astra", generation=6.2, late_instructions=True),
        replace(_ALWAYS_REASONS, id="gpt-6.2-sol", generation=6.2, late_instructions=True),
        replace(_ALWAYS_REASONS, id="gpt-6.1-sol", generation=6.1),
        replace(_ALWAYS_REASONS, id="gpt-6-astra", generation=6),
        replace(_NEW, id="gpt-6.1-terra", generation=6.1),
        *(replace(_NEW, id=id, generation=6) for id in ("gpt-6-sol", "gpt-6-luna")),
        *(replace(_NEW, id=id) for id in ("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna")),
        replace(_5_4, id="gpt-5.5", generation=5.5, max_input=1_050_000, default_effort="medium", cache_interval=2048),
        replace(_PRO, id="gpt-5.5-pro", generation=5.5),
        replace(_PRO, id="gpt-5.4-pro"),
        replace(_PRO, id="gpt-5.2-pro", generation=5.2, max_input=272_000, tool_search=False),
        replace(_5_4, id="gpt-5.4", max_input=1_050_000),
        replace(_5_4, id="gpt-5.4-mini"),
        replace(_5_4, id="gpt-5.4-nano", tool_search=False),
        Model("gpt-5.3-codex", 5.3, 272_000, _5_4.efforts, "medium", "no_chat"),
        Model("gpt-5.2", 5.2, 272_000, _5_4.efforts),
        Model("gpt-5.1", 5.1, 272_000, ("none", *LOW_TO_HIGH)),
        *(replace(_5, id=id) for id in ("gpt-5", "gpt-5-mini", "gpt-5-nano")),
        replace(_5, id="gpt-5-codex", efforts=LOW_TO_HIGH, chat_tools="no_chat"),
        *(replace(_O, id=id) for id in ("o1", "o3", "o3-mini", "o4-mini")),
        replace(_O, id="o3-deep-research", efforts=("medium",), chat_tools="no_chat"),
        *(Model(id, 4.1, 1_047_576) for id in ("gpt-4.1", "gpt-4.1-mini", "gpt-4.1-nano")),
        *(Model(id, 4, 128_000) for id in ("gpt-4o", "gpt-4o-mini")),
    )
}
MODELS["gpt-5.6"] = MODELS["gpt-5.6-sol"]

# Models for one field of work. Little is published about them, so each follows the general model nearest to it.
_HEALTHCARE = "gpt-6-astra gpt-6.1-sol gpt-6.2-astra gpt-6.2-sol gpt-6.3-astra gpt-6.1-terra gpt-6-luna"
_SPECIALISED = {
    **{f"{id}-healthcare": id for id in _HEALTHCARE.split()},
    **{f"{id}-law": id for id in ("gpt-6.2-astra", "gpt-6.3-astra")},
    **dict.fromkeys(("gpt-5.6-cyber", "gpt-daybreak-blue-latest", "gpt-daybreak-red-latest"), "gpt-5.6-sol"),
    "gpt-6-cyber": "gpt-6-sol",
    "gpt-6.2-cyber": "gpt-6.2-sol",
    "gpt-6-rosalind": "gpt-6-astra",
}
MODELS |= {id: replace(MODELS[like], id=id) for id, like in _SPECIALISED.items()}


def find_model(request: Request, account: Account) -> Model:
    name = request.model
    if account.lax or request.platform in HOSTS:
        return Model(name, 0, 0)
    if request.platform == "azure":
        name = account.deployments.get(name, name)
    if model := MODELS.get(re.sub(r"-20\d\d-\d\d-\d\d$", "", name)):
        return model
    if request.platform == "azure":
        raise Rejection("The API deployment for this resource does not exist.", 404, code="DeploymentNotFound")
    if request.api == "chat":
        raise Rejection(
            f"The model `{name}` does not exist or you do not have access to it.", 404, code="model_not_found"
        )
    raise Rejection(f"The requested model '{name}' does not exist.", code="model_not_found", param="model")
