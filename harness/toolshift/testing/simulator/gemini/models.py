"""Gemini models."""

from dataclasses import dataclass, replace

from ..wire import Account, Rejection, Request

LOW_TO_HIGH = ("low", "medium", "high")


@dataclass(frozen=True)
class Model:
    id: str
    generation: float
    thinking_levels: tuple[str, ...] = ("minimal", *LOW_TO_HIGH)
    system_input: bool = False
    tool_search: bool = False
    cache_minimum: int = 4096


_CHANGES = Model("", 4, (*LOW_TO_HIGH, "xhigh"), system_input=True, tool_search=True)

MODELS = {
    model.id: model
    for model in (
        replace(_CHANGES, id="gemini-helium", thinking_levels=("minimal", *_CHANGES.thinking_levels)),
        replace(_CHANGES, id="gemini-4-hydrogen"),
        replace(_CHANGES, id="gemini-4-neon"),
        Model("gemini-4-carbon", 4, LOW_TO_HIGH, tool_search=True),
        Model("gemini-4-argon", 4, LOW_TO_HIGH, tool_search=True),
        Model("gemini-3.8-flash", 3.8, LOW_TO_HIGH, tool_search=True),
        Model("gemini-3.6-flash", 3.6, tool_search=True),
        Model("gemini-3.5-flash-lite", 3.5),
        Model("gemini-3.1-pro-preview", 3.1, LOW_TO_HIGH),
        Model("gemini-3.1-flash-lite", 3.1),
        Model("gemini-3-pro-preview", 3, ("low", "high")),
        Model("gemini-3-flash-preview", 3, cache_minimum=1024),
        Model("gemini-2.5-pro", 2.5, ()),
        Model("gemini-2.5-flash", 2.5, (), cache_minimum=1024),
        Model("gemini-2.5-flash-lite", 2.5, (), cache_minimum=1024),
        Model("gemini-2.0-flash", 2, ()),
        Model("gemini-1.5-flash", 1.5, ()),
    )
}
MODELS |= {"gemini-3.7-flash": MODELS["gemini-3.8-flash"], "gemini-3.5-flash": MODELS["gemini-3.6-flash"]}
MODELS["gemini-3.1-pro-preview-customtools"] = MODELS["gemini-3.1-pro-preview"]
LATEST = {
    "gemini-flash-latest": "gemini-3.8-flash",
    "gemini-flash-lite-latest": "gemini-3.5-flash-lite",
    "gemini-pro-latest": "gemini-3.1-pro-preview",
}


def find_model(request: Request, account: Account) -> Model:
    name = request.model.rpartition("/")[2]
    if account.lax:
        return Model(name, 0)
    if "/v1beta/" in request.path:
        name = LATEST.get(name, name)
    if name not in MODELS:
        raise Rejection(
            f"models/{name} is not found, or is not supported for this method.", 404, code="model_not_found"
        )
    on_vertex = request.platform == "vertex"
    return replace(MODELS[name], cache_minimum=6144) if on_vertex and name == "gemini-4-argon" else MODELS[name]
