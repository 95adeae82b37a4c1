"""A worker process for the test that kills them. It writes down each handler run and each acknowledged write."""

import hashlib
import os
import random
import signal
import sys
from functools import partial
from pathlib import Path

from toolshift import Context, ConversationBusy, Route, Store, ToolSet, tool
from toolshift.testing import Simulator, Use
from toolshift_adapters.transcript.storage import dump_event, load_conversation

MODELS = ["anthropic:claude-opus-5", "openai:gpt-5.6-sol"]
ROUNDS = 2


def digest(events):
    return hashlib.sha256("".join(map(dump_event, events)).encode()).hexdigest()


def write_down(ledger, *words):
    with ledger.open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def route_for(id, provider):
    model = MODELS[int(id) % len(MODELS)]
    url = provider + ("/v1" if model.startswith("openai") else "")
    return Route(model, base_url=url, api_key="dummy", transparent=True)


def tools_for(ledger, chance=None):
    def run(context):
        write_down(ledger, "ran", context.call_id)
        if chance and chance.random() < 0.015:
            os.kill(os.getpid(), signal.SIGKILL)
        return "Done."

    def look(context: Context) -> str:
        """Look."""
        return run(context)

    @tool(confirm=True)
    def pay(context: Context) -> str:
        """Pay."""
        return run(context)

    return ToolSet([look], hidden=[pay])


def next_step(chat):
    """What is left to do, as the log tells it. A round is a message, a call, and an answer."""
    messages = [message for message in chat.messages if message.role != "system"]
    if chat.pending:
        return partial(chat.approve, chat.pending[0].id)
    if messages and (messages[-1].role == "user" or messages[-1].calls):
        return chat.send
    rounds = sum(message.role == "user" for message in messages)
    if rounds == 1 and "pay" not in chat.tools.offered:
        return partial(chat.tools.only, "pay")
    return partial(chat.send, f"{chat.id} {('look', 'pay')[rounds]}") if rounds < ROUNDS else None


def work(url, provider, ledger, seed):
    chance, store = random.Random(seed), Store(url, lease=2, wait=0.02)
    tools, left = tools_for(ledger, chance), list(store.ids())
    while left:
        # All workers draw from the same few, so that they meet.
        id = chance.choice(left[:24])
        try:
            chat = store.open(id, tools, route=route_for(id, provider))
            if next_step(chat) is None:
                left.remove(id)
                continue
            with chat.hold():
                if step := next_step(chat):
                    step()
        except ConversationBusy:
            write_down(ledger, "busy", id)
            continue
        events = load_conversation(chat.to_json())[1]
        write_down(ledger, "stored", id, len(events), digest(events))


def warm_up():
    """Done once by the fork server, so that a killed worker is replaced quickly."""
    Store("postgresql://127.0.0.1/never_connected")
    sim, store = Simulator(), Store(":memory:")
    for model in MODELS:
        sim.queue(Use("look", {}))
        chat = store.create(model, sim.route(model), tools_for(Path(os.devnull)))
        chat.send("Look.")
        load_conversation(store.open(model).to_json())


if "pytest" not in sys.modules:
    warm_up()
