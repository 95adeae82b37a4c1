"""Collects an Interactions stream into an interaction."""

from collections import defaultdict
from collections.abc import Sequence

from toolshift_adapters.failures import Failure
from toolshift_adapters.gemini.common import USAGE_IN_EVENTS, UsageFields
from toolshift_adapters.jsons import Json, dumps, parse_object, present, without
from toolshift_adapters.paths import at
from toolshift_adapters.wire import Delta, Pass, StreamAccumulator

USAGE = UsageFields(
    "total_input_tokens", "total_cached_tokens", "total_tool_use_tokens", "total_output_tokens", "total_thought_tokens"
)


class InteractionsAccumulator(StreamAccumulator):
    def __init__(self) -> None:
        self._interaction: Json | None = None
        self._steps: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._calls: dict[int, tuple[int, str]] = {}
        self._usage: object = None

    def feed(self, event: Json) -> Sequence[Delta]:
        for path in USAGE_IN_EVENTS:
            self._usage = at(event, path) or self._usage
        match event.get("event_type"):
            case "step.delta":
                return self._delta(event["index"], event["delta"])
            case "step.start":
                self._steps[event["index"]] = step = dict(event["step"])
                if step.get("type") == "function_call":
                    self._calls[event["index"]] = call = len(self._calls), str(step.get("name"))
                    return [Delta("arguments", dumps(step["arguments"]), *call)] if step.get("arguments") else ()
                contents = (step.get("content") or []) if step.get("type") == "model_output" else []
                return [Delta("text", content["text"]) for content in contents if content.get("text")]
            case "interaction.completed":
                self._interaction = event["interaction"]
            case "error":
                raise Failure(event)
        return ()

    def _delta(self, index: int, delta: Json) -> Sequence[Delta]:
        step = self._steps[index]
        match delta.get("type"):
            case "text":
                self._pieces[index, "content"].append(delta["text"])
                return (Delta("text", delta["text"]),)
            case "thought_summary":
                text = (delta.get("content") or {}).get("text") or ""
                self._pieces[index, "summary"].append(text)
                return (Delta("thinking", text),)
            case "arguments_delta":
                self._pieces[index, "arguments"].append(piece := delta.get("arguments") or "")
                return (Delta("arguments", piece, *self._calls[index]),) if index in self._calls else ()
            case _ if step.get("type") != "model_output":
                step |= without(delta, "type")
        return ()

    def passes_so_far(self) -> Sequence[Pass]:
        return USAGE.passes(self._usage)

    def response(self) -> Json:
        if self._interaction is None:
            raise self.cut_short()
        steps = {index: dict(step) for index, step in self._steps.items()}
        for (index, name), pieces in self._pieces.items():
            text = "".join(pieces)
            if name != "arguments":
                steps[index][name] = [*(steps[index].get(name) or []), {"type": "text", "text": text}]
            elif text:
                parsed = parse_object(text)
                steps[index][name] = text if parsed is None else parsed
        whole = list(steps.values()) or self._interaction.get("steps") or []
        return {**self._interaction, **present(usage=self._usage), "steps": whole}
