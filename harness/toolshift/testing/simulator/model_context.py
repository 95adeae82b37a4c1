"""Follows a request from top to bottom, as a model would, to learn what is said and what can be called."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .view import Result, View, VisibleTool, find_tool, wire_spelling

DISPATCHERS = ("call_tool", "delegate")
TAGS = ("tool_changes", "system_instruction")


class ModelContext:
    """What the model knows at one point of a request. The readers update it as they go through the history."""

    def __init__(self) -> None:
        self.offered: dict[str, VisibleTool] = {}
        self.deferred: dict[str, VisibleTool] = {}
        self.removed: set[str] = set()
        self.mask: set[str] | None = None
        self.grammar: dict[str, Any] | None = None
        """The schema of each tool that the server lets the model call, where its template prints another list."""
        self.must_call = False
        self.hosted_search: str | None = None
        self.output_schema: Mapping[str, Any] | None = None
        self.cannot_call = ""
        """Why the model can call no tool at all, if that is so."""
        self.media: list[str] = []
        self.texts: list[str] = []
        self._announced: dict[str, VisibleTool] = {}
        self._withdrawn: set[str] = set()
        self._instructions: list[str] = []
        self._results: list[Result] = []
        self._last_user_text = ""
        self._turns = 0
        self.effort: str | None = None
        self._in_model_turn = False

    def declare(self, tool: VisibleTool, *, deferred: bool = False) -> None:
        (self.deferred if deferred else self.offered)[tool.key] = tool

    def add(self, tool: VisibleTool) -> None:
        """Offers a tool by a native addition or a search result, which overrides earlier notices about its name."""
        self.offered[tool.key] = tool
        self._announced.pop(tool.key, None)
        self._withdrawn.discard(tool.key)
        self.removed.discard(tool.key)

    def remove(self, key: str) -> None:
        self.offered.pop(key, None)
        self.removed.add(key)
        if key in self._announced:
            self._withdrawn.add(key)

    def system(self, text: str) -> None:
        self._in_model_turn = False
        if prose := self._read(text):
            self._instructions.append(prose)

    def user(self, text: str) -> None:
        self._in_model_turn = False
        if prose := self._read(text):
            self._last_user_text = prose

    def model(self, text: str = "") -> None:
        if not self._in_model_turn:
            self._turns += 1
            self._results.clear()
        self._in_model_turn = True
        if text:
            self.texts.append(text)

    def result(self, name: str, text: str, is_error: bool = False, *, holds_notices: bool = False) -> None:
        """A result is only data, except on servers whose roles must alternate, where notices stand at its end."""
        self._in_model_turn = False
        self.texts += [] if holds_notices else [text]
        self._results.append(Result(name, self._read(text) if holds_notices else text, is_error))

    def callable(self) -> dict[str, VisibleTool]:
        if self.cannot_call:
            return {}
        direct = {
            key: tool
            for key, tool in self.offered.items()
            if key not in self._withdrawn and key not in self._announced and self._passes_mask(tool)
            if self._in_grammar(key, tool)
        }
        indirect = {k: tool for k, tool in self._announced.items() if k not in self._withdrawn and tool.via in direct}
        return direct | indirect

    def _in_grammar(self, key: str, tool: VisibleTool) -> bool:
        """The grammar may be wider than the schema that the model read, but must have the same parameters."""
        if self.grammar is None or key not in self.grammar:
            return self.grammar is None
        compiled, read = (set((it or {}).get("properties", ())) for it in (self.grammar[key], tool.parameters))
        return compiled == read

    def why_not(self, name: str) -> str:
        known = self.deferred | self.offered | self._announced
        tool = find_tool(known, name)
        if tool is None:
            return "it was removed" if {name, wire_spelling(name)} & self.removed else "it was never shown"
        if self.cannot_call:
            return self.cannot_call
        if tool.key in self._withdrawn:
            return "a notice withdrew it"
        if tool.via in DISPATCHERS:
            return f"it was announced as text, but {tool.via} is not callable"
        if tool.key in self.offered:
            return "the tool choice masks it" if self.grammar is None else "the request's tools lack that definition"
        return "it was removed" if tool.key in self.removed else "it is deferred and nothing has loaded it"

    def view(self, model: str) -> View:
        return View(
            tools=self.callable(),
            texts=tuple(self.texts),
            instructions=tuple(self._instructions),
            last_user_text=self._last_user_text,
            results=tuple(self._results),
            turn=self._turns,
            model=model,
            media=tuple(self.media),
            output_schema=self.output_schema,
            must_call=self.must_call,
            effort=self.effort,
        )

    def search(self, query: str, limit: int) -> list[VisibleTool]:
        """Load the deferred tools that match: by regular expression, or else by name or shared words."""
        if self.hosted_search == "regex":
            found = [tool for tool in self.deferred.values() if re.search(query, _searched(tool), re.IGNORECASE)]
        elif named := find_tool(self.deferred, query):
            found = [named]
        else:
            words = _words(query)
            scores = {key: len(words & _words(_searched(tool))) for key, tool in self.deferred.items()}
            found = [self.deferred[key] for key in sorted(scores, key=lambda key: -scores[key]) if scores[key]]
        loaded = [replace(tool, via="loaded") for tool in found[:limit]]
        for tool in loaded:
            self.add(tool)
        return loaded

    def _passes_mask(self, tool: VisibleTool) -> bool:
        return self.mask is None or tool.key in self.mask or f"{tool.group}.*" in self.mask

    def _read(self, text: str) -> str:
        """Take in the tagged blocks that end `text`, and return the prose before them."""
        self.texts.append(text)
        prose, blocks = _split_tagged(text)
        for tag, content in blocks:
            if tag == "system_instruction":
                self._instructions.append(content.strip())
            else:
                for label, value in _notice_lines(content):
                    self._follow(label, value)
        return prose

    def _follow(self, label: str, value: Any) -> None:
        if tool := _announced(label, value):
            self._announced[tool.name] = tool
            self._withdrawn.discard(tool.name)
        elif label == "" and (function := value.get("function")):
            if self.grammar is not None or function["name"] in self.offered:
                self.add(VisibleTool(function["name"], function["description"], function["parameters"], "added"))
        elif label == "Removed" and isinstance(value, list):
            self._withdrawn.update(self._known_as(str(name)) for name in value)
        elif label == "Available again" and isinstance(value, list):
            self._withdrawn.difference_update(self._known_as(str(name)) for name in value)

    def _known_as(self, name: str) -> str:
        return name if name in self.offered or name in self._announced else wire_spelling(name)


def _split_tagged(text: str) -> tuple[str, list[tuple[str, str]]]:
    blocks: list[tuple[str, str]] = []
    while tag := next((tag for tag in TAGS if text.rstrip().endswith(f"</{tag}>")), None):
        # An opening tag in the middle of a line may be quoted inside a tool's description.
        start = text.rfind(f"\n<{tag}>") + 1 or text.find(f"<{tag}>")
        if start < 0:
            break
        blocks.append((tag, text.rstrip()[start + len(f"<{tag}>") : -len(f"</{tag}>")]))
        text = text[:start].rstrip()
    return text, blocks[::-1]


def _notice_lines(content: str) -> Iterator[tuple[str, Any]]:
    for line in content.split("\n"):
        # A line with no label is a declaration, as a chat template prints it.
        label, _, value = ("", "", line) if line.startswith("{") else line.partition(":")
        try:
            yield label.strip(), json.loads(value)
        except ValueError:
            continue


def _announced(label: str, value: Any) -> VisibleTool | None:
    """The tool that a line of a notice announces. An added one comes as a `call_tool` signature with a fixed name."""
    match label, value:
        case "Delegated", {"name": str(name)}:
            return VisibleTool(name, value.get("description") or "", via="delegate")
        case "Added", {"function": {"name": "call_tool", "parameters": {"properties": dict(fields)} as outer}}:
            arguments, definitions = fields["arguments"], {key: outer[key] for key in outer if key != "properties"}
            schema = arguments["contentSchema"] if arguments.get("type") == "string" else arguments
            name = fields["name"]["const"]
            description = value["function"].get("description", "").removeprefix(f"{name}: ")
            return VisibleTool(name, description, schema | definitions, "call_tool")
    return None


def _searched(tool: VisibleTool) -> str:
    properties = tool.parameters.get("properties") or {}
    notes = [str(schema.get("description", "")) for schema in properties.values() if isinstance(schema, dict)]
    return "\n".join([tool.key, tool.description, *properties, *notes])


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))
