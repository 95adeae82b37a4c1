"""Plays the conversation on one route: with a strategy, with `resend`, and at the limit."""

import secrets
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import cast

from toolshift.cli.compare import workspace
from toolshift.cli.compare.figures import Comparison, Play, with_misses_undone
from toolshift.cli.compare.scenario import Cast, Scene
from toolshift.conversation.facade import Conversation
from toolshift.conversation.state.settings import Options
from toolshift.errors import Denied
from toolshift.messages import Call
from toolshift.probe.frugal import lowest_effort
from toolshift.routing.route import Route
from toolshift.testing import Simulator, Use, View
from toolshift.tools.tool import Tool
from toolshift_adapters.jsons import dumps
from toolshift_adapters.lowering.strategies import Preference
from toolshift_adapters.transcript.steps import Step

# These bound what a real model can spend on one turn.
MOST_STEPS = 5
MOST_OUTPUT = 2_048


@dataclass(frozen=True)
class Production:
    scenes: Sequence[Scene]
    catalogue: Sequence[Tool]
    strategy: Preference
    report: Callable[[str], None]

    def simulated(self, route: Route) -> Comparison:
        with _stage(route, self.scenes) as simulated:
            ours = self._play(simulated, self.strategy)
        with _stage(route, self.scenes) as simulated:
            resent = self._play(simulated, "resend")
        unchecked = [replace(it, calls=tuple(replace(call, force=True) for call in it.calls)) for it in self.scenes]
        with _stage(route, unchecked) as simulated:
            limit = [step.usage for step in self._play_at_the_limit(simulated)]
        return Comparison(route.model, Play.of(route, ours), Play.of(route, resent), Play.billed(route, limit))

    def live(self, route: Route) -> Comparison:
        ours, resent = self._play(route, self.strategy), self._play(route, "resend")
        limit = with_misses_undone(route, [step.usage for step in ours])
        return Comparison(route.model, Play.of(route, ours), Play.of(route, resent), Play.billed(route, limit))

    def _play(self, route: Route, strategy: Preference) -> list[Step]:
        actors = Cast(self.catalogue, secrets.token_hex(4))
        chat = Conversation(route, actors.tools(), system=actors.system, **_options(route, strategy))
        for number, scene in enumerate(self.scenes, 1):
            self.report(f"{route}, {strategy}: turn {number} of {len(self.scenes)}")
            if scene.shift:
                actors.make(scene.shift, chat.tools)
            chat.send(scene.message)
            if scene.shift and scene.shift.label == "reveal":
                # A real model may not have called the handler, and both plays must make the same changes.
                chat.tools.add(scene.shift.tool)
        return chat.steps

    def _play_at_the_limit(self, route: Route) -> list[Step]:
        """The same turns with the first tool list throughout. A new definition is paid for once, as bare JSON."""
        actors = Cast(self.catalogue, secrets.token_hex(4))
        later: dict[str, Tool] = {}
        unsent: list[str] = []

        def answer(call: Call) -> None:
            # The loop would refuse a tool that it never offered, so this is the way to put its result in the history.
            if call.name in later:
                raise Denied(later[call.name](**call.arguments))

        # With no change to carry, `resend` declares no dispatcher, loader or placeholder.
        tools = actors.tools()
        tools.add(replace(actors.tool(workspace.record_approval), handler=lambda: f"Recorded.{unsent.pop()}"))
        options = _options(route, "resend")
        options["on_call"] = answer
        chat = Conversation(route, tools, system=actors.system, **options)
        for scene in self.scenes:
            message = scene.message
            if (shift := scene.shift) and shift.function:
                new = later[shift.tool] = actors.tool(shift.function, shift.tool)
                definition = dumps([new.name, new.description, new.parameters]).replace('"', "'")  # Never escaped.
                if shift.label == "reveal":
                    unsent.append(definition)
                else:
                    message += definition
            chat.send(message)
        return chat.steps


def _options(route: Route, strategy: Preference) -> Options:
    return Options(
        strategy=strategy,
        on_cache_break="allow",
        effort=lowest_effort(route),
        max_steps=MOST_STEPS,
        max_tokens=MOST_OUTPUT,
    )


@contextmanager
def _stage(route: Route, scenes: Sequence[Scene]) -> Iterator[Route]:
    """The same model on a new simulator, with an empty cache."""
    moves: deque[Use | str] = deque()
    for scene in scenes:
        moves += [*scene.calls, scene.answer]

    def script(view: View) -> Use | str:
        move = moves.popleft()
        if isinstance(move, Use) and (seen := view.find(move.name)) and seen.via == "delegate":
            moves.extendleft(["Done.", move])
        return move

    simulator = Simulator(script, deployments={route.name: cast(str, route.capabilities.model)}, record=False)
    if route.provider != "litellm":
        yield simulator.route(route.model)
        return
    with simulator.serve() as url:
        yield Route(route.model, base_url=url, api_key="simulated-key", transparent=True, max_retries=0)
