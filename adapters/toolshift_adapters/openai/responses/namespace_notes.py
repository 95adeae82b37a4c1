"""Tells a model without namespaces what one is for. That text may be long, so only one member's description has it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from toolshift_adapters.inbound.values import CLIENT_FORM
from toolshift_adapters.openai.responses.tool_forms import MEMBER_OF
from toolshift_adapters.transcript.values import Definition


def on_first(members: list[Definition]) -> list[Definition]:
    """The plain functions of one namespace, with its note on the first of them by name."""
    first = min(members, key=lambda it: it.name)
    note = _note_for(first)
    return [_described(it, f"{it.description}\n\n{note}".lstrip()) if note and it is first else it for it in members]


def kept_in_place(offered: dict[str, Definition], before: Mapping[str, Definition]) -> dict[str, Definition]:
    """The tools, with each note on the member that already has it, so that a new first member redefines no other."""
    by_note: defaultdict[str, list[Definition]] = defaultdict(list)
    for tool in offered.values():
        if note := _note_for(tool):
            by_note[note].append(tool)
    result = dict(offered)
    for note, members in by_note.items():
        unchanged = {it.name: old for it in members if (old := before.get(it.name)) and _is_same(it, old)}
        if any(it.description.endswith(note) for it in unchanged.values()):
            result |= {it.name: unchanged.get(it.name) or _without(it, note) for it in members}
    return result


def _note_for(tool: Definition) -> str:
    entry = (tool.written or {}).get(CLIENT_FORM, {})
    namespace = entry[MEMBER_OF][0] if MEMBER_OF in entry else {}
    return f"About the {namespace['name']} tools: {namespace['description']}" if namespace.get("description") else ""


def _is_same(tool: Definition, other: Definition) -> bool:
    return (tool.written or {}).get(CLIENT_FORM) == (other.written or {}).get(CLIENT_FORM)


def _without(tool: Definition, note: str) -> Definition:
    return _described(tool, tool.description.removesuffix(f"\n\n{note}").removesuffix(note))


def _described(tool: Definition, description: str) -> Definition:
    assert tool.written
    plain = {**tool.written["responses"], "description": description}
    return replace(tool, description=description, written={**tool.written, "responses": plain})
