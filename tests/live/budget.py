"""The spending cap. Before each request it sets aside the most that the request could cost."""

import json
from contextlib import contextmanager
from decimal import Decimal

import pytest

from toolshift.planning.verdict import as_usage
from toolshift_adapters.failures import Failure
from toolshift_adapters.transcript.values import Usage

MAX_TOKENS = 2_048
"""Every live request is sent with this limit on its output."""
# Tokens are longer than this, even in JSON and lists of numbers, and a provider's tool preamble is shorter.
SHORTEST_TOKEN, LONGEST_PREAMBLE = 2, 1_000


class Budget:
    def __init__(self, cap):
        self.cap, self.spent, self.requests = cap, Decimal(0), 0

    def meter(self, route):
        route.connection = Metered(self, route)
        return route

    @contextmanager
    def paying(self, route, request):
        """Gives a function to call with the response. A request that breaks off is taken to have cost the most."""
        tokens = len(json.dumps(request.body)) // SHORTEST_TOKEN + LONGEST_PREAMBLE
        most = route.cost(as_usage(route, tokens) + Usage(output=MAX_TOKENS))
        if self.spent + most > self.cap:
            pytest.exit(
                f"The next request to {route} could take the ${self.spent:.2f} spent past the cap of ${self.cap}. "
                "Raise LIVE_BUDGET, or name fewer models in LIVE_MODELS.",
                returncode=1,
            )
        self.spent += most
        self.requests += 1

        def settle(response):
            if (usage := route.wire.read(response).usage).prompt:
                self.spent += route.cost(usage) - most

        try:
            yield settle
        except Failure as failure:
            if failure.status in range(400, 500):
                self.spent -= most
            raise


class Metered:
    """Stands in for a route's connection. It has no way to send but the two that it meters."""

    def __init__(self, budget, route):
        self.budget, self.route, self.connection = budget, route, route.connection
        self.secrets = self.connection.secrets
        self.bodies = []

    def send(self, request):
        self.bodies.append(request.body)
        with self.budget.paying(self.route, request) as settle:
            settle(response := self.connection.send(request))
        return response

    def stream(self, request):
        self.bodies.append(request.body)
        accumulator = self.route.wire.accumulator()
        with self.budget.paying(self.route, request) as settle:
            for event in self.connection.stream(request):
                accumulator.add(json.loads(json.dumps(event)))
                yield event
            settle(accumulator.finish())
