"""Claude's cache breakpoints: their rules, and how far each looks back."""

from ..cache import HOUR, MINUTE, Breakpoints
from ..wire import Json, Rejection

LIFETIMES = {"5m": 5 * MINUTE, "1h": HOUR}
MOST_MARKERS = 4
LOOKBACK = 20


class Markers:
    def __init__(self, *, merges_runs: bool) -> None:
        self._merges_runs = merges_runs
        self._ends: list[tuple[int, int]] = []
        self._marked: list[tuple[int, str, str]] = []
        self._position = 0
        self._last_kind = ""
        self._last_eligible = -1

    def block(self, end: int, kind: str, marker: Json | None, path: str) -> None:
        """Note a block that ends after `end` segments."""
        in_run = self._merges_runs and kind == self._last_kind and kind in ("tool_use", "tool_result")
        self._position += not in_run
        self._last_kind = kind
        self._ends.append((self._position, end))
        if "thinking" not in kind:
            self._last_eligible = len(self._ends) - 1
        if marker:
            self._marked.append((len(self._ends) - 1, _ttl(marker, f"{path}."), path))

    def rule(self, automatic: Json | None, minimum: int) -> Breakpoints:
        marked = list(self._marked)
        count = len(marked) + bool(automatic)
        if count > MOST_MARKERS:
            raise Rejection(f"A maximum of {MOST_MARKERS} blocks with cache_control may be provided. Found {count}.")
        if automatic and self._last_eligible >= 0:
            ttl = _ttl(automatic, "")
            if marked and marked[-1][0] == self._last_eligible and marked[-1][1] != ttl:
                raise Rejection("cache_control.ttl: the last block already has a cache_control with a different ttl")
            marked.append((self._last_eligible, ttl, "messages"))
        rule, short_lived = Breakpoints(minimum), False
        for index, ttl, path in marked:
            if ttl == "1h" and short_lived:
                raise Rejection(
                    f"{path}.cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
                    "cache_control block. Note that blocks are processed in the following order: `tools`, `system`, "
                    "`messages`."
                )
            short_lived |= ttl == "5m"
            position, end = self._ends[index]
            rule.writes[end] = LIFETIMES[ttl]
            rule.lookups.update(end for place, end in self._ends[: index + 1] if place > position - LOOKBACK)
        return rule


def _ttl(marker: Json, prefix: str) -> str:
    ttl = str(marker.get("ttl") or "5m")
    if marker.get("type") != "ephemeral" or ttl not in LIFETIMES:
        raise Rejection(f"{prefix}cache_control: type should be 'ephemeral', and ttl '5m' or '1h'")
    return ttl
