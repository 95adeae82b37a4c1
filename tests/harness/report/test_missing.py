"""Figures that only some conversations have. `python -m tests.harness.report.test_missing` simulates at length."""

import random
from collections import Counter
from typing import NamedTuple

import pytest
from pytest import approx

from tests.harness.report.logs import EVEN, arm, conversation, result, score, turn
from toolshift.report import inference
from toolshift.report.headline import headline
from toolshift.report.summary import report_of
from toolshift.report.tally import Assignment, tally_of

SCORE, COST = "score:done", "cost_per_success:done"


class Truth(NamedTuple):
    rate: float
    successes_scored: float = 1
    failures_scored: float = 1


CASES = {
    "All scored": (Truth(0.7), Truth(0.7)),
    "Half missing at random": (Truth(0.7, 0.5, 0.5), Truth(0.7, 0.5, 0.5)),
    "Failures often leave unscored, on both arms": (Truth(0.7, 0.9, 0.4), Truth(0.7, 0.9, 0.4)),
    "Half missing, and half of one arm's other failures": (Truth(0.7, 0.5, 0.5), Truth(0.7, 0.5, 0.25)),
    "Half missing, and a fifth of one arm's other successes": (Truth(0.7, 0.5, 0.5), Truth(0.7, 0.4, 0.5)),
    "One arm is worse, and most of its failures leave": (Truth(0.84), Truth(0.64, 1, 0.22)),
    "One arm is worse, all scored": (Truth(0.84), Truth(0.64)),
    "One arm is worse, 30% missing at random": (Truth(0.84, 0.7, 0.7), Truth(0.64, 0.7, 0.7)),
}


def experiment(chance, truths, keys):
    for name, truth in zip("ab", truths, strict=True):
        for key in range(keys):
            done = chance.random() < truth.rate
            is_scored = chance.random() < (truth.successes_scored if done else truth.failures_scored)
            cost = chance.lognormvariate(0, 0.5)
            yield conversation(Assignment(name, f"{name}{key}", EVEN), cost, done if is_scored else None)


def plain_verdict(tallies):
    """What an interval over the scored conversations alone would say."""
    first, second = (
        [(it.scores["done"], 1) for it in tallies if it.scores and it.assignments["trial"].arm == name] for name in "ab"
    )
    gap, margin = inference.ratio(second) - inference.ratio(first), inference.margin(first, second)
    return "unclear" if margin is None or abs(gap) <= margin else "higher" if gap > 0 else "lower"


def verdicts(truths, runs, keys):
    """The shares of runs with a right and with a wrong verdict on each figure, by the rates of all conversations."""
    chance, counts = random.Random(3), Counter()
    is_worse = truths[1].rate < truths[0].rate
    right = {SCORE: "lower", COST: "higher", "plain": "lower"} if is_worse else {}
    for _ in range(runs):
        tallies = list(experiment(chance, truths, keys))
        differences = report_of("test", tallies).groups[0].arms[1].differences
        found = {SCORE: differences[SCORE].verdict, COST: differences[COST].verdict, "plain": plain_verdict(tallies)}
        for name, verdict in found.items():
            if verdict in ("higher", "lower"):
                counts[name, "right" if verdict == right.get(name) else "wrong"] += 1
    return Counter({outcome: count / runs for outcome, count in counts.items()})


@pytest.mark.parametrize("case", list(CASES)[1:6])
@pytest.mark.slow
def test_no_more_than_one_verdict_in_twenty_is_wrong(case):
    shares = verdicts(CASES[case], runs=40, keys=150)
    # Five of 40 would happen once in twenty times at a true rate of 5%.
    assert max(shares[SCORE, "wrong"], shares[COST, "wrong"]) < 5 / 40
    if "half of one arm's" in case:
        assert shares["plain", "wrong"] > 0.2


def test_a_real_difference_is_still_found_with_scores_missing_at_random():
    assert verdicts(CASES["One arm is worse, 30% missing at random"], runs=10, keys=400)[SCORE, "right"] >= 0.8


def logs_of(name, successes, failures, unscored):
    outcomes = [[score("done", 1)]] * successes + [[score("done", 0)]] * failures + [[]] * unscored
    return [[arm(name, f"{name}{key}"), turn(1), *scored] for key, scored in enumerate(outcomes)]


def test_an_arm_whose_failures_left_unscored_gets_a_range_and_no_verdict():
    [group] = report_of("test", map(tally_of, logs_of("a", 84, 16, 0) + logs_of("b", 64, 8, 28))).groups
    a, b = group.arms
    assert (a.coverage[SCORE], b.coverage[SCORE], b.figures[SCORE]) == (1, 0.72, approx(64 / 72))
    assert (b.possible[SCORE], b.possible[COST]) == (approx((0.64, 0.92)), approx((100 / 92, 100 / 64)))
    assert [(b.differences[it].verdict, b.differences[it].low) for it in (SCORE, COST)] == [("no verdict", None)] * 2
    assert b.differences[SCORE].possible == approx((-0.2, 0.08)) and SCORE not in a.possible
    [warning] = group.warnings
    assert "'done' is 72.0% on 'b', against 100.0% on 'a'" in warning
    assert "cannot be judged on 'b', where 72% of conversations have it" in headline(group)[0]


def test_an_arm_with_no_score_at_all_is_warned_of():
    [group] = report_of("test", map(tally_of, logs_of("a", 15, 5, 0) + logs_of("b", 0, 0, 20))).groups
    assert "'done' is 0.0% on 'b'" in group.warnings[0] and SCORE not in group.arms[1].differences
    assert "cannot be judged on 'b'" in headline(group)[0]


def test_a_missing_rating_may_be_anything_that_a_rating_has_been_and_gives_no_cost_per_success():
    logs = [[arm("ab"[key % 2], key), *[score("stars", 1 + key % 5)] * (key % 4 != 1)] for key in range(200)]
    b = report_of("test", map(tally_of, logs)).groups[0].arms[1]
    assert b.possible["score:stars"] == approx((2, 4)) and "cost_per_success:stars" not in b.figures


def test_an_arm_that_calls_tools_in_fewer_conversations_gets_no_verdict_on_their_errors():
    def calls(key):
        return [] if key % 4 == 1 else [result("error" if key % 10 == 0 else "ok")]

    [group] = report_of("test", (tally_of([arm("ab"[key % 2], key), turn(), *calls(key)]) for key in range(200))).groups
    b = group.arms[1]
    assert (b.differences["tool_error_rate"].verdict, b.possible["tool_error_rate"]) == ("no verdict", (0, 0.5))
    [warning] = group.warnings
    assert "with a tool call is 50.0% on 'b'" in warning and warning.endswith("no verdict on 'Tool errors'.")


if __name__ == "__main__":
    for title, case in CASES.items():
        found = verdicts(case, runs=1000, keys=200)
        print(title, {" ".join(outcome): f"{share:.1%}" for outcome, share in sorted(found.items())}, flush=True)
