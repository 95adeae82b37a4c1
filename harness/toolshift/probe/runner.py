"""Which trials a route gets, and what they prove."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from toolshift.conversation.facade import Conversation
from toolshift.planning.verdict import as_usage
from toolshift.probe import trial as trials
from toolshift.probe.findings import Finding, ProbeReport, Value, Verdict
from toolshift.probe.measuring import lowest_effort
from toolshift.probe.trial import Observation, RecordingConnection, Trial
from toolshift.routing.route import Route
from toolshift_adapters.errors import (
    AuthenticationFailed,
    ContextOverflow,
    ProviderError,
    QuotaExhausted,
    RequestRejected,
)
from toolshift_adapters.lowering.dialect import HOSTED
from toolshift_adapters.transcript.steps import total_cost
from toolshift_adapters.transcript.values import Usage
from toolshift_capabilities import Api, ConfigError

REPEATS = 3
"""A model's failure counts only if it happens this many times, and the control trial succeeds as many times."""
MOST_PADDING = 50_000

# Only this API can declare its first tools inline, so only there do `redefine` and `mask` need a second trial.
_INLINE_HEAD: Api = "responses"
_CONTROLS, _OTHER_TOKENS, _USUAL_OUTPUT = 3, 700, 50
_EXTRA_TOKENS = 300

_NOT_USED = {
    "add": "the model never saw the tool",
    "redefine": "the new definition did not take effect",
    "instruct": "the model did not heed the text",
}


class Estimate(NamedTuple):
    requests: int
    cost: Decimal | None
    most_requests: int
    most_cost: Decimal | None


@dataclass(frozen=True, slots=True)
class _TrialResult:
    verdict: Verdict
    detail: str

    def value(self, working: Value, failing: Value) -> Value | None:
        return {"works": working, "inconclusive": None, "not tried": None}.get(self.verdict, failing)


@dataclass(frozen=True, slots=True)
class _Control:
    passed: bool
    best: Observation


class Probe:
    """Tests one route. Each trial sends `padding` tokens of filler, and measures how many of them stay cached."""

    def __init__(self, route: Route, *, padding: int | None = None, max_tokens: int = 1_024) -> None:
        if padding is not None and not 60 <= padding <= MOST_PADDING:
            raise ConfigError(f"Cannot probe with {padding} tokens of padding. Give from 60 to {MOST_PADDING:,}.")
        # This raises if the model takes no tools, or the settings are wrong.
        settings = Conversation(route, trials.weather("city"), effort=lowest_effort(route), max_tokens=max_tokens)
        settings.preview(trials.OPENING)
        self.route, self.padding, self.max_tokens = route, padding or _enough_padding(route), max_tokens
        tried = tuple(name for name in route.wire.dialect.expresses if name not in (*HOSTED, "effort_in_place"))
        self.mechanisms = (*tried, "changes_in_loop") if "system_messages" in tried else tried
        if route.capabilities.model is None:
            self.mechanisms += ("dispatch",)

    def estimate(self) -> Estimate:
        """Usually half of the trials are repeated. At worst all are, each reply is long and nothing is cached."""
        usual = REPEATS + 2 * len(self.mechanisms)
        most = REPEATS * (_CONTROLS + len(self.mechanisms) + 2 * (self.route.host.api == _INLINE_HEAD))
        size = self.padding + _OTHER_TOKENS
        cold = replace(as_usage(self.route, size), output=_USUAL_OUTPUT)
        warm = replace(as_usage(self.route, _USUAL_OUTPUT, size), output=_USUAL_OUTPUT)
        worst = replace(as_usage(self.route, size + self.max_tokens), output=self.max_tokens)
        likely, possible = [cold, warm, warm] * usual, [worst] * 3 * most
        costs = [total_cost(map(self.route.cost, usages)) for usages in (likely, possible)]
        return Estimate(len(likely), costs[0], len(possible), costs[1])

    def run(self, progress: Callable[[str], None] = lambda text: None) -> ProbeReport:
        return _ProbeRun(self, progress).run()


