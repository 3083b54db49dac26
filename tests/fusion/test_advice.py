"""Advice is checked by applying it."""

import json
import re

import pytest

from reportgen.collectors.fusion import findings, metrics
from reportgen.core.units import human
from reportgen.errors import InputError
from reportgen.fusion import partition
from tests.fusion.building import Fn, nn, resnet, torch
from tests.support import build_report, check_evidence


def advice_and_effect(model, example, **options):
    before = partition(model, example, **options)
    (finding,) = findings.missed_fusions(before.facts)
    line = json.loads(re.search(r"`fuse: (.*)`", finding.remedy)[1])
    after = partition(model, example, **options, fuse=line)
    return finding, line, before.totals.time_us - after.totals.time_us


def test_the_fuse_line_joins_every_layer_and_saves_what_the_finding_says():
    finding, line, saved_us = advice_and_effect(*resnet(12))
    assert line == [["layers.{n}.bn2", "layers.{n}.add"]]
    assert "(12 places)" in finding.message and finding.figure == human(saved_us, "us")


def test_a_line_that_would_be_too_long_promises_only_its_own_places():
    model, example = resnet(30)
    model.layers = nn.Sequential()
    for number, block in enumerate(resnet(30)[0].layers):
        model.layers.add_module("block_" + "x" * number, block)
    finding, line, saved_us = advice_and_effect(model, example)
    assert f"({len(line)} of 30 places)" in finding.message and finding.figure == human(saved_us, "us")


def test_joins_that_make_a_cycle_together_are_not_advised_together():
    def crossed(model, x, y):
        a, b = x.tanh(), y.tanh()
        return a * b, b * a

    inputs = torch.zeros(64, 64), torch.zeros(64, 64)
    before = partition(Fn(crossed), *inputs, strategy="unfused")
    best = before.balance.missed[0]
    assert (best.pairs, best.fuse_gain.places) == (2, 1)
    assert partition(Fn(crossed), *inputs, strategy="unfused", fuse=best.fuse).totals.subgraphs == 3


def test_a_join_that_saves_traffic_but_no_time_is_no_finding():
    model = Fn(
        lambda model, x: model.second(model.first(x)), first=nn.Linear(512, 512), second=nn.Linear(512, 512)
    )
    result = partition(model, torch.zeros(4096, 512), strategy="epilogue")
    (missed,) = result.balance.missed
    assert missed.saved_bytes > result.totals.external_bytes / 3 and missed.gain.saved_us == 0
    assert list(findings.missed_fusions(result.facts)) == []


def test_n_repeats_a_join_for_each_number():
    across = partition(*resnet(3), fuse=[["layers.{n}.relu_1", "layers.{n+1}.conv1"]])
    spelled = [["layers.0.relu_1", "layers.1.conv1"], ["layers.1.relu_1", "layers.2.conv1"]]
    assert (
        across.subgraphs == partition(*resnet(3), fuse=spelled).subgraphs != partition(*resnet(3)).subgraphs
    )
    with pytest.raises(InputError, match="no number `n`"):
        partition(*resnet(3), fuse=[["layers.{n}.bn2", "layer.{n}.add"]])


def _head():
    return Fn(
        lambda model, x: model.head(model.norm(x)), norm=nn.LayerNorm(8), head=nn.Linear(8, 64)
    ), torch.zeros(4, 8)


def test_a_subgraph_is_named_after_its_heaviest_operator():
    facts = partition(*_head()).facts
    assert [alike.name for alike in facts.costliest] == ["head"]
    assert list(metrics.breakdowns(facts)["subgraph_time"].values) == ["head (LayerNorm_Linear)"]


def test_the_finding_marks_its_row(resnet_archive):
    report = build_report({"collector": "fusion", "model": str(resnet_archive)})
    assert "fusion.missed_fusion" in {each.code for each in report.sections[0].findings}
    check_evidence(report)
