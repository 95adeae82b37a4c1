"""What Interactions and generateContent share: declarations, signatures, modes and the implicit cache."""

import re
from collections.abc import Collection

from ..answer import Answer
from ..cache import MINUTE, SharedPrefix
from ..prompt import compact, digest
from ..signatures import decoded, sign
from ..wire import Account, Json, ParsedRequest, Rejection, Request, first_repeat, unknown_key
from .long_decode import MOST_TOKENS, MOST_TOKENS_STREAMED, Unfinished, split
from .models import find_model

WINDOW = 1_048_576
TAIL = 2050
LEAST_DEADLINE = 10
LIFETIME = 7 * MINUTE
BYPASSES = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
NAMES = {
    "gemini": re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"),
    "vertex": re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}"),
}
PARAMETER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
MOST_FUNCTIONS = {"gemini": 512, "vertex": 128}


class GeminiRequest(ParsedRequest):
    def __init__(self, request: Request, account: Account) -> None:
        super().__init__(request, account)
        self.checks = not account.lax
        if self.checks and not request.key:
            status = 400 if (request.api, request.platform) == ("generate", "gemini") else 401
            raise Rejection("API key not valid. Please pass a valid API key.", status, code="authentication")
        self.model = find_model(request, account)
        self.model_id = self.model.id
        self.thinks = self.model.generation >= 2.5
        self.cache_rule = SharedPrefix(
            self.model.cache_minimum, LIFETIME, tail=TAIL if self.model.generation >= 4 else 0
        )
        self.steps: list[Json] = []
        self._read_deadline(request.headers.get("x-server-timeout"))

    def _read_deadline(self, seconds: str | None) -> None:
        if seconds is None or not self.checks:
            return
        if not seconds.isdecimal():
            raise Rejection(f"Invalid X-Server-Timeout: {seconds}")
        self.deadline = int(seconds)
        if self.deadline < LEAST_DEADLINE and self.request.platform == "gemini":
            raise Rejection(
                f"Manually set deadline {seconds}s is too short. Minimum allowed deadline is {LEAST_DEADLINE}s."
            )

    def within_request(self, answer: Answer) -> Answer:
        if self.model.generation < 4:
            return answer
        room = self.account.output_per_request or (MOST_TOKENS_STREAMED if self.request.stream else MOST_TOKENS)
        first, rest = split(answer, room)
        if rest:
            self.account.stored.keep(rest.id, Unfinished(rest, self.prompt.segments, self.steps))
        return first

    def unfinished(self, token: str) -> Unfinished:
        if not isinstance(found := self.account.stored.items.get(token), Unfinished):
            raise Rejection("The continuation token is not valid.")
        return found

    def resume(self, token: str | None) -> None:
        if token:
            self.resumed, prompt, _ = self.unfinished(token)
            if prompt != self.prompt.segments:
                raise Rejection("A continuation must repeat the request that its token came from.")

    def signature(self, seed: str) -> str:
        return sign(f"google-{self.request.platform}", self.model.id, seed)

    def check_signature(self, signature: str) -> None:
        """Reports differ on whether one Gemini model takes another's signatures, so here none does."""
        if signature in BYPASSES or decoded(signature) in BYPASSES:
            return
        corrupted = Rejection("Corrupted thought signature.")
        claims = self.account.verify(signature, f"google-{self.request.platform}", corrupted)
        if claims and claims[0] != self.model.id:
            raise Rejection(f"Invalid thought signature: it was made by {claims[0]}.")

    def require_signature(self, name: str, position: int) -> None:
        if self.model.generation >= 3:
            raise Rejection(
                "Function call is missing a thought_signature in functionCall parts. This is required for tools to "
                "work correctly, and missing thought_signature may lead to degraded model performance. Additional "
                f"data, function call `default_api:{name}` , position {position}. Please refer to "
                "https://ai.google.dev/gemini-api/docs/thought-signatures for more details."
            )

    def check_known(self, block: Json, known: Collection[str], path: str = "") -> None:
        if self.checks and (extra := unknown_key(block, known)):
            place = f" at '{path}'" if path else ""
            message = f'Invalid JSON payload received. Unknown name "{extra}"{place}: Cannot find field.'
            raise Rejection(message, code="parameter_unknown")

    def check_function(self, name: str, schema: Json | None, path: str) -> None:
        if self.checks and not NAMES[self.request.platform].fullmatch(name):
            raise Rejection(
                f"* {path}.name: Invalid function name. Must start with a letter or an underscore. Must be "
                "alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-)."
            )
        if self.checks and schema and str(schema.get("type")).lower() != "object":
            raise Rejection(f"* {path}.parameters: the schema of function `{name}` should be of type OBJECT.")
        for parameter in (schema or {}).get("properties") or ():
            if self.checks and not PARAMETER_NAME.fullmatch(parameter):
                raise Rejection(
                    f"* {path}.parameters: Invalid parameter name `{parameter}`. Must match {PARAMETER_NAME.pattern}."
                )

    def check_function_names(self, names: list[str]) -> None:
        if repeated := first_repeat(names):
            raise Rejection(f"Duplicate function declaration found: {repeated}")
        if self.checks and len(names) > (most := MOST_FUNCTIONS[self.request.platform]):
            raise Rejection(f"At most {most} function declarations can be specified.")

    def check_thinking_level(self, level: str | None) -> None:
        if self.checks and level and level.lower() not in self.model.thinking_levels:
            raise Rejection(f"Thinking level {level.upper()} is not supported for this model.")

    def check_ending(self, ends_with_model: bool) -> None:
        if ends_with_model and self.model.generation >= 3.6:
            raise Rejection("Requests ending with a model turn are not supported.")

    def open_prompt(self, system: list[str], tools: list[Json], allowed: list[str] | None, schema: Json | None) -> None:
        """Starts the prompt. Any change here misses the cache, since the order of these parts is not known."""
        self.prompt.setting("model", self.model.id)
        if self.checks:
            self.prompt.setting("settings", digest(compact([system, tools, allowed or None, schema])))
        for tool in tools:
            self.prompt.add("tool", tool)
        for text in system:
            self.prompt.add("system prompt", text)
            self.context.system(text)
        self.context.output_schema = schema

    def restrict(self, mode: str, allowed: list[str] | None) -> None:
        mode = mode.lower()
        if allowed and mode not in (("any",) if self.request.platform == "vertex" else ("any", "validated")):
            raise Rejection("Please set allowed_function_names only when function calling mode is ANY.")
        if unknown := [name for name in allowed or [] if name not in self.context.offered]:
            raise Rejection(f"Allowed function name `{unknown[0]}` is not among the function declarations.")
        self.context.mask = set() if mode == "none" else set(allowed) if allowed else None
        self.context.must_call = mode == "any"

    def check_size(self) -> None:
        if self.checks and self.prompt.tokens > WINDOW and self.request.action != "count":
            raise Rejection(
                f"The input token count ({self.prompt.tokens}) exceeds the maximum number of tokens allowed ({WINDOW})."
            )