def _enough_padding(route: Route) -> int:
    profile = route.capabilities.profile
    # This covers caches whose hits can be 2,048 tokens short, and unlisted models with the largest known minimum.
    if profile.cache == "intervals" or (not profile.cache_min and route.host.is_official(route.base_url)):
        return 6_500
    return max(1_200, round(1.2 * (profile.cache_min + profile.cache_tail)))


class _ProbeRun:
    def __init__(self, probe: Probe, progress: Callable[[str], None]) -> None:
        self._probe, self._route, self._progress = probe, probe.route, progress
        self._recorder = RecordingConnection(probe.route)
        self._controls: dict[tuple[str, bool], _Control] = {}
        self._found: dict[str, Finding] = {}

    def run(self) -> ProbeReport:
        self._progress("control")
        control = self._control(Trial("add"))
        for fact in self._probe.mechanisms:
            self._progress(fact)
            result, value = self._investigate(fact)
            registry = getattr(self._route.capabilities.profile, fact)
            self._found[fact] = Finding(fact, result.verdict, result.detail, value, registry)
        sent, usages = self._recorder.sent, [decoded.usage for decoded in self._recorder.responses]
        summary = f"With no change, the model {'called' if control.passed else 'did not reliably call'} a declared tool"
        summary += f", and {_cached(control.best)}."
        cost = total_cost(map(self._route.cost, usages))
        return ProbeReport(self._route, [*self._found.values()], summary, sent, sum(usages, Usage()), cost)

    def _investigate(self, fact: str) -> tuple[_TrialResult, Value | None]:
        adding = next(({it: True} for it in ("inline_tools", "tool_references") if self._works(it)), {})
        match fact:
            case "redefine":
                return self._redefining()
            case "mask":
                return self._masking()
            case "dispatch":
                result = self._judge(Trial("dispatch", {fact: True}))
            case "native_removal":
                result = self._judge(Trial("remove", {fact: True, **adding}))
            case "system_messages":
                result = self._judge(Trial("instruct", {fact: True}))
            case "changes_in_loop" if adding:
                # These facts decide whether a notice follows the change as a user message, which some routes need.
                beside = {it: self._works(it) for it in ("native_removal", "system_messages")}
                result = self._judge(Trial("add", adding | beside, in_loop=True))
            case "changes_in_loop" if self._works("system_messages"):
                result = self._judge(
                    Trial("instruct", {"system_messages": True, "alternating_roles": False}, in_loop=True)
                )
            case "changes_in_loop":
                result = _TrialResult("not tried", "nothing was shown to work between turns")
            case _:
                result = self._judge(Trial("add", {fact: True}))
        return result, result.value(True, False)

    def _redefining(self) -> tuple[_TrialResult, Value | None]:
        if not self._works("inline_tools"):
            return _TrialResult("not tried", "it needs inline_tools"), "no" if self._fails("inline_tools") else None
        result = self._judge(Trial("redefine", {"inline_tools": True, "redefine": "any"}))
        if result.value("any", "no") == "no" and self._route.host.api == _INLINE_HEAD:
            result = self._judge(Trial("redefine", {"inline_tools": True, "redefine": "inline"}))
            return result, result.value("inline", "no")
        return result, result.value("any", "no")

    def _masking(self) -> tuple[_TrialResult, Value | None]:
        result = self._judge(Trial("mask", {"mask": "declared"}))
        if result.verdict != "works" or self._route.host.api != _INLINE_HEAD or self._fails("inline_tools"):
            return result, result.value("declared", "no")
        if not self._works("inline_tools"):
            return replace(result, detail="for declared tools; inline ones could not be tried"), None
        wider = self._judge(Trial("mask", {"mask": "any", "inline_tools": True, "redefine": "inline"}))
        return result, wider.value("any", "declared")

    def _works(self, fact: str) -> bool:
        return fact in self._found and self._found[fact].value is True

    def _fails(self, fact: str) -> bool:
        return self._found[fact].value is False

    def _observe(self, trial: Trial) -> Observation:
        probe = self._probe
        return trials.run(trial, self._route, self._recorder, padding=probe.padding, max_tokens=probe.max_tokens)

    def _control(self, trial: Trial) -> _Control:
        control = trial.control
        key = (control.action, control.in_loop)
        if key not in self._controls:
            runs = [self._observe(control)]
            while len(runs) < REPEATS and runs[-1].seen == "used":
                runs.append(self._observe(control))
            self._controls[key] = _Control(runs[-1].seen == "used", min(runs, key=lambda run: run.missed))
        return self._controls[key]

    def _judge(self, trial: Trial) -> _TrialResult:
        try:
            return self._every_time(trial) if trial.action == "dispatch" else self._repeated(trial)
        except (AuthenticationFailed, QuotaExhausted):
            raise
        except ProviderError as error:
            refused = isinstance(error, RequestRejected) and not isinstance(error, ContextOverflow)
            return _TrialResult("rejected" if refused and error.status in (400, 422) else "inconclusive", error.detail)

    def _is_reliable(self, trial: Trial) -> bool:
        try:
            return self._control(trial).passed
        except RequestRejected:
            # The control uses no mechanism, so its rejection says nothing about the one on trial.
            return False

    def _every_time(self, trial: Trial) -> _TrialResult:
        """For what tests the model and not the server, so that one success proves nothing."""
        for _ in range(REPEATS):
            seen = self._observe(trial).seen
            if seen == "used":
                continue
            if seen == "unclear" or not self._is_reliable(trial):
                return _TrialResult("inconclusive", "a reply was cut off, or the model is not reliable with no change")
            return _TrialResult("ignored", "the model missed a call through the dispatcher, or made a needless one")
        return _TrialResult("works", f"the model picked the right one of three tools, {REPEATS} times running")

    def _repeated(self, trial: Trial) -> _TrialResult:
        """Repeats the trial as needed: one run proves that a mechanism works, but several must fail to disprove it."""
        usual_miss, slack = self._control(Trial("add")).best.missed, self._probe.padding / 2
        measurable = usual_miss < slack
        runs: list[Observation] = []
        used = kept = False
        for _ in range(REPEATS):
            runs.append(run := self._observe(trial))
            used = used or run.seen == "used"
            kept = kept or run.missed < usual_miss + slack
            if used and trial.withdraws:
                return _TrialResult("ignored", "accepted, but the model still called the tool")
            if not used and not self._is_reliable(trial):
                return _TrialResult("inconclusive", "the model is not reliable even with no change")
            if used and (kept or not measurable):
                break
        if not (used and kept) and any(run.seen == "unclear" for run in runs):
            return _TrialResult("inconclusive", "a reply was cut off, empty or beside the point")
        if not used and not trial.withdraws:
            return self._why_unused(trial, runs)
        if not measurable:
            return _TrialResult("inconclusive", "the model obeyed, but the cache cannot be measured")
        return _TrialResult("works" if kept else "loses cache", _cached(min(runs, key=lambda run: run.missed)))

    def _why_unused(self, trial: Trial, runs: list[Observation]) -> _TrialResult:
        """A model may see a tool and not call it, so the token count must show that the server left the tool out."""
        ignored = _TrialResult("ignored", f"accepted, but {_NOT_USED[trial.action]}")
        # A system message is of use only if the model heeds it, and a call by the old definition speaks for itself.
        if trial.action == "instruct" or all(run.seen == "used old" for run in runs):
            return ignored
        longer = self._observe(replace(trial, extra_tokens=_EXTRA_TOKENS))
        if longer.seen == "used" or longer.growth - min(run.growth for run in runs) > _EXTRA_TOKENS / 2:
            return _TrialResult("inconclusive", "the tool reached the prompt, but the model did not call it")
        if longer.seen == "unclear" or not longer.warmed:
            return _TrialResult("inconclusive", "the model did not call the tool, and may not have seen it")
        return ignored


def _cached(run: Observation) -> str:
    return f"{run.read:,} of {run.warmed:,} tokens stayed cached"
