"""How long llama.cpp spends on the prompt after a tool change, with `template` and with `resend`.

One conversation of about 3,500 tokens is played both ways on one server, for each kind of attention. Times and
counts are the server's own.
"""

import argparse
import sys

import httpx2

from tests.local.llama import ATTENTION, MODEL_ALIAS, SetupError, install, meeting_notes, serve
from toolshift import Conversation, Route, Tool, ToolshiftError

WEEKS = 135
THINGS = ("contact", "invoice", "order", "ticket")


class Timings(httpx2.HTTPTransport):
    """Keeps the `timings` that llama.cpp adds to its latest answer."""

    latest: dict

    def handle_request(self, request):
        response = super().handle_request(request)
        response.read()
        if response.status_code == 200 and request.url.path.endswith("/chat/completions"):
            self.latest = response.json()["timings"]
        return response


def record_tool(verb: str, thing: str) -> Tool:
    identifier = {"type": "string", "description": f"The {thing}'s id."}
    schema = {"type": "object", "properties": {"id": identifier}, "required": ["id"]}
    return Tool(f"{verb}_{thing}", f"{verb.title()} one {thing}.", schema)


def play(url: str, strategy: str) -> dict[str, dict]:
    print(f"Playing the conversation with strategy={strategy!r}", file=sys.stderr, flush=True)
    timings = Timings()
    route = Route(f"llamacpp:{MODEL_ALIAS}", base_url=url, options={"temperature": 0}, transport=timings, timeout=3600)
    tools = [record_tool(verb, thing) for verb in ("archive", "delete", "read") for thing in THINGS]
    chat = Conversation(route, tools, strategy=strategy, on_cache_break="allow", max_tokens=1)
    chat.send(f"{meeting_notes(WEEKS)}\nKeep these notes in mind, and reply OK.")
    # Its name sorts last, which leaves `resend` as much of its prefix as it can have.
    chat.tools.add(record_tool("reopen", "ticket"))
    chat.send("Reopen ticket 41.")
    added = timings.latest
    if (used := chat.steps[-1].changes[0].strategy) != strategy:
        raise SetupError(f"The tool was to go by {strategy}, and went by {used}. The server's template must allow it.")
    chat.tools.remove("delete_order")
    chat.send("What is left to do?")
    return {"add": added, "remove": timings.latest}


def report(ours: dict[str, dict], resent: dict[str, dict]) -> None:
    print(f"{'change':<8}{'strategy':<10}{'prompt':>8}{'cached':>8}{'computed':>10}{'seconds':>9}")
    for change in ours:
        for strategy, timing in (("template", ours[change]), ("resend", resent[change])):
            cached, computed, seconds = timing["cache_n"], timing["prompt_n"], timing["prompt_ms"] / 1000
            print(f"{change:<8}{strategy:<10}{cached + computed:>8}{cached:>8}{computed:>10}{seconds:>9.1f}")
    for change in ours:
        time, tokens = (resent[change][field] / ours[change][field] for field in ("prompt_ms", "prompt_n"))
        print(f"{change}: resend takes {time:.1f}× the prompt time, and computes {tokens:.1f}× the tokens")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.local_prompt_time", description=__doc__)
    parser.add_argument("--base-url", help="a llama.cpp server of your own, in place of the test model")
    if url := parser.parse_args().base_url:
        report(play(url, "template"), play(url, "resend"))
        return
    for attention, flags in ATTENTION.items():
        print(f"\nllama-server {' '.join(flags)}", flush=True)
        with serve(install(), attention=attention) as url:
            report(play(url, "template"), play(url, "resend"))


if __name__ == "__main__":
    try:
        main()
    except (SetupError, ToolshiftError) as error:
        sys.exit(str(error))
