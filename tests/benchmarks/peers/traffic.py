"""Plays the workloads on the five default models, and gives each one's bill in simulated dollars."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.workloads import as_client, billed, look_up, text
from toolshift import Route, Store, shim_http, tool
from toolshift.report import summarise
from toolshift.testing import Search, Simulator, Use

from .behaviour import SEARCH
from .scenario import DEFAULT_MODELS, Plan, Spec
from .workloads import CASES, PEER_CASES


def ours():
    """For each workload and model, the bill for doing nothing and the bill with toolshift's defaults."""
    return {
        name: {model: (_shim if case.through_shim else _conversation)(case, model) for model in DEFAULT_MODELS}
        for name, case in CASES.items()
    }


def _conversation(case, model):
    nothing, default = (case.workload.play(model, strategy=it) for it in ("resend", "auto"))
    return {"nothing": float(nothing.cost), "cost": float(default.cost)}


def _shim(case, model):
    with TemporaryDirectory() as folder, Store(Path(folder, "shim.db")) as store:
        cost = as_client(case.workload, model, lambda http: shim_http(http, store=store), in_loop=case.in_loop)
        reported = summarise(store).shim.saved
    nothing = as_client(case.workload, model, in_loop=case.in_loop)
    return {"nothing": float(nothing), "cost": float(cost), "reported": reported}


def of_peer(kind):
    """Gemini is reached by the API of the run that it is compared with, or else by generateContent."""
    found = {name: {} for name in PEER_CASES}
    for name, case in PEER_CASES.items():
        for model in DEFAULT_MODELS:
            is_generate = case.through_shim or not kind.reaches("gemini:gemini-3.8-flash")
            reached = model.replace("gemini:", "gemini-generate:") if is_generate else model
            if kind.reaches(reached):
                found[name][model] = _Replay(kind, reached, case).run()
    return found


class _Replay:
    """A peer on one workload. Where it keeps the new tools behind a search, the model searches for one of them."""

    def __init__(self, kind, model, case):
        self.case, self.workload, self.route = case, case.workload, Route(model)
        self.turn, self.unseen, self.searched = 0, None, False
        self.specs = {it.name: self._spec(it) for it in self.workload.tools}
        self.always = [] if case.through_shim else [self._spec(tool(look_up))]
        turns = [{it.name for it in self.workload.offered(turn)} for turn in range(self.workload.turns)]
        steady = set.intersection(*turns)
        fixed, removable, hidden = (
            [self.specs[name] for name in sorted(names)]
            for names in (steady, turns[0] - steady, set.union(*turns) - turns[0])
        )
        together = {name: tuple(name in offered for offered in turns) for name in self.specs}
        plan = Plan(self.workload.system(0), self.always + fixed, removable, [], hidden, case.in_loop, together)
        self.simulator = Simulator(self._script)
        self.contestant = kind(model, self.simulator.handle, plan)

    def run(self):
        cost = 0
        for turn in range(1 if self.case.in_loop else self.workload.turns):
            self.turn = turn
            wanted = [self.specs[it.name] for it in self.workload.offered(self.turn)]
            self.unseen = [it for it in wanted if not self.turn or it.name not in self.contestant.offered]
            self.contestant.offer(self.always + wanted)
            self.contestant.run(self.workload.message(self.turn))
            requests = self.simulator.requests
            assert requests and not self.simulator.errors and not any(it.error for it in requests), self.route
            cost += sum(billed(self.route, it) for it in requests)
            requests.clear()
            self.simulator.advance(self.workload.pause)
        assert self.turn == self.workload.turns - 1, f"{self.contestant.label} stopped early on {self.route}."
        return {"cost": float(cost), "searched": self.searched}

    def _spec(self, made):
        return Spec(made.name, made.description, made.parameters, self._next_step)

    def _next_step(self, **_):
        self.turn += 1
        if (system := self.workload.system(self.turn)) != self.workload.system(self.turn - 1):
            self.contestant.hand_over(system)
        return "ok"

    def _script(self, view):
        told = self.workload.system(self.turn).strip()
        assert any(told in it for it in (*view.instructions, *view.texts)), "The system prompt was not sent."
        return self.workload.turn(*self._moves(view))

    def _moves(self, view):
        if self.case.in_loop and self.turn + 1 < self.workload.turns:
            return [Use(self.workload.offered(self.turn)[0].name)]
        unseen, self.unseen = [it.name for it in self.unseen if not view.find(it.name)], []
        self.searched |= bool(unseen)
        if unseen and SEARCH in view.tools:
            return [Use(SEARCH, {"query": unseen[0]})]
        # The simulator raises unless the request has hosted search, and the search finds the tool.
        return [*map(Search, unseen[:1]), text(60)]
