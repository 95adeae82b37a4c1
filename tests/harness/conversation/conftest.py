from contextlib import ExitStack

import pytest

from toolshift import Conversation, Store


@pytest.fixture(params=["json", "store"])
def kept(request, sim, tmp_path):
    """Starts a conversation. It comes with a function that opens its latest state as another process would."""
    route = sim.route("anthropic:claude-opus-5")

    def start(tools=None, **options):
        options["clock"] = sim.clock
        if request.param == "store":
            store = stack.enter_context(Store(tmp_path / "chats.db", cache_bytes=0))
            return store.create("a", route, tools, **options), lambda: store.open("a", tools, route=route, **options)
        chats = [Conversation(route, tools, **options)]

        def reopen():
            chats.append(Conversation.from_json(chats[-1].to_json(), tools, route=route, **options))
            return chats[-1]

        return chats[0], reopen

    with ExitStack() as stack:
        yield start
