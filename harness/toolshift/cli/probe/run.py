"""States what the probe will cost, runs it, and prints its findings."""

from rich.console import Console
from rich.text import Text

from toolshift.cli import terminal
from toolshift.cli.routes import checked_route
from toolshift.cli.text import dollars, one_line
from toolshift.probe import Probe, ProbeReport
from toolshift.probe.findings import Value
from toolshift.text import counted

_LONGEST_DETAIL = 160
_STYLES = {"works": "green", "inconclusive": "yellow", "not tried": "dim"}


def run(
    model: str, base_url: str | None, *, padding: int | None, max_tokens: int, save: bool, agreed: bool, as_json: bool
) -> None:
    probe = Probe(checked_route(model, base_url), padding=padding, max_tokens=max_tokens)
    _state_the_cost(probe)
    terminal.confirm_spending(agreed=agreed)
    with terminal.progress(logged=True) as progress:
        report = probe.run(lambda what: progress(f"Trying {what}"))
    if as_json:
        terminal.print_json(report.to_dict())
    else:
        _show(terminal.console(), report)
    if save:
        # An empty result would replace what an earlier probe had found.
        saved = f"Saved {counted(len(report.facts), 'fact')} in {report.save()}." if report.facts else None
        terminal.note(saved or "Nothing was shown, so nothing is saved.")
    elif not as_json and any(finding.differs for finding in report.findings):
        terminal.note("Run it with --save to use what differs from the registry.")


def _state_the_cost(probe: Probe) -> None:
    guess = probe.estimate()
    terminal.note(f"Estimated: about {guess.requests} requests, each with {probe.padding:,} tokens of padding.")
    if guess.cost is None:
        terminal.note(f"At worst {guess.most_requests} requests. No price is known for this model.")
    else:
        worst = f"{dollars(guess.most_cost)} for {guess.most_requests} requests"
        terminal.note(f"That costs about {dollars(guess.cost)}, and at worst {worst}.")


def _show(screen: Console, report: ProbeReport) -> None:
    route = report.route
    screen.print(one_line(f"{route} at {route.base_url}" if route.base_url else route.model), style="bold cyan")
    screen.print(report.control, end="\n\n")
    made = terminal.table("fact", "registry", "found", "verdict", "why")
    for column in made.columns[:-1]:
        column.no_wrap = True
    for finding in report.findings:
        detail = one_line(finding.detail)
        made.add_row(
            finding.fact,
            _value_text(finding.registry),
            Text(_value_text(finding.value) + "*" * finding.differs, "bold" if finding.differs else ""),
            Text(finding.verdict, _STYLES.get(finding.verdict, "red")),
            detail[:_LONGEST_DETAIL] + "…" * (len(detail) > _LONGEST_DETAIL),
        )
    screen.print(made)
    screen.print()
    if any(finding.differs for finding in report.findings):
        screen.print("* Differs from the registry.", style="dim")
    price = "" if report.cost is None else f", {dollars(report.cost)} at list prices"
    screen.print(f"Used, as reported: {counted(report.requests, 'request')}, {report.usage.total:,} tokens{price}.")


def _value_text(value: Value | None) -> str:
    return value if isinstance(value, str) else {True: "yes", False: "no", None: "?"}[value]
