import os

import pytest

from tests.local.llama import SetupError, install, serve


@pytest.fixture(scope="session")
def llama():
    """The root URL of a llama.cpp server whose model is `granite`. The OpenAI SDK wants `/v1` after it."""
    try:
        installation = install()
    except SetupError as error:
        pytest.fail(str(error), pytrace=False)
    with serve(installation, threads=int(os.environ.get("LLAMA_THREADS", "1"))) as url:
        yield url
