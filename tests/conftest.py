import gc
import os

import pytest
from hypothesis import settings

from toolshift_capabilities.hosts import built_in

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PROVIDER_VARIABLES = ("ANTHROPIC_", "OPENAI_", "AZURE_", "GEMINI_", "GOOGLE_", "AWS_", "CLOUD_ML_", "TOOLSHIFT_")
DUMMY_ENVIRONMENT = {
    "ANTHROPIC_API_KEY": "dummy",
    "OPENAI_API_KEY": "dummy",
    "GEMINI_API_KEY": "dummy",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLOUD_ML_REGION": "global",
    "NO_GCE_CHECK": "true",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No SDK finds a real credential or looks for one, and no saved setting leaks in."""
    with pytest.MonkeyPatch.context() as patch:
        of_hosts = {name for it in built_in().values() for name in (*it.key_variables, *it.base_url_variables)}
        for name in [name for name in os.environ if name.startswith(PROVIDER_VARIABLES) or name in of_hosts]:
            patch.delenv(name)
        for name, value in DUMMY_ENVIRONMENT.items():
            patch.setenv(name, value)
        patch.setenv("TOOLSHIFT_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()
        # The simulator keeps every request, so frequent collections find little.
        gc.set_threshold(20_000)


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """With the SDKs loaded, a full collection takes over a second, so what earlier modules left is set aside."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def anyio_backend():
    return "asyncio"
