"""Keeps what a provider holds for one caller from the others who reach it with the same key."""

import hmac
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from toolshift.gateway.claims import Claims
from toolshift.gateway.effects import Effects, Head, PassOn
from toolshift.gateway.incoming import Incoming, Refused
from toolshift.gateway.matcher import digest, reply_key, scope_of
from toolshift.gateway.memory import LogCache
from toolshift.gateway.proxy_routes import passthrough_of
from toolshift.gateway.references import item_key
from toolshift.routing.route import Route
from toolshift.routing.routers import Router
from toolshift.stepper import Stepper
from toolshift_adapters.endpoint import NO_KEY
from toolshift_adapters.inbound import handles
from toolshift_adapters.jsons import Json
from toolshift_capabilities import Api


@dataclass(frozen=True)
class Sharing:
    """Who shares a gateway."""

    callers: int = 0
    """How many callers have a token. With none, each key is a caller."""
    open_handles: Sequence[str] = ()
    """Patterns for the handles that every caller may use."""

    def guard(self, logs: LogCache, incoming: Incoming, router: Router | None) -> "Guard | None":
        """The guard for a request to a model, if it needs one."""
        if router is None:
            return self.guard_of_forwarded(logs, incoming.caller_name)
        routes = router.routes()
        # Another API is sent no handles but addresses. A routing function lists no routes, and may choose any.
        same_api = [route for route in routes if route.host.api == incoming.target.api]
        if self.callers == 1 or (routes and not same_api):
            return None
        if routes and all(_holds_key(incoming, route) for route in same_api):
            return self.guard_of_forwarded(logs, incoming.caller_name)
        return self._guard_of_lent(logs, incoming, router)

    def check_addresses(self, logs: LogCache, incoming: Incoming, router: Router, body: Json) -> Effects[None]:
        """Raises `Refused` for a link to another's file, which a route on another API would open with its key."""
        api = incoming.target.api
        opening = (it for it in router.routes() if it.host.api != api and it.host.api in handles.OPEN_ADDRESSES)
        if self.callers == 1 or all(_holds_key(incoming, route) for route in opening):
            return
        if addresses := handles.addresses_in(body, api):
            guard = self._guard_of_lent(logs, incoming, router)
            if forbidden := (yield from guard.forbidden(addresses)):
                raise guard.refusal(min(forbidden), 400)

    def _guard_of_lent(self, logs: LogCache, incoming: Incoming, router: Router) -> "Guard":
        scope = scope_of(incoming, passthrough_of(router, incoming.target.api), has_store=logs.store is not None)

        def record_keys(handle: str) -> list[str]:
            return [reply_key(scope, handle), item_key(incoming.caller, handle)]

        return Guard(logs, self, incoming.caller_name if self.callers else incoming.caller, record_keys)

    def guard_of_forwarded(self, logs: LogCache, caller_name: str) -> "Guard | None":
        """Callers who bring their own key are told apart only by their tokens."""
        return Guard(logs, self, caller_name, None) if self.callers > 1 else None


