"""Changes of reasoning effort that go in the history, so that the effort at the top, and the cache, can stay."""

from typing import NamedTuple

from toolshift_adapters.lowering import notices
from toolshift_adapters.lowering.items import EffortChange, Item, User
from toolshift_adapters.transcript.values import Text
from toolshift_capabilities import Profile

DEFAULT = "default"
"""The effort of a request that names none."""


class Efforts(NamedTuple):
    """Each is a level, `DEFAULT`, or empty for a request that has its effort in a form that only the top can hold."""

    top: str = ""
    now: str = ""
    in_history: bool = False
    is_stuck: bool = False
    """The history holds a change that cannot be undone, so the effort that is wanted needs a new baseline."""

    def toward(self, wanted: str, profile: Profile) -> tuple["Efforts", str | None]:
        """The efforts of the next request, and the level that it must add to the history, if any."""
        if wanted == self.now or not profile.effort_in_place:
            return self, None
        before, level = (profile.default_effort if it == DEFAULT else it for it in (self.now, wanted))
        if not self.now or not level:
            return Efforts(wanted, wanted, is_stuck=self.in_history), None
        if level == before:
            return self._replace(now=wanted), None
        return Efforts(self.top, wanted, in_history=True), level


def with_change(items: list[Item], level: str, *, system_last: bool) -> list[Item]:
    """One gap's items, with the change where it holds for the very next reply."""
    users = [index for index, item in enumerate(items) if isinstance(item, User)]
    if not system_last:
        index = users[-1] if users else len(items)
        return [*items[:index], EffortChange(level), *items[index:]]
    # On Claude a change holds at once only right after the user's input, and tool results do not count as that.
    if users:
        return [*items[: users[-1] + 1], EffortChange(level), *items[users[-1] + 1 :]]
    return [*items[:1], User((Text(notices.RESULTS_END),)), EffortChange(level), *items[1:]]
