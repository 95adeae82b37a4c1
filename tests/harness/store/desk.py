"""Workers that share one conversation, and the ways in which their database can fail."""

from contextlib import ExitStack

from tests.support.rig import extends
from toolshift import Context, Store, StoreUnavailable, ToolSet, tool
from toolshift.store import schema
from toolshift.testing import Simulator, Use
from toolshift_adapters.transcript.events import CallMarked

ID = "chat"


class Desk(ExitStack):
    def __init__(self, url):
        super().__init__()
        self.url, self.sim = url, Simulator()
        self.route = self.sim.route("anthropic:claude-opus-5")
        self.ran, self.unmarked = [], []
        self.in_handler = lambda: None
        self.observer = self.store()

        def look(context: Context) -> str:
            """Look."""
            return self._run(context)

        @tool(confirm=True)
        def pay(context: Context) -> str:
            """Pay."""
            return self._run(context)

        def edit() -> str:
            """Edit."""

        self.tools = ToolSet([look, pay], hidden=[edit])

    def _run(self, context):
        self.ran.append(context.call_id)
        if CallMarked(context.call_id, "started") not in self.stored():
            self.unmarked.append(context.call_id)
        self.in_handler()
        return "Done."

    def store(self, **options):
        return self.enter_context(Store(self.url, **{"wait": 0, **options}))

    def create(self, store=None, **options):
        return (store or self.store()).create(ID, self.route, self.tools, system="Be brief.", **options)

    def open(self, store=None, **options):
        return (store or self.store()).open(ID, self.tools, **{"route": self.route, **options})

    def stored(self):
        return self.observer.logs.read(ID)

    def pending_payment(self, chat):
        self.sim.queue(Use("pay", {}))
        return chat.send("Pay.").pending[0].id

    def expire_leases(self):
        expiry = schema.conversations.update().values(held_until=0)
        self.observer.logs.database.write("expire", lambda connection: connection.execute(expiry))

    def is_free(self):
        with self.open(self.observer).hold():
            return True

    def check(self):
        assert not self.unmarked and len(set(self.ran)) == len(self.ran)
        assert not self.sim.errors and {request.status for request in self.sim.requests} <= {200}

    def check_prefix(self):
        self.check()
        assert len(self.sim.requests) > 1 and all(map(extends, self.sim.requests[1:], self.sim.requests))


class Outage:
    """Fails `length` of a store's writes, from the one numbered `start`. With `landed`, the first commits anyway."""

    def __init__(self, store, start=0, length=1_000, landed=False):
        self.database, self.failing, self.landed, self.count = (
            store.logs.database,
            range(start, start + length),
            landed,
            0,
        )
        self.write, self.database.write = self.database.write, self

    def __call__(self, doing, work):
        number, self.count = self.count, self.count + 1
        if number not in self.failing:
            return self.write(doing, work)
        if self.landed and number == self.failing.start:
            self.write(doing, work)
        raise StoreUnavailable("The database is away.")

    def end(self):
        self.database.write = self.write
