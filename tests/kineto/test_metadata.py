"""Modules, backward operators, stacks, shapes, counters, memory and the capture level."""

from collections import Counter

import pytest

from reportgen.core.text import stored_name
from tests.kineto.writing import (
    EXAMPLES,
    HOST_PID,
    allocation,
    by_name,
    codes,
    events_of,
    frame,
    inputs,
    launch,
    numbered,
    op,
    read,
    span,
    step,
    values,
)

ENGINE = "autograd::engine::evaluate_function: "

TRAINING = [
    step(1, 0, 2000),
    frame("train.py(10): step", 1, 900),
    frame("nn.Module: Net_0", 10, 600),
    frame("torch/nn/modules/module.py(1): _call_impl", 11, 598),
    frame("net.py(5): forward", 12, 596),
    frame("nn.Module: Linear_0", 20, 200),
    frame("torch/nn/modules/linear.py(9): forward", 21, 190),
    op("aten::linear", 30, 100, args=numbered(1)),
    op("aten::addmm", 40, 60, args=numbered(1)),
    launch("gemm", 50, 60, 300),
    op("aten::relu", 300, 40, args=numbered(2)),
    launch("clamp", 310, 360, 30),
    op(f"{ENGINE}ReluBackward0", 1000, 50, tid=2, args=numbered(2, 1)),
    op("aten::threshold_backward", 1010, 20, tid=2),
    launch("mask", 1015, 1020, 70, tid=2),
    op(f"{ENGINE}AddmmBackward0", 1100, 200, tid=2, args=numbered(1, 1)),
    op("aten::mm", 1110, 80, tid=2),
    launch("gemm", 1120, 1130, 500, tid=2),
]


@pytest.fixture(scope="module")
def train():
    return read(EXAMPLES / "train.json.gz")


def times(module):
    return (
        module.forward_host_us,
        module.forward_device_us,
        module.backward_host_us,
        module.backward_device_us,
    )


def test_eager_modules_form_a_tree_that_is_charged_with_their_backward_work(collected):
    net, linear = collected(TRAINING).facts.modules
    assert (net.path, net.type, net.calls, times(net)) == (("Net_0",), "Net", 1, (140, 330, 250, 570))
    assert (linear.path, times(linear)) == (("Net_0", "Linear_0"), (100, 300, 200, 500))


def test_an_operator_gets_its_kernels_its_backward_work_and_its_source(collected):
    facts = collected(TRAINING).facts
    ops = by_name(facts.ops)
    addmm = ops["aten::addmm"]
    assert (addmm.device_us, addmm.backward_host_us, addmm.backward_device_us) == (300, 200, 500)
    assert (ops["aten::linear"].self_us, ops["aten::linear"].device_us) == (40, 0)
    assert addmm.source == ops["aten::mm"].source == "net.py(5): forward"
    assert {each.name: each.launchers[0].name for each in facts.kernels} == {
        "gemm": "aten::mm",
        "mask": "aten::threshold_backward",
        "clamp": "aten::relu",
    }


def test_forward_threads_with_the_same_sequence_numbers_are_kept_apart(collected):
    events = [
        [op("aten::sin", 10 * n, 5, tid=11, args=numbered(n)) for n in (1, 2)],
        [op("aten::cos", 10 * n, 5, tid=12, args=numbered(n)) for n in (2, 3)],
        [op("SinBackward0", 100 * n, 7, tid=13, args=numbered(n, 1)) for n in (1, 2)],
        [op("CosBackward0", 300 * n, 20, tid=13, args=numbered(n, 2)) for n in (2, 3)],
    ]
    ops = by_name(collected(events).facts.ops)
    assert (ops["aten::sin"].backward_host_us, ops["aten::cos"].backward_host_us) == (14, 40)


def test_an_arrow_settles_what_sequence_numbers_cannot(collected):
    arrow = {"cat": "fwdbwd", "name": "fwdbwd", "id": 1, "pid": HOST_PID}
    for tid, name in ((11, "aten::sin"), (12, "aten::cos")):
        events = [
            op("aten::sin", 10, 5, tid=11, args=numbered(1)),
            op("aten::cos", 10, 5, tid=12, args=numbered(1)),
            op("SomeBackward0", 100, 7, tid=13, args=numbered(1, 1)),
            arrow | {"ph": "s", "tid": tid, "ts": 10},
            arrow | {"ph": "f", "tid": 13, "ts": 100},
        ]
        assert [each.name for each in collected(events).facts.ops if each.backward_host_us] == [name]


def test_a_recorded_run_charges_the_same_with_and_without_its_arrows(collected, train):
    plain = collected([each for each in events_of(EXAMPLES / "train.json.gz") if each.get("cat") != "fwdbwd"])
    assert plain.facts.modules == train.facts.modules
    linears = [module for module in train.facts.modules if module.type == "Linear"]
    assert len(linears) == 9 and all(each.backward_device_us > each.forward_device_us > 0 for each in linears)


