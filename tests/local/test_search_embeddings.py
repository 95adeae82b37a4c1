import shutil
import statistics
import subprocess
import sys

import pytest

from tests.harness.search.data import recall
from tests.support.shared import needs_shared
from toolshift import ConfigError, Tool, ToolSet
from toolshift.tools.search import Hybrid
from toolshift.tools.search.embeddings import downloaded

TOOLS = [
    Tool("send_mail", "Delivers a letter to an inbox.", {"type": "object"}),
    Tool("forecast", "Gives the weather of the coming days.", {"type": "object"}),
]


@pytest.fixture(scope="module", autouse=True)
def model():
    """Fetched as a set-up step, like the other local models. The tests themselves reach only loopback."""
    subprocess.run([sys.executable, "-c", "from toolshift.tools.search import Hybrid; Hybrid()"], check=True)


@needs_shared
@pytest.mark.parametrize(("name", "least"), [("toole", 0.80), ("bfcl", 0.97), ("livemcpbench", 0.46)])
def test_recall_at_five(name, least):
    assert statistics.mean(recall(name, Hybrid())) >= least


def test_a_model_in_a_folder_finds_by_meaning_what_keywords_miss(tmp_path):
    for name in ("tokenizer.json", "onnx/model.onnx"):
        (tmp_path / name.rpartition("/")[2]).symlink_to(downloaded() / name)
    assert ToolSet(searchable=TOOLS).search("will it rain?").added == []
    assert ToolSet(searchable=TOOLS, ranker=Hybrid(tmp_path)).search("will it rain?").added[0] == "forecast"


def test_a_damaged_model_is_named(tmp_path):
    shutil.copy(downloaded() / "tokenizer.json", tmp_path)
    (tmp_path / "model.onnx").write_text("version https://git-lfs")
    with pytest.raises(ConfigError, match="Cannot load the embedding model"):
        Hybrid(tmp_path)
