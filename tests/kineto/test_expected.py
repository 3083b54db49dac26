import pytest

from tests.support import check_case, check_evidence, expected_cases


@pytest.mark.parametrize("case", expected_cases("kineto"))
def test_a_real_trace_gives_its_known_answers(case):
    check_case(case)


@pytest.mark.parametrize("case", expected_cases("kineto", "expected_field.json"))
def test_a_trace_after_a_bug_report_gives_its_known_answers(case):
    check_evidence(check_case(case))
