"""Adds what an answered request has shown to its cache's table of openings."""

from typing import TYPE_CHECKING

from toolshift.planning import lifetimes
from toolshift.planning.inputs import PlanInput
from toolshift.planning.opening_table import OpeningTable, Seen
from toolshift.planning.sharing import Choice, caches_rest
from toolshift_adapters.transcript.cache_use import was_hit
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import Stop

if TYPE_CHECKING:
    from toolshift.planning.attempt import Attempt


def note(given: PlanInput, attempt: "Attempt", step: Step, stop: Stop) -> None:
    """Call it before the turn is logged."""
    table = given.openings.table(attempt.route)
    if given.follow_up:
        table.note_follow_up(given.follow_up)
    if attempt.choice:
        _note_new_prefix(given, attempt, attempt.choice, table, step)
        # The request with the results is certain, though it may be slow to come, or go to another worker.
        if stop == "calls":
            table.note_continued(step.at)
        given.openings.grew(attempt.route, table)
    else:
        _note_later_request(given, attempt, table, step)
    given.openings.share(table)


def _note_later_request(given: PlanInput, attempt: "Attempt", table: OpeningTable, step: Step) -> None:
    if start := attempt.renderer.baseline.start:
        table.note_read(start.key, step.at)
    cache, position = given.log.cache, attempt.renderer.position
    if (previous := cache.turns.get(position)) is None:
        return
    idle = step.at - cache.read_at[position]
    is_second = previous.step.baseline in ("new", "shared") and previous.stop != "calls"
    if is_second and idle <= lifetimes.counted_on(attempt.route):
        table.note_continued(step.at)
    is_telling = idle > lifetimes.ASSUMED_LIFETIME and previous.factors == attempt.factors
    if is_telling and not step.estimated and lifetimes.stated(attempt.route) is None:
        hit = was_hit(previous.step, step, attempt.renderer.baseline, idle)
        if hit or (hit is False and attempt.renderer.baseline.profile.cache != "unknown"):
            table.note_pause(idle, was_hit=hit)


def _note_new_prefix(given: PlanInput, attempt: "Attempt", choice: Choice, table: OpeningTable, step: Step) -> None:
    opening = choice.opening
    if attempt.route.key not in given.log.baselines:
        table.note_begun(step.at)
        keeps_rest = attempt.writes == "all" and choice.part.lines and caches_rest(choice.part, attempt.route)
        started_on = choice.start.key if keeps_rest and not choice.is_whole else ""
        arrival = Seen(opening.frame, *opening.packed(opening.whole), arrivals=(step.at,), started_on=started_on)
        table.add(opening.key(opening.whole), arrival)
    if attempt.writes != "nothing" and attempt.renderer.baseline.start:
        sent = Seen(opening.frame, *opening.packed(choice.part), read_at=step.at, ttl=choice.start.ttl)
        table.add(choice.start.key, sent)
