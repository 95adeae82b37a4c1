"""Limits on what a conversation may spend, its children included. They are checked before each request."""

from toolshift.conversation.session import Session
from toolshift.routing.route import Route
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.transcript.values import Usage


def is_spent(session: Session) -> bool:
    for member in session.lineage():
        log, most_cost, most_tokens = member.log, member.options["max_cost"], member.options["max_total_tokens"]
        if most_tokens and log.usage.total >= most_tokens:
            return True
        if most_cost and log.cost is None:
            raise _unpriced("a route that this conversation has used")
        if most_cost and log.cost and log.cost >= most_cost:
            return True
    return False


def check_price(session: Session, route: Route) -> None:
    if any(member.options["max_cost"] for member in session.lineage()) and route.cost(Usage()) is None:
        raise _unpriced(route.model)


def _unpriced(what: str) -> Unsupported:
    return Unsupported(f"Cannot keep to max_cost: there is no price for {what}. Use max_total_tokens.")
