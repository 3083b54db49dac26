"""The answers in ../shared that need torch alone. test_torchvision.py has the others."""

import re

import pytest

from tests.fusion.building import check_answers, collected
from tests.support import SHARED, check_case, check_evidence, check_page, expected_cases

CASES = [
    case
    for case in expected_cases("fusion")
    if not case.values[0] or ":" in case.values[0]["section"]["model"]
]


@pytest.mark.parametrize("case", CASES)
def test_matches_the_independent_answers(case):
    section = {key: value for key, value in case["section"].items() if key != "collector"}
    result = collected(base=SHARED / "fusion", **section)
    assert {name: result.metrics[name] for name in case["metrics"]} == case["metrics"]
    assert [finding for finding in result.findings if finding.severity != "info"] == []


@pytest.mark.parametrize("case", CASES[:1])
def test_matches_through_the_whole_pipeline(case):
    assert "a100 (the default)" in check_case(case).html()


MODERN = expected_cases("fusion", "expected_modern.json")


@pytest.mark.parametrize("case", MODERN)
def test_matches_the_answers_for_training_decode_and_experts(case):
    # The answers for Llama and Mixtral follow the code that version 5 has for them.
    version = "5" if case["name"].startswith(("llama", "mixtral")) else None
    pytest.importorskip("transformers", version, reason="the models' file imports it")
    report = check_answers(case)
    assert [each for each in report.sections[0].findings if each.severity != "info"] == []
    check_page(report)
    check_evidence(report)


@pytest.mark.parametrize("case", MODERN[:1])
def test_a_training_step_matches_through_the_whole_pipeline(case):
    pytest.importorskip("transformers", reason="the models' file imports it")
    check_case(case)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", expected_cases("fusion", "field/expected.json"))
def test_matches_the_answers_for_models_from_bug_reports(case):
    warnings = [each.subject for each in check_answers(case).sections[0].findings if each.severity != "info"]
    assert warnings == (["aten.linalg_householder_product"] if case["name"] == "orthogonal_tall" else [])


_NOT_WITHIN_30_PERCENT = ("llama_small_batch", "mixtral_bf16", "vgg16_small_batch")
"""The three shortest steps. The realistic time leaves out what the host needs."""


def _with_strided_position_bias(monkeypatch):
    """The answers are for Transformers 5.17, whose T5 gives attention a mask with the heads innermost.

    Later versions make it contiguous, and a GPU then runs another kernel, which needs less memory.
    """
    library = pytest.importorskip("transformers.integrations.sdpa_attention")
    if create := getattr(library, "create_position_bias_mask", None):

        def strided(bias, *others):
            mask = create(bias, *others)
            return mask if bias.is_contiguous() else mask.movedim(1, -1).contiguous().movedim(-1, 1)

        monkeypatch.setattr(library, "create_position_bias_mask", strided)


@pytest.mark.parametrize("case", expected_cases("fusion", "expected_h100.json"))
def test_matches_an_h100(case, monkeypatch):
    if case["section"]["model"].startswith("transformers:"):
        pytest.importorskip("transformers", "5")
        _with_strided_position_bias(monkeypatch)
    else:
        pytest.importorskip("torchvision")
    realistic_us = check_answers(case).sections[0].metrics["realistic_us"].value
    real_us = 1000 * float(re.search(r"took ([\d.]+) ms", case["why"])[1])
    if case["name"] in _NOT_WITHIN_30_PERCENT:
        assert realistic_us < real_us
    else:
        assert realistic_us == pytest.approx(real_us, rel=0.3)
