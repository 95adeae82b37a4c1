"""Reads a response as a log or a proxy has saved it."""

import json
from contextlib import suppress
from typing import Any

import httpx2

from toolshift_adapters.api import wire_for
from toolshift_adapters.failures import Failure
from toolshift_adapters.jsons import Json, parse_object, well_formed
from toolshift_capabilities import Api


def whole_response(api: Api, saved: Any) -> Json | None:
    """The response in an object, JSON text, a list of a stream's events, or the text of a stream.

    Gives None for anything else, such as an error or a stream that broke off.
    """
    wire = wire_for(api)
    with suppress(Failure, ValueError, RecursionError):
        if isinstance(saved, str):
            saved = json.loads(saved) if saved.lstrip().startswith(("{", "[")) else _events(saved)
        if isinstance(saved, list):
            accumulator = wire.accumulator()
            for event in saved:
                accumulator.add(event)
            saved = accumulator.finish()
        if isinstance(saved, dict):
            wire.read(response := well_formed(saved))
            return response
    return None


def _events(text: str) -> list[Json]:
    # A log often strips the blank line that ends the last event.
    stream = httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=f"{text}\n\n")
    stream.request = httpx2.Request("POST", "/")
    return [it for event in httpx2.EventSource(stream, max_event_size=None) if (it := parse_object(event.data))]