def test_kernels_go_to_the_operator_that_the_profiler_ties_them_to(train):
    events = events_of(EXAMPLES / "train.json.gz")
    names = {each["args"]["External id"]: each["name"] for each in events if each.get("cat") == "cpu_op"}
    expected = Counter()
    for each in events:
        if each.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
            expected[names[each["args"]["External id"]]] += each["dur"]
    assert {each.name: each.device_us for each in train.facts.ops if each.device_us} == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("hierarchy", "expected"),
    [
        ("TOP(Net)::forward.head(Linear)::forward.", [(("Net",), "Net"), (("Net", "head"), "Linear")]),
        ("net.head", [(("net",), ""), (("net", "head"), "")]),
    ],
)
def test_a_module_hierarchy_is_read_in_both_spellings(collected, hierarchy, expected):
    events = [op("aten::linear", 0, 50, args={"Module Hierarchy": hierarchy}), op("aten::addmm", 5, 30)]
    modules = collected(events).facts.modules
    assert [(each.path, each.type) for each in modules] == expected
    assert [each.forward_host_us for each in modules] == [50, 50]


def test_the_flame_graph_puts_backward_work_under_its_forward_call(collected):
    assert [(each.depth, each.name, each.device_us) for each in collected(TRAINING).facts.flame] == [
        (0, "train.py(10): step", 900),
        (1, "nn.Module: Net_0", 900),
        (2, "net.py(5): forward", 900),
        (3, "nn.Module: Linear_0", 800),
        (4, "torch/nn/modules/linear.py(9): forward", 800),
        (5, "(backward)", 500),
        (6, "aten::mm", 500),
        (6, f"{ENGINE}AddmmBackward0", 0),
        (5, "aten::linear", 300),
        (3, "(backward)", 70),
        (4, "aten::threshold_backward", 70),
        (4, f"{ENGINE}ReluBackward0", 0),
        (3, "aten::relu", 30),
    ]


@pytest.mark.parametrize(
    ("stack", "frames"),
    [("b.py(2): inner;a.py(1): outer;", ["a.py(1): outer", "b.py(2): inner"]), ("main;run", ["main", "run"])],
)
def test_a_call_stack_gives_a_flame_graph_and_a_source(collected, stack, frames):
    facts = collected([op("aten::mm", 0, 50, args={"Call stack": stack})]).facts
    assert [(each.name, each.host_us) for each in facts.flame] == [(n, 50) for n in (*frames, "aten::mm")]
    assert facts.ops[0].source == frames[-1]


def test_calls_are_grouped_by_shape_type_and_strides(collected):
    plain, turned = (inputs([4, 8], [8, 2], strides=[[8, 1], second]) for second in ([2, 1], [1, 8]))
    facts = collected(
        [
            op("aten::mm", 0, 30, args=plain | {"Record function id": 3}),
            op("aten::mm", 40, 34, args=plain | {"Record function id": 9}),
            op("aten::mm", 80, 20, args=turned),
            op("aten::mm", 110, 10, args=inputs([4, 8], [8, 2], dtype="c10::Half")),
        ]
    ).facts
    assert [(each.inputs, each.count, each.non_contiguous, each.record_ids) for each in facts.shapes] == [
        ("float[4, 8], float[8, 2]", 2, (), "3…9"),
        ("float[4, 8], float[8, 2]", 1, (1,), ""),
        ("half[4, 8], half[8, 2]", 1, (), ""),
    ]
    assert facts.products[0].flops_per_s == pytest.approx(2 * (2 * 4 * 8 * 2) / 64e-6)


def test_flop_rates_use_device_time_where_there_is_some(collected):
    facts = collected(
        [op("aten::mm", 0, 10, args=inputs([100, 50], [50, 20])), launch("gemm", 1, 5, 400)]
    ).facts
    assert facts.products[0].flops_per_s == pytest.approx(2 * 100 * 50 * 20 / 400e-6)


def test_a_convolution_without_its_strides_has_no_flops(collected):
    found = collected([op("aten::convolution", 0, 10, args=inputs([1, 3, 8, 8], [4, 3, 3, 3]))])
    assert "flops" not in values(found) and found.facts.products == ()


def test_flops_and_memory_are_those_that_torch_counts(tmp_path):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(4, 8, 3, stride=2, padding=1),
        nn.Conv2d(8, 6, (3, 1), dilation=2),
        nn.ConvTranspose2d(6, 4, 2, stride=2),
        nn.Flatten(2),
        nn.Linear(128, 16),
    )

    def run():
        result = model(torch.randn(2, 4, 16, 16))
        (result @ result.transpose(1, 2)).sum().backward()

    with FlopCounterMode(display=False) as counter:
        run()
    with torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
        run()
        held = torch.empty(1 << 24, dtype=torch.uint8)
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    found = read(tmp_path / "trace.json")
    assert values(found)["flops"] == counter.get_total_flops()
    largest = found.facts.details[0].memory[0].holders[0]
    assert (largest.op, largest.size_bytes) == ("aten::empty", held.numel())


