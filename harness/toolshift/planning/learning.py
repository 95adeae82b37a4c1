"""Adds what an answered request has shown to its cache's table of openings, and acts on how that cache is used."""

from typing import TYPE_CHECKING

from toolshift.planning import lifetimes
from toolshift.planning.inputs import PlanInput
from toolshift.planning.opening_table import OpeningTable, Seen, unpacked
from toolshift.planning.sharing import Choice, Rates, caches_rest
from toolshift.routing.route import Route
from toolshift_adapters.transcript.cache_use import was_hit
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import Stop
from toolshift_adapters.wire import Writes

if TYPE_CHECKING:
    from toolshift.planning.attempt import Attempt


def writes(given: PlanInput, route: Route, choice: Choice) -> Writes:
    """How much of a conversation's first request is worth the price of writing it to the cache."""
    if route.capabilities.profile.cache != "markers" or given.skips_markers == "never":
        return "all"
    traffic = given.openings.table(route).traffic
    if traffic.continued_at is None or traffic.continued > traffic.begun / 2:
        return "all"
    # Until a lifetime has passed, the conversations that seem to have ended may only be slow.
    if given.skips_markers == "in_time" and given.clock() - traffic.continued_at <= lifetimes.counted_on(route):
        return "all"
    if pays_to_write(given, route, choice):
        return "all"
    rates = Rates.of(route)
    return "opening" if choice.reads * (rates.plain - rates.read) > rates.write - rates.plain else "nothing"


def pays_to_write(given: PlanInput, route: Route, choice: Choice) -> bool:
    """Whether enough conversations have a second request for it to pay that the first is written to the cache."""
    traffic, rates = given.openings.table(route).traffic, Rates.of(route)
    saving, premium = rates.write - rates.read, rates.write - rates.plain
    # A conversation with tools is likelier to go on, so it takes more to conclude that none does.
    doubt = 1 if choice.opening.has_tools else 0.5
    return saving * (traffic.continued + doubt) / (traffic.begun + 1) >= premium


def has_varying_system(given: PlanInput, route: Route, choice: Choice) -> bool:
    """Whether a recent conversation, which may be this one, began with these tools and another system prompt."""
    opening = choice.opening
    begun = (seen for _, seen in given.openings.table(route).rows() if seen.arrivals)
    others = (seen for seen in begun if seen.lines != opening.lines.tobytes())
    return any(opening.tools == set(unpacked(seen.tools)) for seen in others)


def may_go_on_by_id(given: PlanInput, route: Route) -> bool:
    """Whether the next request may name this one's stored reply.

    That request may reach a process that has no log of this one. It would then send the whole opening, on top of the
    parts that a shared start has put in the stored history, and providers reject a tool that is declared twice.
    """
    if given.stored_on != route.host.api:
        return False
    return given.follow_up == "by_id" or given.openings.table(route).traffic.follow_ups != {"whole_history"}


def may_take_new_prefix(given: PlanInput, route: Route) -> bool:
    """Whether what other workers know is likely to matter to the next request."""
    log = given.log
    position = log.baselines.get(route.key)
    if position is None or log.compacted_at > position:
        return given.strategy == "auto"
    return given.clock() - log.cache.read_at.get(position, 0) > lifetimes.counted_on(route)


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
