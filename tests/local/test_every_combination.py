import pytest

from tests.contract.test_promises import MOMENTS, hold_to_the_promises
from tests.support.rig import STYLES
from tests.support.routes import HOST_ROWS, ROWS


@pytest.mark.parametrize("row", ROWS + HOST_ROWS, ids=str)
@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("style", STYLES)
def test_the_promises_hold(row, moment, style):
    hold_to_the_promises(row, moment, style)
