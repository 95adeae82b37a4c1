import pytest

from tests.harness.store.desk import Desk


@pytest.fixture
def desk(tmp_path):
    with Desk(tmp_path / "store.db") as made:
        yield made