def test_attention_counts_as_its_products(train):
    batch, heads, tokens, width = 256, 16, 256, 64
    one_product = 2 * batch * heads * tokens * tokens * width
    found = {
        each.op.endswith("_backward"): each.flops / each.count
        for each in train.facts.products
        if "attention" in each.op
    }
    assert found == {False: 2 * one_product, True: 5 * one_product}


def test_keywords_concrete_inputs_and_unknown_keys_are_kept(collected):
    args = inputs([4], [], concrete=["", "0.5"]) | {"approximate": "tanh", "tags": {"team": 1}}
    facts = collected(
        [op("aten::gelu", 0, 9, args=args), launch("k", 1, 4, 5, args={"cluster": [2, 1]})]
    ).facts
    assert (facts.shapes[0].concrete, facts.shapes[0].extra) == ("0.5", 'approximate=tanh, tags={"team":1}')
    assert {(each.category, each.key, each.values) for each in facts.arguments} == {
        ("cpu_op", "approximate", "tanh"),
        ("cpu_op", "tags", '{"team":1}'),
        ("kernel", "cluster", "[2,1]"),
    }


def test_values_written_as_text_mean_the_same(collected):
    typed = inputs([4, 8], [8, 2], strides=[[1, 4], [2, 1]]) | {"Record function id": 7, "cycles": 90}
    typed["Input Dims"] = list(typed["Input Dims"])
    one, other = (
        collected([op("aten::mm", 0, 9, args=args)]).facts
        for args in (typed, {k: str(v) for k, v in typed.items()})
    )
    assert one == other and one.products[0].non_contiguous == (0,)


def test_counters_are_summed_by_owner_and_make_the_capture_maximal(collected):
    events = [
        op("aten::mm", 0, 9, args={"cycles": 100}),
        op("aten::mm", 10, 9, args={"cycles": 50}),
        span("cuda_profiler_range", "gemm", 0, 5, pid=0, args={"dram__bytes_read.sum": 4096}),
    ]
    found = collected(events)
    assert [(each.owner, each.counter, each.count, each.total) for each in found.facts.counters] == [
        ("aten::mm", "cycles", 2, 150),
        ("gemm", "dram__bytes_read.sum", 1, 4096),
    ]
    assert (found.facts.capture.level, codes(found)) == ("maximal", ["heavy_capture"])


def test_real_cupti_counters_add_up(real):
    path = real / "public" / "cupti_counters.json.gz"
    ranges = [each for each in events_of(path) if each.get("cat") == "cuda_profiler_range"]
    counters = read(path).facts.counters
    assert len({each.counter for each in counters}) > 1
    for row in counters:
        own = (each for each in ranges if stored_name(each["name"]) == row.owner)
        assert row.total == sum(each["args"][row.counter] for each in own)


def test_the_peak_is_held_by_what_is_alive_then(collected):
    events = [
        frame("nn.Module: Linear_0", 0, 15),
        op("aten::linear", 1, 10),
        op("aten::empty", 2, 3),
        allocation(3, 400, 0xA, 1400, reserved=4096),
        op("aten::relu", 20, 10),
        allocation(21, 50, 0xB, 1450, reserved=4096),
        allocation(25, -50, 0xB, 1400, reserved=4096),
        op("aten::cat", 40, 10),
        allocation(41, 300, 0xB, 1700, reserved=4096),
        allocation(60, -400, 0xA, 1300, reserved=4096),
        allocation(70, 9000, 0xC, 9000, device=-1),
    ]
    found = collected(events)
    device, host = found.facts.details[0].memory
    assert values(found)["peak_memory_bytes"] == 1700 and (host.device, host.peak_bytes) == ("cpu", 9000)
    assert (device.device, device.peak_at_us, device.earlier_bytes) == ("cuda:0", 41, 1000)
    assert device.allocated_bytes == (1400, 1450, 1400, 1700, 1300) and set(device.reserved_bytes) == {4096}
    assert [(each.op, each.module, each.size_bytes) for each in device.holders] == [
        ("aten::linear", "Linear_0", 400),
        ("aten::cat", "", 300),
    ]


def test_a_thinned_memory_chart_keeps_the_peak_and_its_holders_add_up(train):
    memory = train.facts.details[0].memory[0]
    stated = [
        each["args"]["Total Allocated"]
        for each in events_of(EXAMPLES / "train.json.gz")
        if each["name"] == "[memory]" and each["args"]["Device Type"] == 1
    ]
    assert len(memory.times_us) < len(stated) and max(memory.allocated_bytes) == max(stated)
    held = sum(each.size_bytes for each in memory.holders)
    assert held + memory.unlisted_bytes + memory.earlier_bytes == memory.peak_bytes == max(stated)


@pytest.mark.parametrize(
    ("name", "level", "features"),
    [
        ("minimal", "minimal", ("steps",)),
        ("script", "standard", ("steps", "shapes", "stacks", "modules")),
        ("full", "standard", ("steps", "shapes", "stacks", "modules", "memory")),
    ],
)
def test_the_capture_level_follows_what_was_recorded(real, name, level, features):
    capture = read(real / "cpu" / f"{name}.json.gz").facts.capture
    assert (capture.level, capture.features) == (level, features)
