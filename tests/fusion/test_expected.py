import pytest

from tests.support import check_case, expected_cases

pytest.importorskip("torch")


def own_models(case):
    return case.values[0] is None or ":" in case.values[0]["section"]["model"]


@pytest.mark.parametrize("case", list(filter(own_models, expected_cases("fusion"))))
def test_matches_the_independent_answers(case):
    check_case(case)
