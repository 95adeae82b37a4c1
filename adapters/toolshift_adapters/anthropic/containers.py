"""The container in which Claude runs code. Later requests name it, to go on with its files and its pending calls."""

from contextlib import suppress
from datetime import datetime

from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.paths import at

# From this version, the web tools filter their results with code.
_FILTERING = "20260209"


def state_of(response: Json) -> Json:
    if not (container := at(response, "container.id")):
        return {}
    state: Json = {"container": str(container)}
    with suppress(ValueError):
        state["expires"] = datetime.fromisoformat(str(at(response, "container.expires_at"))).timestamp()
    return state


def with_container(body: Json, prompt: Prompt) -> Json:
    """Names the latest container in the body, unless the body already names one."""
    ours, theirs = prompt.state.get("container"), body.get("container")
    if not ours or not prompt.table.profile.takes_container or not _can_run_code(body, prompt):
        return body
    if isinstance(theirs, dict):
        return {**body, "container": {**theirs, "id": theirs.get("id") or ours}}
    return {**body, "container": theirs or ours}


def _can_run_code(body: Json, prompt: Prompt) -> bool:
    """Whether any tool on offer runs code. Claude refuses a container in a request that has no use for one."""
    rows = prompt.table.rows.values()
    withdrawn = {row.wire.name for row in rows if row.withdrawn}
    entries = [*(body.get("tools") or ()), *(row.wire.provided.entry for row in rows if row.wire.provided)]
    return any(_runs_code(entry) for entry in entries if entry.get("name") not in withdrawn)


def _runs_code(entry: Json) -> bool:
    family, _, version = str(entry.get("type")).rpartition("_")
    if family == "code_execution":
        return True
    if callers := entry.get("allowed_callers"):
        return any(caller != "direct" for caller in callers)
    return family in ("web_search", "web_fetch") and version >= _FILTERING
