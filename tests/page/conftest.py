import pytest

from tests.support import build_report


@pytest.fixture
def gallery(probe):
    """A report with one of every chart and table."""
    return build_report({"collector": "probe", "count": 3000, "finding": "warning"}, title="Gallery")
