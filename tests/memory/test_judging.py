"""Baselines, budgets, variants and the archive, on real snapshots."""

import reportgen
from tests.support import ROOT, build_report, check_page, run_cli


def built(shared, name, **settings):
    section = {"id": "train", "collector": "memory", "path": str(shared / "memory" / f"{name}.pickle")}
    return build_report(section, **settings)


def test_a_rise_of_the_peak_breaks_its_budget_and_names_its_line_and_role(shared, tmp_path):
    built(shared, "healthy").save(tmp_path / "old.html")
    budgets = [
        {"metric": "train.peak_bytes", "max_increase": "5%"},
        {"metric": "train.peak_roles", "name": "parameters", "max_increase": "0%"},
    ]
    report = built(shared, "double_batch", baseline=str(tmp_path / "old.html"), budgets=budgets)
    assert [each.status for each in report.document.budgets] == ["broken", "held"]
    largest = report.document.changes("train").explanations["peak_lines"].parts[0]
    # The backward pass holds two gradients of the logits: 16 more rows of 512 × 32,000 floats each.
    assert (largest.label, largest.delta) == ("src/record.py:83 (temporaries)", 2 * 16 * 512 * 32_000 * 4)
    assert largest.label in check_page(report)


def test_variants_are_drawn_over_each_other(shared):
    report = reportgen.compare(
        *(shared / "memory" / f"{name}.pickle" for name in ("deep", "deep_checkpointed"))
    )
    (changes,) = report.document.variants[0].changes.values()
    assert changes.metrics["peak_bytes"].outcome == "better"
    assert changes.explanations["peak_roles"].parts[0].label == "activations"
    assert "Memory in use" in check_page(report)


def test_the_example_config_fails_for_its_two_errors_and_can_be_archived(tmp_path):
    assert run_cli("build", ROOT / "configs" / "memory.yaml", "-o", tmp_path / "run.html").returncode == 1
    document = reportgen.load(tmp_path / "run.html").document
    errors = [
        each.id for each in document.sections if any(found.severity == "error" for found in each.findings)
    ]
    assert (errors, {each.status for each in document.budgets}) == (["long_batch", "caches"], {"held"})
    assert run_cli("archive", "add", tmp_path / "run.html", "--dir", tmp_path / "archive").returncode == 0
