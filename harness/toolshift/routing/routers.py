"""Policies that go wherever a route does: `Split`, `Fallback` and functions. They nest."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from toolshift.arguments import expect
from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json, well_formed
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

    def arm(self, conversation_id: str, assignments: Mapping[str, Assigned]) -> "Arm | None":
        """The arm that decides a conversation's system prompt, if it is on any."""
        return None

    def sets_system(self) -> bool:
        """Whether any arm in it has a system prompt of its own."""
        return False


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
        if (chosen := as_router(self.choose(turn))).sets_system():
            raise ConfigError(
                "Cannot take an arm's system prompt from a routing function. Make the split the conversation's route, "
                "and give the function to its arms."
            )
        return chosen.candidates(turn)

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

    def arm(self, conversation_id: str, assignments: Mapping[str, Assigned]) -> "Arm | None":
        return next(filter(None, (router.arm(conversation_id, assignments) for router in self._routers)), None)

    def sets_system(self) -> bool:
        return any(router.sets_system() for router in self._routers)


@dataclass(frozen=True)
class Arm(Router):
    """The side of a `Split` that one key is on."""

    split: str
    name: str
    unit: str = field(repr=False, compare=False)
    """A digest of the key, which may be personal."""
    shares: Mapping[str, float] = field(repr=False, compare=False)
    router: Router = field(repr=False, compare=False)
    system: str | None = field(default=None, repr=False, compare=False)

    def candidates(self, turn: "Turn") -> list[Candidate]:
        assigned = Assigned(**self._assignment())
        return [it._replace(assignments=(assigned, *it.assignments)) for it in self.router.candidates(turn)]

    def routes(self) -> list[Route]:
        return self.router.routes()

    def spec(self) -> Json:
        own = {} if self.system is None else {"system": self.system}
        return {"arm": self._assignment(), "to": self.router.spec(), **own}

    def arm(self, conversation_id: str, assignments: Mapping[str, Assigned]) -> "Arm":
        inner = self.router.arm(conversation_id, assignments)
        return inner if inner and inner.system is not None else self

    def sets_system(self) -> bool:
        return self.system is not None or self.router.sets_system()

    def _assignment(self) -> Json:
        return {"split": self.split, "name": self.name, "unit": self.unit, "shares": dict(self.shares)}


class Split(Router):
    """A weighted, sticky experiment. Used as a route itself, it takes the conversation's id as the key.

    An arm is a route and a weight, and may have a system prompt that stands in for the conversation's own.
    """

    def __init__(self, name: str, arms: "Mapping[str, tuple[RouteLike, float] | tuple[RouteLike, float, str]]") -> None:
        expect("a split's name", name, str, "a string")
        self.name = name
        if not isinstance(arms, Mapping) or not arms:
            raise ConfigError(f"Cannot make the split {name!r} without arms. Write {{arm: (route, weight)}}.")
        for arm, entry in arms.items():
            is_arm = isinstance(arm, str) and isinstance(entry, tuple | list) and len(entry) in (2, 3)
            if not is_arm or not all(isinstance(system, str) for system in entry[2:]):
                raise ConfigError(
                    f"Cannot read the arm {arm!r} of {name!r}. Write it as 'name': (route, weight), or as "
                    "'name': (route, weight, system)."
                )
            if not isinstance(entry[1], int | float) or not 0 < entry[1] < math.inf:
                raise ConfigError(
                    f"Cannot give the arm {arm!r} of {name!r} the weight {entry[1]!r}. "
                    "Use a number above 0, or leave the arm out."
                )
        self._routers = {arm: as_router(entry[0]) for arm, entry in arms.items()}
        self._systems = {arm: well_formed(entry[2]) for arm, entry in arms.items() if len(entry) == 3}
        total = sum(entry[1] for entry in arms.values())
        self.shares = {arm: entry[1] / total for arm, entry in arms.items()}

    def route(self, key: object) -> Arm:
        """The same arm for a key in every process. Changing one weight moves keys only to or from that arm."""
        if not isinstance(key, str | int) and type(key).__str__ is object.__str__:
            raise ConfigError(f"Cannot assign {key!r:.80} to an arm of {self.name!r}. Use a string or a number.")
        # This is weighted rendezvous hashing: each arm scores a hash of the key, and the highest score wins.
        arm = max(self.shares, key=lambda name: self.shares[name] / -math.log(_uniform_hash(self.name, name, str(key))))
        return self._side(arm, _digest(self.name, str(key)).hex()[:24], self.shares)

    def candidates(self, turn: "Turn") -> list[Candidate]:
        return self._side_of(turn.conversation_id, turn.assignment(self.name)).candidates(turn)

    def arm(self, conversation_id: str, assignments: Mapping[str, Assigned]) -> Arm:
        return self._side_of(conversation_id, assignments.get(self.name)).arm(conversation_id, assignments)

    def sets_system(self) -> bool:
        return bool(self._systems) or any(router.sets_system() for router in self._routers.values())

    def routes(self) -> list[Route]:
        return [route for router in self._routers.values() for route in router.routes()]

    def spec(self) -> Json:
        arms = {arm: [self._routers[arm].spec(), share] for arm, share in self.shares.items()}
        return {"split": self.name, "arms": arms | {arm: [*arms[arm], text] for arm, text in self._systems.items()}}

    def _side_of(self, conversation_id: str, assigned: Assigned | None) -> Arm:
        if assigned and assigned.name in self._routers:
            return self._side(assigned.name, assigned.unit, assigned.shares)
        return self.route(conversation_id)

    def _side(self, arm: str, unit: str, shares: Mapping[str, float]) -> Arm:
        return Arm(self.name, arm, unit, shares, self._routers[arm], self._systems.get(arm))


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
        return Arm(**spec["arm"], router=router_from(spec["to"], live), system=spec.get("system"))
    if "split" in spec:
        arms: Json = {arm: (router_from(to, live), *rest) for arm, (to, *rest) in spec["arms"].items()}
        return Split(spec["split"], arms)
    return _FunctionRouter(None)


def _digest(*parts: str) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


def _uniform_hash(*parts: str) -> float:
    """A hash of the parts, uniformly distributed strictly between 0 and 1."""
    return (int.from_bytes(_digest(*parts)[:6]) + 0.5) / 2**48
