"""Real snapshots from an H100, against torch's own counters."""

import pytest

from tests.support import check_case, check_evidence, expected_cases


@pytest.mark.parametrize("case", expected_cases("memory"))
def test_real_snapshots_give_the_known_answers(case):
    check_evidence(check_case(case))
