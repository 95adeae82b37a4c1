"""One file uses the private names of google-genai, and a release that lacks one is refused before any request."""

import ast
import re
import tomllib
from pathlib import Path

import pytest
from google import genai

from tests.support.shared import ROOT
from toolshift import ConfigError, Conversation, Fallback, Route, shim
from toolshift.testing import Simulator
from toolshift_adapters.gemini import sdk

CHECKED = {name for path in (*sdk.IN_PACKAGE, *sdk.IN_REQUEST_LAYER) for name in re.findall(r"\b_\w+", path)}


def private_names(path):
    """The private attributes that a file reads of anything but `self`, and the private names that it imports."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self":
            names.add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            names |= {*(node.module or "").split("."), *(it.name for it in node.names)}
    return {name for name in names if re.match(r"_[a-z]", name)}


def test_every_private_name_is_checked_and_no_other_file_uses_one():
    home = Path(sdk.__file__)
    assert private_names(home) == CHECKED
    assert [it.name for it in home.parent.rglob("*.py") if private_names(it)] == ["sdk.py"]
    sources = [it for folder in ("harness", "adapters") for it in (ROOT / folder).rglob("*.py")]
    assert [it for it in sources if "_api_client" in it.read_text()] == [home]


def test_the_pin_is_the_range_that_the_error_names():
    assert sdk.TESTED in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


@pytest.mark.parametrize("lost", ["_api_client.BaseApiClient._build_request", "_transformers.t_model"])
@pytest.mark.parametrize("use", ["route", "client", "shim"])
def test_a_lost_name_is_a_clear_error_and_no_outage(lost, use, monkeypatch):
    sim, client = Simulator(), genai.Client(api_key="dummy")
    monkeypatch.delattr(f"google.genai.{lost}")
    routes = Fallback([sim.route("gemini:gemini-4-hydrogen"), sim.route("openai:gpt-5.4")])
    uses = {
        "route": lambda: Conversation(routes).send("Hello."),
        "client": lambda: Route("gemini:gemini-4-hydrogen", client=client),
        "shim": lambda: shim(client),
    }
    with pytest.raises(ConfigError, match=f"Cannot use google-genai .*{lost.rpartition('.')[2]}.*pip install"):
        uses[use]()
    assert sim.requests == []
