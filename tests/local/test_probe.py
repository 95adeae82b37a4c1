"""llama.cpp answers 200 to every mechanism, and has almost none of them."""

import random

import pytest

from tests.local.llama import MODEL_ALIAS
from toolshift import Route
from toolshift.probe import Probe


@pytest.mark.parametrize(
    ("provider", "path", "ignored", "has"),
    [("openai-chat", "/v1", ["mask"], ["template_tools"]), ("anthropic", "", ["inline_tools", "native_removal"], [])],
)
def test_the_probe_is_not_taken_in_by_a_real_server(llama, provider, path, ignored, has):
    # The probe makes up names and numbers, and a model this small is swayed by them.
    random.seed(1)
    route = Route(f"{provider}:{MODEL_ALIAS}", base_url=llama + path, options={"temperature": 0})
    report = Probe(route, padding=60, max_tokens=48).run()

    verdicts = {finding.fact: finding.verdict for finding in report.findings}
    assert [verdicts[fact] for fact in ignored] == ["ignored"] * len(ignored), report.findings
    # This model's template does keep a system message in place.
    working = {fact for fact, verdict in verdicts.items() if verdict == "works"}
    assert working - {"system_messages", "changes_in_loop", "dispatch"} == set(has), report.findings
    assert verdicts["system_messages"] in ("works", "inconclusive"), report.findings
