"""Routes as the shim uses them: each with a wire that carries the caller's request."""

from functools import lru_cache

from toolshift.gateway.incoming import Target
from toolshift.gateway.upkeep import Upkeep
from toolshift.planning.baselines import Rebasing
from toolshift.planning.turn import Turn, apart
from toolshift.routing.route import Route
from toolshift.routing.routers import Candidate, Router
from toolshift_adapters.inbound.values import Passthrough
from toolshift_adapters.inbound.wires import PassthroughWire, RequestContext, TranslatingWire
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.events import Event
from toolshift_adapters.transcript.steps import Reason
from toolshift_adapters.wire import Wire
from toolshift_capabilities import Api


class Leg(Rebasing):
    def __init__(self, route: Route, context: RequestContext, upkeep: Upkeep, *, is_callers: bool) -> None:
        """`is_callers` marks the provider that the caller addressed, which only the caller's own client reaches."""
        vars(self).update(vars(route), key=route.key, issuer=route.issuer)
        self.route, self.is_callers, self._upkeep = route, is_callers, upkeep
        self.is_same_api = route.host.api == context.codec.api
        self._wire: Wire = (
            PassthroughWire(
                route.wire, context, is_callers=is_callers, has_state=is_callers or route.capabilities.known
            )
            if self.is_same_api
            else TranslatingWire(route.wire, context, route.host.api)
        )

    @property
    def wire(self) -> Wire:
        return self._wire

    @property
    def secrets(self) -> tuple[str, ...]:
        return () if self.is_callers else self.route.secrets

    def why_rebase(self, events: list[Event], position: int) -> Reason | None:
        return self._upkeep.why_rebase(self.route, events, position)


class Legs(Router):
    def __init__(self, router: Router, context: RequestContext, *, is_callers: bool) -> None:
        self._router, self._context, self._is_callers = router, context, is_callers
        self.upkeep = Upkeep(context)

    def candidates(self, turn: Turn) -> list[Candidate]:
        # A routing function may preview any route, which must not touch what the legs have rendered.
        found = self._router.candidates(apart(turn))
        return [it._replace(route=self._leg(it.route)) for it in found]

    def _leg(self, route: Route) -> Leg:
        return Leg(route, self._context, self.upkeep, is_callers=self._is_callers)

    def routes(self) -> list[Route]:
        return self._router.routes()

    def spec(self) -> Json:
        return self._router.spec()


@lru_cache(maxsize=256)
def callers_route(target: Target, model: str, transparent: bool) -> Route:
    return Route(f"{target.provider}:{model}", base_url=target.base_url, transparent=transparent)


def passthrough_of(router: Router | None, api: Api) -> Passthrough:
    """No router is the caller's own provider, which is sent whatever the caller wrote."""
    routes = router.routes() if router else []
    if router and (not routes or any(route.host.api != api for route in routes)):
        return Passthrough()
    profiles = [route.capabilities.profile for route in routes]
    return Passthrough(
        api=True,
        # Gemini takes one system step before a user's message, so the caller's must be merged with ours.
        system_messages=api != "interactions" and all(profile.system_messages for profile in profiles),
        hosted_search=all(profile.hosted_search for profile in profiles),
    )
