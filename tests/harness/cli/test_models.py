"""To rewrite the table in docs/reference/strategies.md: REGENERATE=1 pytest tests/harness/cli/test_models.py"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from importlib.metadata import version

import pytest

from tests.support.routes import HOST_ROWS, ROWS
from tests.support.shared import ROOT
from toolshift.cli.models.listing import KINDS, ModelListing
from toolshift_capabilities import hosts, known_models

PAGE = ROOT / "docs/reference/strategies.md"
GENERATED = re.compile(r"(?<=<!-- generated: routes -->\n).*(?=<!-- end -->)", re.DOTALL)


def cells(listing):
    if listing.ways is None:
        return ("takes no tools", "", "")
    pairs = zip(listing.ways.between_turns, listing.ways.in_loop, strict=True)
    return tuple(str(way) if way == in_loop else f"{way}; {in_loop} in a tool loop" for way, in_loop in pairs)


def route_table():
    """One row for each set of ways that some providers share for the same models."""
    models, served = defaultdict(list), defaultdict(int)
    for provider, name in known_models():
        listing = ModelListing(provider, name)
        models[provider, cells(listing)].append(name + "†" * listing.needs_reasoning_off)
        served[provider] += 1
    providers = defaultdict(list)
    for (provider, ways), names in models.items():
        providers["all" if len(names) == served[provider] else ", ".join(names), ways].append(f"`{provider}`")
    rows = [(", ".join(sharing), names, *ways) for (names, ways), sharing in providers.items()]
    lines = [("Provider", "Models", "Add", "Remove", "Redefine"), ["---"] * 5, *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def test_the_route_table_in_the_docs_is_current():
    if os.environ.get("REGENERATE"):
        PAGE.write_text(GENERATED.sub(lambda _: route_table(), PAGE.read_text("utf-8")), "utf-8")

    assert GENERATED.search(PAGE.read_text("utf-8"))[0] == route_table(), __doc__


@pytest.mark.parametrize("row", [row for row in ROWS + HOST_ROWS if not row.options], ids=str)
def test_it_names_the_strategies_that_the_contract_sees_in_use(toolshift, row):
    [found] = toolshift("models", row.model, "--json").json

    for moment, in_loop in (("between_turns", False), ("in_loop", True)):
        assert [found[moment][kind]["strategy"] for kind in KINDS] == [row.strategy(kind, in_loop) for kind in KINDS]


def test_every_model_is_listed_on_one_line_of_80_columns(toolshift):
    lines = toolshift("models").out.splitlines()

    others = sum(1 + len(it.examples) for it in hosts() if it.base_url)
    assert max(map(len, lines)) <= 80
    assert sum(bool(re.search(r"\d  [a-z]+ *$", line)) for line in lines) == len(known_models()) + others


def test_a_filter_narrows_the_list_and_marks_what_is_special(toolshift):
    rows = [line.split() for line in toolshift("models", "SONNET-5").out.splitlines()]

    assert ["claude-sonnet-5", "search", "notice", "search²", "1,024", "reported"] in rows
    assert ["claude-sonnet-5-5", "native¹", "native", "native¹²"] in [row[:4] for row in rows]
    assert not any("opus" in " ".join(row) for row in rows)


def test_one_model_is_shown_with_its_evidence_and_the_users_overrides(toolshift, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text('["anthropic:claude-opus-5"]\ninline_tools = false\n')
    monkeypatch.setenv("TOOLSHIFT_OVERRIDES", str(tmp_path / "mine.toml"))
    shown = toolshift("models", "anthropic:claude-opus-5").out

    assert "native, by reference" in shown and "cache_min=512" in shown
    assert re.search(r"override, .*\n  inline_tools=false", shown)


def test_a_filter_that_matches_nothing_suggests_the_nearest(toolshift):
    ran = toolshift("models", "claude-opsu-5")

    assert ran.status == 1 and "Did you mean 'claude-opus-5'?" in ran.err


def test_help_and_the_list_load_no_provider_sdk():
    program = (
        "import sys, toolshift.cli\n"
        "for arguments in (['--help'], ['compare', '--help'], ['models', 'opus']):\n"
        "    toolshift.cli.application()(arguments, standalone_mode=False)\n"
        "assert not {'anthropic', 'openai', 'google.genai', 'mcp', 'sqlalchemy'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_help_loads_the_code_of_no_command():
    program = "import sys, toolshift.cli; toolshift.cli.application(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert "toolshift.cli.chat" in loaded
    assert not [name for name in loaded if name.startswith("toolshift.cli.") and name.count(".") > 2]


def test_the_version_is_shown_without_a_command(toolshift):
    ran = toolshift("--version")
    assert (ran.status, ran.out) == (0, f"toolshift {version('toolshift')}\n")
