"""One quantity has one value on a page, and a headline speaks of the whole."""

import msgspec
import pytest

from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.collectors.kineto.upgrades import UPGRADES
from reportgen.views.kineto import device, roofline
from tests.kineto.writing import NCCL, annotation, by_name, finding, launch, op, read, step, values


def test_the_figures_of_every_public_trace_agree(real):
    for path in [
        *sorted((real / "public").glob("*.gz")),
        real / "public" / "two_ranks",
        real / "cpu" / "ddp",
    ]:
        found = read(path)
        facts, figures = found.facts, values(found)
        by_rank = [sum(parts) for parts in zip(*(rank.split.parts for rank in facts.ranks), strict=True)]
        assert by_rank == pytest.approx(facts.split.parts, abs=0.1), path.name
        if idle := facts.idle:
            assert idle.host_us + idle.kernel_us + idle.other_us == pytest.approx(
                facts.split.idle_us, abs=0.1
            ), path.name
            assert sum(each.time_us for each in facts.idle_during) <= idle.host_us + 0.1, path.name
        if facts.step_count:
            assert facts.step_times[0].pace_us == figures["step_pace_us"], path.name
        if facts.step_count and (outlook := facts.efficiency.outlook):
            assert outlook.step_us == pytest.approx(figures["step_pace_us"]), path.name
        notes = {each.code for each in found.findings if each.completeness}
        # The serving traces are single steps cut out of longer ones, so earlier work is not in them.
        cut_out = {"kineto.unseen_work"} if path.name.startswith(("sglang", "vllm")) else set()
        assert notes <= {"kineto.missing_ranks", "kineto.heavy_capture", "kineto.warm_up", *cut_out}, (
            path.name
        )


def test_idle_time_before_the_first_event_counts(collected_ranks):
    facts = collected_ranks(
        [[step(1, 0, 1000), launch("gemm", late, late, 1000 - late)] for late in (10, 600)]
    ).facts
    assert [(sum(rank.split.parts), rank.idle.host_us) for rank in facts.ranks] == [(1000, 10), (1000, 600)]


@pytest.mark.parametrize(
    ("gaps_us", "lead"),
    [
        (1200, "600 µs a step"),
        (0, "0 µs between its first and last"),
        (9000, "9 ms between its first and last"),
    ],
)
def test_the_gaps_of_an_old_report_do_not_pass_for_the_idle_time_of_a_step(collected, gaps_us, lead):
    events = [[step(n, 1000 * n, 1000), launch("gemm", 1000 * n + 600, 1000 * n + 600, 400)] for n in (0, 1)]
    old = msgspec.to_builtins(collected(events).facts) | {"idle": {"host_us": gaps_us}}
    del old["efficiency"]
    assert lead in device.view(msgspec.convert(UPGRADES[0](old), KinetoFacts))["idle_lead"]


def test_a_range_inside_another_of_its_name_counts_its_time_once(collected):
    nested = [annotation("layer", 0, 100), annotation("block", 5, 80), annotation("layer", 10, 50)]
    found = collected(
        [
            step(1, 0, 300),
            nested,
            annotation("layer", 200, 20),
            op("aten::mm", 12, 9),
            launch("gemm", 13, 20, 7),
        ]
    )
    layer = by_name(found.facts.annotations)["layer"]
    assert (layer.count, layer.total_us, layer.device_us) == (3, 120, 7)
    assert found.breakdowns["annotations"].values["layer"] == 120


def test_the_largest_collective_is_summed_over_its_sizes(collected):
    calls = [("allgather", 1, 300), *(("allreduce", size, 200) for size in (1, 2))]
    kernels = [
        launch(
            NCCL,
            n,
            10 + 300 * n,
            time,
            args={"Collective name": name, "In msg nelems": size, "dtype": "Float"},
        )
        for n, (name, size, time) in enumerate(calls)
    ]
    found = collected([step(1, 0, 1000), kernels])
    assert device.view(found.facts)["collective_lead"].startswith("`allreduce` takes most: 400 µs")


def test_the_operator_that_loses_most_is_summed_over_its_shapes(real):
    facts = read(real / "public" / "qwen_h100.json.gz").facts
    lost = {
        row.op: sum(each.lost_us or 0 for each in facts.roofline if each.op == row.op)
        for row in facts.roofline
    }
    worst = max(lost, key=lost.get)
    assert worst != max(facts.roofline, key=lambda row: row.lost_us or 0).op
    assert roofline.view(facts)["roofline_lead"].startswith(f"`{worst}` loses most time")


def test_no_range_takes_longer_than_the_step_that_it_is_blamed_for(collected):
    """Lightning ends a step inside its range for a batch, and starts its range for an epoch inside a step."""
    steps = [step(1, 0, 1000), step(2, 1000, 9000), step(3, 10_000, 1000), step(4, 11_000, 1000)]
    ranges = [annotation("epoch", 1100, 10_800), annotation("batch", 1500, 9000), op("aten::mm", 1600, 10)]
    found = collected([steps, ranges])
    assert "It spends 8.5 ms in `batch`, against 167 µs" in finding(found, "outlier_step").message
    assert found.breakdowns["annotations"].values["batch"] == 9000 / 4
    assert "epoch" not in found.breakdowns["annotations"].values
