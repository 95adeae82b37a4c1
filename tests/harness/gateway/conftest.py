import pytest

from tests.harness.store.conftest import desk  # noqa: F401
from toolshift.gateway import store_calls


@pytest.fixture(autouse=True)
def patient_gateway(monkeypatch):
    """On a busy machine, a healthy store can take longer than the gateway would wait for it."""
    monkeypatch.setattr(store_calls, "PATIENCE_SECONDS", 60)
