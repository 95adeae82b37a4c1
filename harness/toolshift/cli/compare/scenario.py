"""The scripted conversation: plan, execute and review, with five changes of tools on the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, Literal

from toolshift.cli.compare import workspace
from toolshift.testing import Use
from toolshift.tools.tool import Tool, tool
from toolshift.tools.toolset import ToolSet
from toolshift_capabilities import ConfigError

SYSTEM = (
    "You maintain the code of an online shop. Work in three phases: plan, execute and review. Change nothing until "
    "the user approves your plan. Do only what each message asks, with as few tool calls as you can, and answer in "
    "two sentences at most."
)
MOST_TURNS = 200
LONGEST_PAUSE = 86_400

Label = Literal["reveal", "add", "remove", "restore", "redefine"]


@dataclass(frozen=True)
class ToolChange:
    """A change of tools. All but the reveal, which a handler makes, come before the user's message."""

    label: Label
    tool: str
    function: Callable[..., Any] | None = None
    """The function that defines the tool, if the model has not seen that definition yet."""


@dataclass(frozen=True)
class ScriptedTurn:
    """One user turn, and what the simulated model does in it. A real model decides for itself."""

    message: str
    calls: tuple[Use, ...]
    answer: str
    change: ToolChange | None = None
    pause: int = 0
    """Seconds that the user takes before this message."""


_MAIN_TURNS = (
    ScriptedTurn(
        "Some order totals are a cent too low. Read shop/pricing.py and plan a fix.",
        (Use("read_file", {"path": "shop/pricing.py"}),),
        "Totals go through round_money, which rounds a float, so 2.675 becomes 2.67. I plan to delete "
        "shop/legacy_round.py, round the Decimal half up in its place, and run the tests.",
    ),
    ScriptedTurn(
        "I approve the plan. Record that, then delete shop/legacy_round.py.",
        (Use("record_approval"), Use("delete_file", {"path": "shop/legacy_round.py"})),
        "Your approval is recorded, and shop/legacy_round.py is deleted.",
        ToolChange("reveal", "delete_file", workspace.delete_file),
    ),
    ScriptedTurn(
        "The test runner is connected now. Make shop/pricing.py round half up, and run the tests in tests.",
        (
            Use("edit_file", {"path": "shop/pricing.py", "old": "round_money(", "new": "to_cents("}),
            Use("run_tests", {"path": "tests"}),
        ),
        "Line totals are now rounded half up as Decimals, and both tests pass.",
        ToolChange("add", "run_tests", workspace.run_tests),
    ),
    ScriptedTurn(
        "Time to review, so no more edits. Search for what still mentions legacy_round.",
        (Use("search_code", {"text": "legacy_round"}),),
        "One thing is left: shop/pricing.py still imports the deleted module.",
        ToolChange("remove", "edit_file"),
    ),
    ScriptedTurn(
        "You may edit again. Take that import out of shop/pricing.py.",
        (Use("edit_file", {"path": "shop/pricing.py", "old": "from shop.legacy_round import round_money", "new": ""}),),
        "The import is gone.",
        ToolChange("restore", "edit_file"),
    ),
    ScriptedTurn(
        "Search takes a folder now. Look for order_total in tests, and say whether the fix is covered.",
        (Use("search_code", {"text": "order_total", "folder": "tests"}),),
        "It is covered: one test has a total that ends in half a cent. The change is ready to merge.",
        ToolChange("redefine", "search_code", workspace.search_code_in),
    ),
)
TOOL_CHANGES = tuple(turn.change for turn in _MAIN_TURNS if turn.change)


def scripted(turns: int, pause: int) -> list[ScriptedTurn]:
    """The main turns, padded evenly to the wanted number with turns that only read a file."""
    if not len(_MAIN_TURNS) <= turns <= MOST_TURNS:
        raise ConfigError(f"Cannot play {turns} turns. Give --turns from {len(_MAIN_TURNS)} to {MOST_TURNS}.")
    if not 0 <= pause <= LONGEST_PAUSE:
        raise ConfigError(f"Cannot pause for {pause} seconds. Give --pause from 0 to {LONGEST_PAUSE}, which is a day.")
    paths = cycle(["shop/tax.py", "shop/invoice.py", "tests/test_pricing.py"])
    extra, result = turns - len(_MAIN_TURNS), []
    for index, turn in enumerate(_MAIN_TURNS):
        between = (index + 1) * extra // len(_MAIN_TURNS) - index * extra // len(_MAIN_TURNS)
        result += [turn, *map(_reading_turn, islice(paths, between))]
    return [result[0], *(replace(turn, pause=pause) for turn in result[1:])]


def _reading_turn(path: str) -> ScriptedTurn:
    answer = f"Nothing in {path} rounds an amount itself, so it needs no change."
    return ScriptedTurn(f"Read {path}. Does it need to change too?", (Use("read_file", {"path": path}),), answer)


@dataclass(frozen=True)
class Setup:
    """The system prompt and tools of one run.

    Both begin with `nonce`, because a provider may put either first, and no run may read what another has cached.
    """

    catalogue: Sequence[Tool]
    nonce: str

    @property
    def system(self) -> str:
        return f"[{self.nonce}] {SYSTEM}"

    def tools(self) -> ToolSet:
        functions = (workspace.read_file, workspace.search_code, workspace.edit_file, workspace.record_approval)
        return ToolSet([*map(self.tool, functions), *self.catalogue], hidden=[self.tool(workspace.delete_file)])

    def tool(self, function: Callable[..., Any], name: str | None = None) -> Tool:
        made = tool(function, name=name)
        return replace(made, description=f"[{self.nonce}] {made.description}")

    def apply(self, change: ToolChange, tools: ToolSet) -> None:
        if change.label == "remove":
            tools.remove(change.tool)
        elif change.label != "reveal":
            tools.add(self.tool(change.function, change.tool) if change.function else change.tool)
