import asyncio
import gc
import subprocess
import sys

import pytest

from toolshift import Conversation, MissingKey, Route
from toolshift.routing import first_use

FIRST_ASEND = """
import asyncio, gc, sys, threading, toolshift

def note(event, arguments):
    if event == "import" and threading.current_thread() is threading.main_thread():
        on_the_loop.append(arguments[0])

async def main():
    chat = toolshift.Conversation(toolshift.Route("openai:gpt-5.6-sol", base_url=sys.argv[1], api_key="dummy"))
    sys.addaudithook(note)
    assert (await chat.asend("Hello.")).text

on_the_loop = []
asyncio.run(main())
assert not {name.partition(".")[0] for name in on_the_loop} & {"openai", "anyio", "genai_prices"}, on_the_loop
assert gc.isenabled()
"""


def test_the_first_asend_imports_its_libraries_off_the_event_loop(sim):
    with sim.serve() as url:
        done = subprocess.run([sys.executable, "-c", FIRST_ASEND, f"{url}/v1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("enabled", [True, False])
def test_a_first_use_that_fails_raises_its_error_and_leaves_the_collector_as_it_was(monkeypatch, enabled):
    monkeypatch.setattr(first_use, "_loaded", set())
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(MissingKey):
            asyncio.run(Conversation(Route("openai:gpt-5.6-sol")).asend("Hello."))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
