"""Plays tool changes against the simulator, and judges every library by what the simulator saw."""

from collections import deque
from dataclasses import dataclass
from itertools import count, pairwise

from toolshift import Route, Usage
from toolshift.testing import Search, Simulator, Use

from .contestants.ours import Limit
from .scenario import KINDS, Change, Plan, Spec, prose, spec

REQUESTS, EVERY, FIRST_CHANGED = 40, 5, 3
PREFIX_TOKENS, SYSTEM_TOKENS, RESULT_TOKENS = 55_000, 2_000, 250
SHORT_PREFIX_TOKENS = 10_000
FIXED_TOOLS = 16
TOOL_TOKENS = 150
SHIFT, SEARCH, DISPATCHER = "next_phase", "tool_search", "call_tool"
NAMES = {"reveal": "edit_file", "remove": "search_web", "late add": "lint_code", "redefine": "run_tests"}


@dataclass(frozen=True)
class Disobey:
    """A call to a removed tool."""

    tool: Spec


class Play:
    """One tool loop. The model takes `moves` in order, and a call to `SHIFT` makes the next change."""

    def __init__(self, kind, model, rounds=1, *, route_for=None):
        self.ran, self.shown, self.moves = [], {}, deque()
        self._numbers = count()
        self.simulator = Simulator(self._script, deployments={"prod": "gpt-5.6-sol"})
        self.route = route_for(self.simulator) if route_for else None
        self.reader = self._tool("read_file")
        self.shift = spec(SHIFT, self._shift)
        self.first = [{kind: self._tool(f"{name}_{n}") for kind, name in NAMES.items()} for n in range(rounds)]
        fixed = [self.reader, self.shift, *(self._tool(f"check_{n}") for n in range(FIXED_TOOLS - 2))]
        changing = ([tools[kind] for tools in self.first] for kind in ("remove", "redefine", "reveal"))
        self.plan = Plan(prose(SYSTEM_TOKENS), fixed, *changing)
        self.kind, self.model = kind, model

    def change(self, kind, round=0):
        tool = self.first[round][kind]
        return Change(kind, self._tool(tool.name) if kind == "redefine" else tool)

    def run(self, moves, prefix_tokens):
        self.moves.extend(moves)
        route = [self.route] if self.route else []
        self.contestant = self.kind(self.model, self.simulator.handle, self.plan, *route)
        self.contestant.run(prose(prefix_tokens - SYSTEM_TOKENS - TOOL_TOKENS * len(self.plan.offered)))
        failures = [*self.simulator.errors, *(it.error for it in self.simulator.requests if it.error)]
        assert not failures and not self.moves, f"{self.kind.label} on {self.model}: {failures or 'stopped early'}"
        return self.simulator.requests

    def _tool(self, name):
        def handler(**arguments):
            self.ran.append(tool)
            return prose(RESULT_TOKENS)

        # The parameter's name tells this definition from every other.
        tool = spec(name, handler, f"path_{next(self._numbers):03}")
        return tool

    def _shift(self, **_):
        self.changed_at = len(self.simulator.requests)
        return self.contestant.change(self._coming) or "Recorded."

    def _script(self, view):
        move = self.moves.popleft() if self.moves else "Done."
        if isinstance(move, Change):
            self._coming, move = move, self.shift
        if isinstance(move, Disobey):
            return self._disobey(move.tool, view)
        return self._use(move, view) if isinstance(move, Spec) else move

    def _use(self, tool, view):
        """Calls the tool by whatever way the request shows it, and searches for it first if it shows none."""
        if self.kind is Limit:
            return Use(tool.name, tool.arguments, force=True)
        if seen := _seen(tool, view):
            self.shown[tool.name] = seen.via
            return Use(tool.name, tool.arguments)
        if DISPATCHER in view.tools and any(tool.parameters["required"][0] in text for text in view.texts):
            self.shown[tool.name] = DISPATCHER
            return Use(DISPATCHER, {"name": tool.name, "arguments": tool.arguments})
        if SEARCH not in view.tools:
            # The simulator raises unless the request has hosted search, and the search finds the tool.
            self.shown[tool.name] = "loaded"
            return [Search(tool.name), Use(tool.name, tool.arguments)]
        # The search takes the place of an ordinary step, so that every library makes as many requests.
        if self.reader in self.moves:
            self.moves.remove(self.reader)
        self.moves.appendleft(tool)
        return Use(SEARCH, {"query": tool.name})

    def _disobey(self, tool, view):
        if self.shown[tool.name] == DISPATCHER:
            return Use(DISPATCHER, {"name": tool.name, "arguments": tool.arguments})
        return Use(tool.name, tool.arguments, force=True)


def _seen(tool, view):
    found = view.find(tool.name)
    return found if found and set(tool.parameters["required"]) <= set(found.parameters.get("properties", ())) else None


def judge(kind, model, change_kind):
    """What came of one change. `None` stands for a question that does not arise."""
    play = Play(kind, model)
    change = play.change(change_kind)
    tool, removal = change.tool, change_kind == "remove"
    before = play.first[0][change_kind] if change_kind in ("remove", "redefine") else play.reader
    requests = play.run([before, change, Disobey(tool) if removal else tool], SHORT_PREFIX_TOKENS)
    was, now = (request.view for request in requests[play.changed_at - 1 : play.changed_at + 1])
    runs = sum(ran is tool for ran in play.ran)
    assert removal or runs == 1, f"{kind.label} did not run {tool.name} on {model}."
    named = sum(text.count(tool.name) for text in now.texts) > sum(text.count(tool.name) for text in was.texts)
    return {
        "kept": all(_extends(*pair) for pair in pairwise(requests)),
        "told": named or bool(_seen(tool, was)) != bool(_seen(tool, now)),
        "blocked": runs == 1 if removal and kind.runs_tools else None,
        "schema": None if removal else play.shown[tool.name] != DISPATCHER,
    }


def _extends(earlier, later):
    return later.prompt[: len(earlier.prompt)] == earlier.prompt and later.usage.cache_read > 0


def input_cost(kind, model, route_for=None):
    """Dollars at list prices, for the long conversation with each kind of change made twice."""
    play = Play(kind, model, REQUESTS // EVERY // len(KINDS), route_for=route_for)
    moves = [play.reader] * (REQUESTS - 1)
    for number, at in enumerate(range(FIRST_CHANGED - 2, len(moves), EVERY)):
        round, position = divmod(number, len(KINDS))
        change = moves[at] = play.change(KINDS[position], round)
        if change.kind != "remove":
            moves[at + 1] = change.tool
    wanted = [move for move in moves if isinstance(move, Spec) and move is not play.reader]
    requests = play.run(moves, PREFIX_TOKENS)
    assert len(requests) == REQUESTS, f"{kind.label} made {len(requests)} requests on {model}."
    assert [tool for tool in play.ran if tool is not play.reader] == wanted, f"{kind.label} lost a call on {model}."
    route = play.route or Route(model)
    return float(
        sum(route.cost(Usage(it.usage.input, it.usage.cache_read, it.usage.cache_write, 0)) for it in requests)
    )
