"""What to expect of a conversation, going by how others have used its cache, and what is therefore worth doing."""

from toolshift.planning import lifetimes
from toolshift.planning.inputs import PlanInput
from toolshift.planning.opening_table import unpacked
from toolshift.planning.sharing import Choice, Rates
from toolshift.routing.route import Route
from toolshift_adapters.wire import Writes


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
