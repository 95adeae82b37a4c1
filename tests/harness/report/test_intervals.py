"""Seeded experiments in which the truth is known."""

import random

import pytest
from pytest import approx

from tests.harness.report.logs import arm, conversation, score, turn
from toolshift import Split, Store
from toolshift.report import inference, summarise
from toolshift.report.summary import report_of
from toolshift.report.tally import Assignment, tally_of


def test_a_known_effect_is_found_and_an_absent_one_is_not():
    chance, store = random.Random(1), Store(":memory:")
    split = Split("trial", {"a": ("openai:gpt-5.4", 1), "b": ("openai:gpt-5.4", 1)})
    for user in range(400):
        side, habit = split.route(user), chance.uniform(0.5, 1.5)
        cost, success = {"a": (0.10, 0.6), "b": (0.08, 0.8)}[side.name]
        step = turn(cost * habit, seconds=chance.expovariate(1))
        store.logs.append(str(user), [step, arm(side.name, side.unit), score("done", chance.random() < success)])
    [group] = summarise(store).groups
    cost, done, seconds = map(
        group.arms[1].differences.get, ["cost_per_conversation", "score:done", "seconds_per_request"]
    )
    assert cost.low < -0.02 < cost.high < 0 < done.low < 0.2 < done.high
    assert seconds.low < 0 < seconds.high and not group.warnings


def without_effect(chance, keys, share):
    """Users differ widely, and one user's conversations resemble each other."""
    for key in range(keys):
        assignment = Assignment("ab"[chance.random() < share], str(key), {"a": 1 - share, "b": share})
        habit, mood, visits = chance.lognormvariate(0, 0.8), chance.random(), chance.choice([1, 1, 2, 3, 8])
        for _ in range(visits):
            tally = conversation(assignment, habit * chance.uniform(0.5, 1.5), chance.random() < mood)
            tally.sums |= {"requests": 3, "fallbacks": chance.random() < 0.03}
            yield tally


def coverage(runs, keys, share):
    chance, covered = random.Random(2), {"cost_per_conversation": [], "score:done": [], "fallback_rate": []}
    for _ in range(runs):
        differences = report_of("test", without_effect(chance, keys, share)).groups[0].arms[1].differences
        for name, found in covered.items():
            if differences[name].low is not None:
                found.append(differences[name].low <= 0 <= differences[name].high)
    return {name: sum(found) / len(found) for name, found in covered.items()}


@pytest.mark.slow
def test_with_no_effect_about_95_in_100_intervals_cover_zero():
    # 0.035 is nearly three standard errors of a share of 300 runs.
    assert list(coverage(300, keys=100, share=0.5).values()) == approx([0.95] * 3, abs=0.035)


@pytest.mark.slow
def test_a_small_arm_gives_no_more_false_findings():
    assert min(coverage(200, keys=200, share=0.1).values()) >= 0.93


def test_more_conversations_from_the_same_keys_do_not_narrow_an_interval():
    def difference(repeats):
        logs = [[arm("ab"[key % 2], key), turn(key)] for key in range(30)] * repeats
        return report_of("test", map(tally_of, logs)).groups[0].arms[1].differences["cost_per_conversation"]

    assert difference(10).high == approx(difference(1).high)


def test_the_margin_of_plain_means_is_students():
    sample = [(value, 1) for value in range(10)]
    # The variance of 0 to 9 is 55/6, and t for 18 degrees of freedom is 2.1009.
    assert inference.margin(sample, sample) == approx(2.1009 * (2 * 55 / 6 / 10) ** 0.5, rel=1e-3)


def test_there_is_no_interval_from_few_keys_or_from_values_that_never_vary():
    varied, steady = [(value, 1) for value in range(50)], [(0.1 * count, count) for count in range(1, 50)]
    assert inference.margin(varied, varied[:9]) is None and inference.margin(steady, steady) is None


def test_the_chance_of_a_count_is_exact():
    assert [inference.chance_of_count(count, 10, 0.5) for count in (1, 5, 9)] == approx([22 / 1024, 1, 22 / 1024])


if __name__ == "__main__":
    for count, part in ((100, 0.5), (200, 0.1)):
        print(f"{count} keys, {part:.0%} in the second arm:", coverage(2000, count, part))