class Guard:
    """Records the handles that a caller is given, and refuses it those of others.

    On a key that is lent to it, a caller may use only what it was given. With a key of its own it may also use what no
    one was given here, such as a file that it uploaded to the provider directly.

    Each handle gets two claims: one says that this caller was given it, and one says who was given it first.
    """

    def __init__(
        self, logs: LogCache, sharing: Sharing, owner: str, record_keys: Callable[[str], list[str]] | None
    ) -> None:
        """`record_keys` is for a lent key. It gives the keys under which the caller's own logs would hold a handle."""
        self._logs, self._claims = logs, Claims(logs)
        self._sharing, self._owner, self._record_keys = sharing, owner, record_keys

    def checked(self, body: Json, api: Api) -> Effects[Json]:
        """The body as it may be sent. Raises `Refused` if it needs a handle that is not the caller's."""
        if self._record_keys and (unwanted := (yield from self.forbidden(handles.dispensable_in(body, api)))):
            body = handles.without_handles(body, api, unwanted)
        named = handles.named_in(body, api)
        if forbidden := (yield from self.forbidden(named)):
            first = next(handle for handle in named if handle in forbidden)
            code = "previous_response_not_found" if first == body.get("previous_response_id") else None
            raise self.refusal(first, 400, code)
        return body

    def refusal(self, handle: str, status: int, code: str | None = None) -> Refused:
        message = (
            f"Cannot use {handle!r:.100}: the provider's key is shared, and there is no record that this caller was "
            "given it. Send the content itself. If it was yours, give toolshift a store, so that it remembers. If it "
            "was made elsewhere, call with the route's own key, or list it in shared_handles."
        )
        return Refused(status, message, code)

    def forbidden(self, named: Iterable[str]) -> Effects[set[str]]:
        patterns = self._sharing.open_handles
        closed = [handle for handle in named if not any(fnmatchcase(handle, pattern) for pattern in patterns)]
        claims = {digest(self._owner, handle): handle for handle in closed}
        own = yield from self._claims.owners(claims, must_know=self._record_keys is not None)
        if not (doubtful := {handle for claim, handle in claims.items() if claim not in own}):
            return set()
        if self._record_keys:
            return (yield from self._logs.blocking(partial(self._not_in_logs, doubtful, self._record_keys)))
        first_owners = yield from self._first_owners(doubtful)
        return {handle for handle, owner in first_owners.items() if owner != self._owner}

    def owns_any(self, named: Iterable[str]) -> Effects[bool]:
        return self._owner in (yield from self._first_owners(named)).values()

    def _first_owners(self, named: Iterable[str]) -> Effects[dict[str, str]]:
        claims = {digest(handle): handle for handle in named}
        owners = yield from self._claims.owners(claims, must_know=False)
        return {claims[claim]: owner for claim, owner in owners.items()}

    def _not_in_logs(self, named: set[str], record_keys: Callable[[str], list[str]]) -> set[str]:
        """A reply that was stored before format 3, or under one caller alone, has a log but no claim."""
        found = self._logs.find([key for handle in named for key in record_keys(handle)])
        return {handle for handle in named if found.keys().isdisjoint(record_keys(handle))}

    def watching(self, effects: Effects[None]) -> Effects[None]:
        """Passes the effects on, and records each handle in the reply before the caller has all of that reply."""
        run = Stepper(effects)
        with closing(effects):
            for effect in run:
                try:
                    if isinstance(effect, PassOn):
                        yield from self._passed_on(effect)
                        continue
                    content = effect.content if isinstance(effect, Head) and effect.status < 300 else effect
                    if isinstance(content, bytes):
                        yield from self._claims.add(self._claims_for(content), self._owner)
                    run.result = yield effect
                except Exception as error:
                    run.error = error

    def _passed_on(self, effect: PassOn) -> Effects[None]:
        received = [] if effect.received is None else effect.received
        try:
            yield PassOn(received)
        except GeneratorExit:
            # A reply that runs in the background lives on at the provider after its caller has hung up.
            self._claims.add_without_waiting(self._claims_for(b"".join(received)), self._owner)
            raise
        yield from self._claims.add(self._claims_for(b"".join(received)), self._owner)

    def _claims_for(self, reply: bytes) -> list[str]:
        issued = handles.issued_in(reply)
        own = [digest(self._owner, handle) for handle in issued]
        return [*own, *map(digest, issued)] if self._sharing.callers else own

    def take(self, issued: Collection[str], *, lasting: bool) -> Effects[None]:
        """Records the handles from another endpoint, but for those that already have an owner."""
        taken = yield from self._first_owners(issued)
        new = [handle for handle in issued if handle not in taken]
        # A caller can choose a name such as files/a1 in its own account, so that must open nothing under a lent key.
        own = [digest(self._owner, handle) for handle in new if "/" not in handle]
        yield from self._claims.add([*own, *map(digest, new)], self._owner, lasting=lasting)


def _holds_key(incoming: Incoming, route: Route) -> bool:
    """Whether the caller has sent the route's own key, with which it could ask the provider itself."""
    key = getattr(route.connection.user_client, "api_key", None) or route.connection.endpoint.key
    if not isinstance(key, str) or key == NO_KEY:
        return False
    return any(hmac.compare_digest(shown.encode(), key.encode()) for shown in incoming.keys)
