"""Interactions requests and responses."""

from toolshift_adapters.decoding import read_call, stop_for, with_passes
from toolshift_adapters.failures import Failure, error_fields
from toolshift_adapters.gemini import common
from toolshift_adapters.gemini.hosting import InteractionsHosting
from toolshift_adapters.gemini.interactions import history
from toolshift_adapters.gemini.interactions.stream import USAGE, InteractionsAccumulator
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.lowering.dialect import Dialect, all_but
from toolshift_adapters.lowering.items import Item
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.paths import at, put
from toolshift_adapters.transcript.values import ModelPart, Text, Thought
from toolshift_adapters.wire import DecodedResponse, Request, RequestSettings, StreamAccumulator, Wire
from toolshift_capabilities import Profile


class Interactions(Wire):
    dialect = Dialect(
        "gemini", expresses=all_but("tool_references", "hosted_mcp", "effort_in_place"), hosting=InteractionsHosting()
    )
    history_field = "input"

    def encode_messages(self, items: list[Item], profile: Profile) -> list[Json]:
        return history.encode_messages(items)

    def accumulator(self) -> StreamAccumulator:
        return InteractionsAccumulator()

    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        mode, names = common.calling_mode(prompt, settings)
        choice = {"allowed_tools": {"mode": mode, "tools": names}} if names else None if mode == "auto" else mode
        level = settings.level(prompt.table.profile)
        config = present(
            max_output_tokens=settings.max_tokens,
            thinking_level="minimal" if level == "none" else level,
            thinking_summaries="auto" if prompt.table.profile.thinking_text else None,
            tool_choice=choice if prompt.table.real_names else None,
        )
        output = settings.output
        fields = present(
            generation_config=config,
            response_format=output and {"type": "text", "mime_type": "application/json", "schema": output.parameters},
            system_instruction=prompt.system if prompt.system.strip() else None,
            tools=[history.declaration(tool) for tool in prompt.table.declared],
        )
        body = {"model": settings.model, "store": False, **fields, "input": prompt.messages}
        return Request(settings.model, body, {})

    def response_from_failure(self, failure: Failure) -> Json | None:
        code = str(error_fields(failure.body).get("code"))
        return {"status": code, "steps": []} if code in common.FAILURES else None

    def without_reply(self, body: Json, profile: Profile) -> Json | None:
        return put({**body, "store": False}, "generation_config.max_output_tokens", 1)

    def decode(self, response: Json) -> DecodedResponse:
        status, errors = response["status"], response.get("errors") or [response.get("error")]
        if status == "failed" and (code := str(at(errors[0], "code"))) in common.FAILURES:
            status = code
        if status in ("failed", "cancelled", "in_progress", "queued"):
            raise Failure(errors if any(errors) else f"the interaction is {status}")
        raw = tuple(response.get("steps") or ())
        parts: list[ModelPart] = []
        for step in raw:
            match step.get("type"):
                case "model_output":
                    parts += [Text(content["text"]) for content in step.get("content") or [] if content.get("text")]
                case "thought":
                    parts += [Thought(content["text"]) for content in step.get("summary") or [] if content.get("text")]
                case "function_call":
                    parts.append(read_call(step.get("id"), step.get("name"), step.get("arguments")))
        return with_passes(parts, raw, stop_for(status, common.STOPS, parts), USAGE.passes(response.get("usage")))
