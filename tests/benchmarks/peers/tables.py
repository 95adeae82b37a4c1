"""The figures as tables, each with the targets that it decides."""

import os
import platform
import re
from datetime import date
from importlib.metadata import version
from pathlib import Path

from .pages import Section, Target, table
from .pins import PINS
from .scenario import APIS, INTERACTIONS, MODELS

US, NOT_REACHED = "toolshift", "n/a"
COST_TARGET, CPU_TARGET, INTERACTIONS_CPU_TARGET, IMPORT_TARGET = 1.03, 2, 6, 1 / 3
QUESTIONS = {"kept": "Prefix kept", "told": "Model told", "blocked": "Removed tool blocked", "schema": "Real schema"}


def tally(way, question):
    """How many changes got a yes, out of those where the question arises."""
    answers = [it[question] for model in way["changes"].values() for it in model.values() if it[question] is not None]
    return sum(answers), len(answers)


def _share(yes, asked):
    return f"{yes} of {asked}" if asked else NOT_REACHED


def _kept_on(way, model):
    if model not in way["changes"]:
        return NOT_REACHED
    kept = [kind for kind, outcome in way["changes"][model].items() if outcome["kept"]]
    return "all" if len(kept) == len(way["changes"][model]) else ", ".join(kept) or "none"


def changes(ways):
    totals = [[label, *(_share(*tally(way, question)) for question in QUESTIONS)] for label, way in ways.items()]
    detail = [[label, *(_kept_on(way, model) for model in MODELS)] for label, way in ways.items()]
    tables = table(["Simulated", *QUESTIONS.values()], totals), table(["Prefix kept on", *MODELS.values()], detail)
    ours = {QUESTIONS[question]: tally(ways[US], question) for question in ("kept", "told", "blocked")}
    targets = [Target(name, "always", _share(yes, n), yes == n) for name, (yes, n) in ours.items()]
    return Section("changes", "Tool changes (simulated)", "\n\n".join(tables), targets)


def cost(ways, limits):
    floor = limits["models"]
    rows = [["The limit", *(f"${floor[model]:.2f}" for model in MODELS)]]
    for label, way in ways.items():
        ratios = {model: f"{dollars / floor[model]:.3f}×" for model, dollars in way["cost"].items()}
        rows.append([label, *(ratios.get(model, NOT_REACHED) for model in MODELS)])
    routes = {route: ours / limit for route, (ours, limit) in limits["routes"].items()}
    dearest = max(routes, key=routes.get)
    worst = max(routes[dearest], *(ways[US]["cost"][model] / floor[model] for model in MODELS))
    note = (
        f"Across the {len(routes)} routes of the contract tests that have a price, toolshift costs from "
        f"{min(routes.values()):.3f}× to {routes[dearest]:.3f}× (`{dearest}`)."
    )
    target = Target(
        "Long tool loop: input cost over the limit", f"at most {COST_TARGET}×", f"{worst:.3f}×", worst <= COST_TARGET
    )
    text = f"{table(['Simulated', *MODELS.values()], rows)}\n\n{note}"
    return Section("cost", "Input cost of 40 requests, over the limit (simulated)", text, [target])


def over_bare(timing):
    return timing["cpu"] / timing["bare"]


def _ms(seconds):
    return f"{seconds * 1e3:,.{1 if seconds < 0.01 else 0}f} ms"


def cpu(ways):
    def grid(title, cell):
        timed = {label: way["small"] for label, way in ways.items() if way["small"]}
        rows = [[label, *(cell(it[api]) if api in it else NOT_REACHED for api in APIS)] for label, it in timed.items()]
        return table([title, *APIS.values()], rows)

    later = grid("Each request", lambda timing: f"{over_bare(timing):.1f}× ({_ms(timing['cpu'])})")
    first = grid("Load and first request", lambda timing: _ms(timing["first"]))
    ours = {api: over_bare(timing) for api, timing in ways[US]["small"].items()}
    interactions = ours.pop(INTERACTIONS)
    limits = [
        ("Client CPU over a bare post", max(ours.values()), CPU_TARGET),
        ("The same on Gemini Interactions", interactions, INTERACTIONS_CPU_TARGET),
    ]
    targets = [Target(name, f"at most {most}×", f"{ratio:.1f}×", ratio <= most) for name, ratio, most in limits]
    return Section("cpu", "Client CPU at 1,000 messages and 100 tools", f"{later}\n\n{first}", targets)


def growth(ways):
    shown = {"body": _megabytes, "cpu": _ms, "first": _ms, "memory": _megabytes}
    rows, ours = [], []
    for label, way in ways.items():
        for api, large in way["large"].items():
            grown = {key: large[key] / way["small"][api][key] for key in shown if key in large}
            cells = [f"{show(large[key])} ({grown[key]:.1f}×)" if key in grown else "" for key, show in shown.items()]
            rows.append([label, APIS[api], *cells])
            ours += [grown] if label == US else []
    targets = []
    for key, name in (("cpu", "CPU per request"), ("memory", "Peak memory")):
        worst = max(ours, key=lambda grown: grown[key] / grown["body"])
        found = f"{worst[key]:.1f}×, the body {worst['body']:.1f}×"
        targets.append(
            Target(
                f"{name} at ten times the size",
                "grows no faster than the body",
                found,
                round(worst[key], 1) <= round(worst["body"], 1),
            )
        )
    head = ["Library", "API", "Body", "Each request", "Load and first request", "Peak memory"]
    return Section("growth", "At 10,000 messages and 1,000 tools, with the growth", table(head, rows), targets)


def _megabytes(size):
    return f"{size / 1e6:.1f} MB"


def imports(seconds):
    share = seconds[US] / seconds["pydantic-ai"]
    target = Target("Import time over pydantic-ai's", "at most a third", f"{share:.2f}", share <= IMPORT_TARGET)
    return Section(
        "imports", "CPU to import", table([*seconds], [[f"{it:.2f} s" for it in seconds.values()]]), [target]
    )


def machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    text = (
        f"Timed on {date.today()}: {named[1] if named else platform.machine()}, {os.cpu_count()} cores, "
        f"{platform.system()}, Python {platform.python_version()}."
    )
    return Section("machine", "Machine", text)


def versions():
    packages = [re.split(r"[\[=]", pin)[0] for pin in PINS]
    return Section("versions", "Versions", f"{', '.join(f'{name} {version(name)}' for name in [US, *packages])}.")
