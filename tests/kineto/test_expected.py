import pytest

from tests.support import check_case, expected_cases


@pytest.mark.parametrize("case", expected_cases("kineto"))
def test_a_real_trace_gives_its_known_answers(case):
    check_case(case)
