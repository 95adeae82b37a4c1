"""The workloads' bills as tables: toolshift beside doing nothing, and beside the peers."""

from statistics import geometric_mean

from .pages import Section, Target, table
from .scenario import DEFAULT_MODELS
from .tables import US
from .workloads import CASES, IS_REAL, PEER_CASES

COST_TARGET, SAVING_TARGET = 1.10, 0.10


def over_nothing(ways, way, names=PEER_CASES):
    """For each workload and each model that the way reaches, its bill over that of doing nothing."""
    ours = ways[US]["traffic"]
    return {
        name: {model: run["cost"] / ours[name][model]["nothing"] for model, run in way["traffic"][name].items()}
        for name in names
    }


def sections(ways):
    return [_beside_nothing(ways), _beside_peers(ways), _savings(ways[US]["traffic"])]


def _beside_nothing(ways):
    ratios = over_nothing(ways, ways[US], CASES)
    rows = [
        [name, *(f"{ratios[name][model]:.2f}× of ${run['nothing']:.2f}" for model, run in row.items())]
        for name, row in ways[US]["traffic"].items()
    ]
    tools = "the real servers' definitions" if IS_REAL else "made-up definitions, in place of the real servers'"
    text = f"{table(['Simulated', *DEFAULT_MODELS.values()], rows)}\n\nThis run used {tools}."
    worst = max(ratio for row in ratios.values() for ratio in row.values())
    target = Target(
        "Other traffic: cost over doing nothing", f"at most {COST_TARGET:.2f}×", f"{worst:.3f}×", worst <= COST_TARGET
    )
    return Section("traffic", "toolshift's bill over that of doing nothing (simulated)", text, [target])


def _beside_peers(ways):
    rows = []
    for label, way in ways.items():
        ratios = over_nothing(ways, way)
        cells = [_spread(ratios[name].values(), way["traffic"][name].values()) for name in PEER_CASES]
        every = [ratio for row in ratios.values() for ratio in row.values()]
        rows.append([label, *cells, f"{geometric_mean(every):.2f}"])
    text = table(["Simulated", *PEER_CASES, "Geometric mean"], rows)
    return Section("traffic-peers", "Each bill over doing nothing, from the best model to the worst (simulated)", text)


def _spread(ratios, runs):
    ends = dict.fromkeys(f"{ratio:.2f}" for ratio in (min(ratios), max(ratios)))
    return " to ".join(ends) + " †" * any(run.get("searched") for run in runs)


def _savings(ours):
    rows, errors = [], []
    for name in (name for name, case in CASES.items() if case.through_shim):
        pairs = [(run["reported"], run["nothing"] - run["cost"]) for run in ours[name].values()]
        rows.append([name, *(f"{_dollars(reported)} for {_dollars(true)}" for reported, true in pairs)])
        # A saving near zero has no meaningful relative error, so it counts as a cent.
        errors += [abs(reported - true) / max(abs(true), 0.01) for reported, true in pairs]
    wanted, worst = f"at most {SAVING_TARGET:.0%}", max(errors)
    target = Target("Error in the shim's reported saving", wanted, f"{worst:.0%}", worst <= SAVING_TARGET)
    text = table(["Simulated", *DEFAULT_MODELS.values()], rows)
    return Section("savings", "The shim's reported saving, and the true one (simulated)", text, [target])


def _dollars(amount):
    return f"{'-' * (round(amount, 4) < 0)}${abs(amount):.4f}"
