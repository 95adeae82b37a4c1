"""The registry claims nothing that the probe refutes."""

import pytest

from tests.live.budget import MAX_TOKENS
from toolshift.probe import Probe


def test_the_probe_bears_the_registry_out(route, notes):
    findings = Probe(route, max_tokens=MAX_TOKENS).run().findings

    for it in findings:
        if it.differs and not it.refutes:
            notes.append(f"{route} has more than the registry says: {it.fact} = {it.value} ({it.detail})")
    assert [it for it in findings if it.refutes] == []
    if unsure := [f"{it.fact} ({it.detail})" for it in findings if it.verdict == "inconclusive"]:
        pytest.skip(f"inconclusive: {'; '.join(unsure)}")
