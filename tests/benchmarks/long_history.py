"""How CPU time grows with an imported history: `python -m tests.benchmarks.long_history`."""

import tempfile
import time
from pathlib import Path
from statistics import fmean

from toolshift import Conversation, Store
from toolshift.testing import Simulator

SIZES = (2_000, 20_000)
ROUNDS = 10


def messages(count):
    made = []
    for number in range(count // 4):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "track", "arguments": '{"order": 7}'}}
        made += [
            {"role": "user", "content": f"Where is order {number}?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "In Oslo."},
            {"role": "assistant", "content": "It is in Oslo."},
        ]
    return made


def operations(store, count):
    route, id = Simulator().route("anthropic:claude-opus-5"), str(count)
    chat = store.create(id, route, messages=messages(count), api="openai-chat")
    text = chat.to_json()
    return {
        "from_json": lambda: Conversation.from_json(text, route=route),
        "Store.open": lambda: store.open(id, route=route),
        "to_messages": lambda: chat.to_messages("anthropic"),
        "preview": lambda: chat.preview("And order 8?"),
    }


def seconds(operation, times):
    """The mean of several runs."""
    began = time.process_time()
    for _ in range(times):
        operation()
    return (time.process_time() - began) / times


def measure():
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "chats.db"), cache_bytes=0) as store:
        small, large = (operations(store, count) for count in SIZES)
        print(f"Mean CPU of {ROUNDS} rounds, for {SIZES[0]:,} and {SIZES[1]:,} messages")
        for name in small:
            # Both sizes do the same work in all, so that each pays its share of the rare full garbage collections.
            samples = [(seconds(small[name], SIZES[1] // SIZES[0]), seconds(large[name], 1)) for _ in range(ROUNDS)]
            few, many = map(fmean, zip(*samples, strict=True))
            print(f"  {name}: {1_000 * few:.0f} ms and {1_000 * many:.0f} ms, {many / few:.1f} times as much")


if __name__ == "__main__":
    measure()
