"""Runs every Python block of the manual, a page at a time, with the simulator in place of the network."""

import ast
import asyncio
import json
import re
import sys
import types

import httpx2
import pytest

import toolshift
from tests.support.shared import ROOT
from toolshift.testing import Simulator

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_EPHEMERAL_PORT = 20_000


def blocks_of(page):
    text = page.read_text()
    found = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def sample(schema):
    if schema.get("type") == "object":
        return {name: sample(inner) for name, inner in schema["properties"].items()}
    return {"string": "text", "boolean": True, "integer": 1, "number": 1, "array": []}.get(schema.get("type"))


def answer(view):
    return json.dumps(sample(view.output_schema)) if view.output_schema else "OK."


@pytest.fixture
def no_network(monkeypatch):
    providers = Simulator(answer, deployments={"prod": "gpt-5.6-sol"})
    local_server = Simulator(answer, lax=True)

    def divert(kind, method):
        real = getattr(kind, method)

        def handle(self, request):
            if request.url.host == "127.0.0.1" and (request.url.port or 0) >= FIRST_EPHEMERAL_PORT:
                return real(self, request)  # A server that the page started.
            simulator = local_server if request.url.host in ("localhost", "127.0.0.1") else providers
            return getattr(simulator.transport, method)(request)

        monkeypatch.setattr(kind, method, handle)

    divert(httpx2.HTTPTransport, "handle_request")
    divert(httpx2.AsyncHTTPTransport, "handle_async_request")
    yield
    assert not providers.errors + local_server.errors


@pytest.mark.filterwarnings("ignore::toolshift.CacheBreakWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_every_code_block_runs(page, no_network, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for block in blocks_of(page):
        waiting = eval(compile(block, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
        if waiting:
            asyncio.run(waiting)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, reference = PAGES[0].read_text(), (ROOT / "docs" / "api.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in toolshift.__all__ if f"`{name}" not in reference] == []
