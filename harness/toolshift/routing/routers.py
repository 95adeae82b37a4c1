"""Policies that go wherever a route does: `Split`, `Fallback` and functions. They nest."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.events import Assigned
from toolshift_capabilities import ConfigError

if TYPE_CHECKING:
    from toolshift.planning.turn import Turn


class Candidate(NamedTuple):
    route: Route
    assignments: tuple[Assigned, ...] = ()
    """The experiment arms that led here."""


class Backup(Candidate):
    """A candidate that is not the first choice."""


class Router(ABC):
    @abstractmethod
    def candidates(self, turn: "Turn") -> list[Candidate]:
        """The routes for the next request, in the order to try them."""

    @abstractmethod
    def routes(self) -> list[Route]:
        """The routes that are known before any request. A routing function has none."""

    @abstractmethod
    def spec(self) -> Json:
        """The router as JSON, for a saved conversation. `router_from` rebuilds it."""


RouteLike: TypeAlias = str | Route | Router | Callable[["Turn"], "RouteLike"]


@dataclass(frozen=True)
class _Fixed(Router):
    route: Route

    def candidates(self, turn: "Turn") -> list[Candidate]:
        return [Candidate(self.route)]

    def routes(self) -> list[Route]:
        return [self.route]

    def spec(self) -> Json:
        return {"route": self.route.spec()}


@dataclass(frozen=True)
class _FunctionRouter(Router):
    choose: "Callable[[Turn], RouteLike] | None"

    def candidates(self, turn: "Turn") -> list[Candidate]:
        if self.choose is None:
            raise ConfigError(
                "Cannot pick a route: a saved conversation does not hold its routing function. "
                "Pass route= when you restore it, or call switch()."
            )
        return as_router(self.choose(turn)).candidates(turn)

    def routes(self) -> list[Route]:
        return []

    def spec(self) -> Json:
        return {"function": True}


class Fallback(Router):
    """Tries routes in order, moving on after an overload, a rate limit, spent credit, a timeout or an outage.

    A conversation stays on the route that last answered for as long as its cache there is warm.
    """

    def __init__(self, routes: "Sequence[RouteLike]") -> None:
        if not isinstance(routes, list | tuple) or not routes:
            raise ConfigError("Cannot make a Fallback without a list of routes. Give it at least one.")
        self._routers = [as_router(route) for route in routes]

    def candidates(self, turn: "Turn") -> list[Candidate]:
        found = [candidate for router in self._routers for candidate in router.candidates(turn)]
        # A conversation belongs to its first choice's arm, wherever it ends up.
        first, *others = found
        ranked = [first, *(Backup(route, first.assignments or theirs) for route, theirs in others)]
        return sorted(ranked, key=lambda candidate: not turn.is_warm(candidate.route))

    def routes(self) -> list[Route]:
        return [route for router in self._routers for route in router.routes()]

    def spec(self) -> Json:
        return {"fallback": [router.spec() for router in self._routers]}


@dataclass(frozen=True)
class Arm(Router):
    """The side of a `Split` that one key is on."""

    split: str
    name: str
    unit: str = field(repr=False, compare=False)
    """A digest of the key, which may be personal."""
    shares: Mapping[str, float] = field(repr=False, compare=False)
    router: Router = field(repr=False, compare=False)

    def candidates(self, turn: "Turn") -> list[Candidate]:
        assigned = Assigned(**self._assignment())
        return [it._replace(assignments=(assigned, *it.assignments)) for it in self.router.candidates(turn)]

    def routes(self) -> list[Route]:
        return self.router.routes()

    def spec(self) -> Json:
        return {"arm": self._assignment(), "to": self.router.spec()}

    def _assignment(self) -> Json:
        return {"split": self.split, "name": self.name, "unit": self.unit, "shares": dict(self.shares)}


class Split(Router):
    """A weighted, sticky experiment. Used as a route itself, it takes the conversation's id as the key."""

    def __init__(self, name: str, arms: "Mapping[str, tuple[RouteLike, float]]") -> None:
        self.name = name
        if not isinstance(arms, Mapping) or not arms:
            raise ConfigError(f"Cannot make the split {name!r} without arms. Write {{arm: (route, weight)}}.")
        for arm, entry in arms.items():
            if not isinstance(arm, str) or not isinstance(entry, tuple | list) or len(entry) != 2:
                raise ConfigError(f"Cannot read the arm {arm!r} of {name!r}. Write it as 'name': (route, weight).")
            if not isinstance(entry[1], int | float) or not 0 < entry[1] < math.inf:
                raise ConfigError(
                    f"Cannot give the arm {arm!r} of {name!r} the weight {entry[1]!r}. "
                    "Use a number above 0, or leave the arm out."
                )
        self._routers = {arm: as_router(route) for arm, (route, _) in arms.items()}
        total = sum(weight for _, weight in arms.values())
        self.shares = {arm: weight / total for arm, (_, weight) in arms.items()}

    def route(self, key: object) -> Arm:
        """The same arm for a key in every process. Changing one weight moves keys only to or from that arm."""
        if not isinstance(key, str | int) and type(key).__str__ is object.__str__:
            raise ConfigError(f"Cannot assign {key!r:.80} to an arm of {self.name!r}. Use a string or a number.")
        # This is weighted rendezvous hashing: each arm scores a hash of the key, and the highest score wins.
        arm = max(self.shares, key=lambda name: self.shares[name] / -math.log(_uniform_hash(self.name, name, str(key))))
        return Arm(self.name, arm, _digest(self.name, str(key)).hex()[:24], self.shares, self._routers[arm])

    def candidates(self, turn: "Turn") -> list[Candidate]:
        assigned = turn.assignment(self.name)
        if assigned and assigned["name"] in self._routers:
            return Arm(**assigned, router=self._routers[assigned["name"]]).candidates(turn)
        return self.route(turn.conversation_id).candidates(turn)

    def routes(self) -> list[Route]:
        return [route for router in self._routers.values() for route in router.routes()]

    def spec(self) -> Json:
        return {"split": self.name, "arms": {arm: [self._routers[arm].spec(), self.shares[arm]] for arm in self.shares}}


def as_router(route: RouteLike) -> Router:
    if isinstance(route, Router):
        return route
    if isinstance(route, Route):
        return _Fixed(route)
    return _FunctionRouter(route) if callable(route) else _Fixed(Route(route))


def router_from(spec: Json, live: Sequence[Route] = ()) -> Router:
    """Rebuilds a saved router. Matching `live` routes are reused, since they still have their keys and clients."""
    if "route" in spec:
        return _Fixed(next((it for it in live if it.spec() == spec["route"]), None) or Route.from_spec(spec["route"]))
    if "fallback" in spec:
        return Fallback([router_from(inner, live) for inner in spec["fallback"]])
    if "arm" in spec:
        return Arm(**spec["arm"], router=router_from(spec["to"], live))
    if "split" in spec:
        return Split(spec["split"], {arm: (router_from(to, live), share) for arm, (to, share) in spec["arms"].items()})
    return _FunctionRouter(None)


def _digest(*parts: str) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


def _uniform_hash(*parts: str) -> float:
    """A hash of the parts, uniformly distributed strictly between 0 and 1."""
    return (int.from_bytes(_digest(*parts)[:6]) + 0.5) / 2**48
