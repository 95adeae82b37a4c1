"""`make test-live` runs these with real keys, and so without tests/conftest.py and its guard on sockets."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation

import pytest

from tests.live import selection
from tests.live.budget import Budget
from tests.live.obedient import obedient
from toolshift import Route, ToolshiftError, Usage
from toolshift.testing import Simulator

DEFAULT_BUDGET = "3"
# Where each host's SDK must be pointed for the simulator to know which host it is.
SIMULATED_PATHS = {"openai": "/v1", "openai-chat": "/v1", "foundry": "/anthropic"}
# So that no SDK looks up a region or a project.
SIMULATED_PLACES = {"AWS_REGION": "us-east-1", "CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "simulated"}


@dataclass
class Run:
    budget: Budget
    models: list[str]
    simulator_url: str | None
    notes: list[str] = field(default_factory=list)

    @property
    def label(self):
        return "simulated, no provider was contacted" if self.simulator_url else "live"

    def route(self, model):
        if not self.simulator_url:
            return Route(model)
        url = self.simulator_url + SIMULATED_PATHS.get(model.partition(":")[0], "")
        return Route(model, base_url=url, api_key="dummy", transparent=True, max_retries=0)


RUN = pytest.StashKey[Run]()


def pytest_configure(config):
    simulated = bool(os.environ.get("LIVE_SIMULATED"))
    if config.getoption("allow_hosts", None) and not simulated:
        raise pytest.UsageError("These tests need real keys and sockets. Run them with `make test-live`.")
    stack = ExitStack()
    config.add_cleanup(stack.close)
    # It is the shipped registry that is on trial, and not this machine's probes and overrides.
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    patch.setenv("TOOLSHIFT_HOME", stack.enter_context(tempfile.TemporaryDirectory()))
    patch.delenv("TOOLSHIFT_OVERRIDES", raising=False)
    for name, value in SIMULATED_PLACES.items() if simulated else ():
        patch.setenv(name, value)
    try:
        models = selection.chosen(os.environ.get("LIVE_MODELS") or "rows")
    except ToolshiftError as error:
        raise pytest.UsageError(f"LIVE_MODELS takes rows, all, or models with commas between. {error}") from None
    models = [model for model in models if simulated or selection.has_key(model)]
    if not models:
        raise pytest.UsageError(f"No chosen model has a key. Set one of: {', '.join(selection.every_variable())}.")
    url = stack.enter_context(Simulator(obedient, record=False).serve()) if simulated else None
    config.stash[RUN] = Run(Budget(cap()), models, url)


def cap():
    try:
        if (dollars := Decimal((os.environ.get("LIVE_BUDGET") or DEFAULT_BUDGET).lstrip("$"))).is_finite():
            return dollars
    except InvalidOperation:
        pass
    raise pytest.UsageError("LIVE_BUDGET is a number of US dollars, such as 2.50.")


def pytest_report_header(config):
    run = config.stash[RUN]
    return f"{run.label}: {len(run.models)} models, under a cap of ${run.budget.cap}"


def pytest_generate_tests(metafunc):
    metafunc.parametrize("model", metafunc.config.stash[RUN].models)


def pytest_terminal_summary(terminalreporter, config):
    run = config.stash[RUN]
    terminalreporter.section(run.label)
    for line in run.notes:
        terminalreporter.line(line)
    terminalreporter.line(f"{run.budget.requests} requests cost ${run.budget.spent:.2f} of the ${run.budget.cap} cap.")


@pytest.fixture
def route(request, model):
    run = request.config.stash[RUN]
    made = run.route(model)
    if made.cost(Usage(input=1)) is None:
        pytest.skip(f"{model} has no price, so the cap could not be kept")
    if not made.capabilities.known:
        pytest.skip(f"the registry says nothing of {model} at this address")
    return run.budget.meter(made)


@pytest.fixture
def notes(request):
    """Lines for the end of the run."""
    return request.config.stash[RUN].notes
