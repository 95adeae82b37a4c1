"""Draws the chat. The model's words go to stdout, and everything else to stderr."""

import sys
from collections.abc import Sequence

from rich.text import Text

from toolshift.cli import terminal
from toolshift.cli.text import dollars, escape_controls, one_line
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.messages import Call
from toolshift.text import listed
from toolshift_adapters.jsons import dumps
from toolshift_adapters.transcript.steps import Change, Step, total_cost
from toolshift_adapters.transcript.values import Usage

_MOST_SHOWN = 1_000


class Screen:
    def __init__(self) -> None:
        self.console = terminal.console(stderr=True)
        self._mid_line = False
        self._status = self.console.status("")

    def wait(self, what: str) -> None:
        if self.console.is_terminal:
            self._status.update(Text(what, "dim"))
            self._status.start()

    def clear_status(self) -> None:
        """Stops the spinner and ends the model's unfinished line, so that what follows starts on a line of its own."""
        self._status.stop()
        if self._mid_line:
            print(flush=True)
        self._mid_line = False

    def note(self, text: str, style: str = "dim") -> None:
        self.clear_status()
        self.console.print(escape_controls(text), style=style)

    def show(self, event: StreamEvent) -> None:
        if event.type == "text" and event.text:
            self._status.stop()
            sys.stdout.write(escape_controls(event.text))
            sys.stdout.flush()
            self._mid_line = not event.text.endswith("\n")
        elif event.type == "tools_changed":
            self._changes(event.changes)
            self.wait("Waiting for the model")
        elif event.type == "restart":
            self.note("The reply starts again.")
        elif event.type == "call" and event.call:
            self._brief(f"→ {event.call.name} {dumps(event.call.arguments)}", "cyan")
            self.wait("Running")
        elif event.type == "result" and event.call:
            self._result(event.call)
            self.wait("Waiting for the model")

    def show_usage(self, steps: Sequence[Step]) -> None:
        for reason in (reason for step in steps for reason in step.reasons if reason.lost != "nothing"):
            self.note(f"{reason.what}.", "yellow")
        if steps:
            self.note(usage_line(steps))

    def _changes(self, changes: Sequence[Change]) -> None:
        for kind, strategy in dict.fromkeys((change.kind, change.strategy) for change in changes):
            names = [change.tool for change in changes if (change.kind, change.strategy) == (kind, strategy)]
            self.note(f"{kind} {listed(names)} ({strategy})", "magenta")

    def _result(self, call: Call) -> None:
        outcome = "" if call.status == "ok" else f"{call.status}: "
        self._brief(f"← {outcome}{call.result or '(no text)'}", "yellow" if outcome else "dim")

    def _brief(self, text: str, style: str) -> None:
        self.clear_status()
        self.console.print(one_line(text[:_MOST_SHOWN]), style=style, no_wrap=True, overflow="ellipsis")


def usage_line(steps: Sequence[Step]) -> str:
    usage = sum((step.usage for step in steps), Usage())
    if not usage.prompt:
        return "The server reported no token counts."
    cached = f"{usage.cache_read:,} of {usage.prompt:,} input tokens cached ({usage.cache_read / usage.prompt:.0%})"
    cost = total_cost(step.cost for step in steps)
    return f"{cached} · {usage.output:,} out" + ("" if cost is None else f" · {dollars(cost)}")
