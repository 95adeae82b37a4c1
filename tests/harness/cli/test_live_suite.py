"""`make test-live`, against the simulator's port, so that it still works on the day that someone has keys."""

import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tests.live import selection
from tests.live.budget import MAX_TOKENS, Budget
from tests.live.obedient import obedient
from tests.live.test_contract import Play
from tests.support.shared import ROOT
from toolshift import Conversation
from toolshift.cli.models.listing import ModelListing
from toolshift.probe import Probe
from toolshift.testing import Simulator
from toolshift_capabilities import known_models

OPUS = "anthropic:claude-opus-5"


@pytest.mark.slow
def test_the_make_target_passes_on_the_simulator_and_says_so():
    [recipe] = re.findall(r"^test-live:.*\n\t\$\(BIN\)/(.+)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    program, *arguments = recipe.split()
    environment = {**os.environ, "LIVE_SIMULATED": "1", "LIVE_MODELS": "openai:gpt-6-luna,openai-chat:gpt-4o-mini"}
    command = [Path(sys.executable).with_name(program), *arguments, "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "simulated, no provider was contacted" in done.stdout and "10 passed" in done.stdout


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5", "gemini:gemini-4-hydrogen"])
def test_the_contract_holds_in_a_handler_and_the_meter_agrees_with_the_bill(model):
    budget = Budget(Decimal(3))
    play = Play(budget.meter(Simulator(obedient).route(model)), "in a handler")

    assert play.lapses() == set() and budget.spent == play.chat.cost


def test_the_contract_fails_on_a_server_that_ignores_changes():
    route = Budget(Decimal(3)).meter(Simulator(obedient, lax=True).route(OPUS))

    assert "after 'add', the model did not call track_parcel" in Play(route, "between turns").lapses()


@pytest.mark.parametrize(
    "spend", [lambda route: Play(route, "after a restore").lapses(), lambda route: Probe(route).run()]
)
def test_the_run_stops_before_the_request_that_could_pass_the_cap(spend):
    simulator, budget = Simulator(obedient), Budget(Decimal("0.1"))
    with pytest.raises(pytest.exit.Exception, match="Raise LIVE_BUDGET"):
        spend(budget.meter(simulator.route(OPUS)))

    assert 0 < budget.spent <= budget.cap and len(simulator.requests) == budget.requests


def test_a_cap_below_one_request_sends_nothing():
    simulator = Simulator()
    with pytest.raises(pytest.exit.Exception):
        Conversation(Budget(Decimal("0.01")).meter(simulator.route(OPUS)), max_tokens=MAX_TOKENS).send("Hello.")

    assert not simulator.requests


def test_rows_has_one_model_for_each_row_and_only_set_keys_count(monkeypatch):
    every = [ModelListing(*pair) for pair in known_models() if pair[0] != "litellm"]
    rows = [ModelListing(*model.split(":", 1)) for model in selection.chosen("rows")]
    monkeypatch.delenv("OPENAI_API_KEY")

    assert len(rows) == len({(it.provider, it.ways) for it in rows}) < len(selection.chosen("all"))
    assert {(it.provider, it.ways) for it in rows} == {(it.provider, it.ways) for it in every if it.ways}
    assert {it.provider for it in rows if selection.has_key(str(it))} == {"anthropic", "gemini", "gemini-generate"}
