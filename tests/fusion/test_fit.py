"""What a GPU adds to a step: the optimiser's temporaries, its own attention, its allowance, and the batch's place."""

from types import SimpleNamespace

import pytest

import reportgen
from reportgen.collectors.fusion.findings import diagnose
from reportgen.errors import ReportgenError
from reportgen.fusion import partition
from reportgen.roofline import rates
from tests.fusion.building import Fn, nn, torch
from tests.support import check_evidence, check_page

F = nn.functional
SDPBackend, sdpa_kernel = nn.attention.SDPBackend, nn.attention.sdpa_kernel
GIB = 2**30
OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "sgd_momentum": lambda parameters, **form: torch.optim.SGD(parameters, momentum=0.9, **form),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
    "adagrad": torch.optim.Adagrad,
    "adafactor": torch.optim.Adafactor,
}


def meta(*shape, **options):
    return torch.empty(*shape, device="meta", **options)


def said(result):
    return " ".join(result.analyze_memory().split())


def real_peak(model, x, optimiser):
    """Of a second step, in which the optimiser has its state, by `MemTracker`."""
    from torch.distributed._tools.mem_tracker import MemTracker

    def step():
        model(x).sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    step()
    tracker = MemTracker()
    tracker.track_external(model, optimiser, x)
    with tracker:
        step()
    return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "form"),
    [*((name, form) for name in OPTIMIZERS for form in ("cpu", "gpu")), ("adamw", "fused")],
)
def test_the_peak_with_an_optimiser_is_that_of_a_real_step(name, form):
    model, x = (
        nn.Sequential(*(nn.Linear(256, width, bias=False) for width in (256, 256, 256, 128))),
        torch.ones(1, 256),
    )
    # On a GPU, torch's default is `foreach` for all but Adafactor.
    keywords = {"fused": True} if form == "fused" else {"foreach": form == "gpu" and name != "adafactor"}
    optimiser = OPTIMIZERS[name](model.parameters(), **keywords)
    hardware = "xeon-8480" if form == "cpu" else "h100"
    memory = partition(
        model, x, mode="train", optimizer=name, fused_optimizer=form == "fused", hardware=hardware
    ).memory
    assert memory.peak_bytes == pytest.approx(real_peak(model, x, optimiser), rel=0.02)
    kept = [each for state in optimiser.state.values() for key, each in state.items() if key != "step"]
    assert memory.at_peak.get("optimizer", 0) == sum(each.nbytes for each in kept)


def test_no_batch_fits_if_the_step_of_the_optimiser_does_not():
    # 18 GiB of weights: four times that fit in 80 GiB, and five times do not.
    model, options = (
        nn.Linear(2**16, 73_728, device="meta"),
        {"mode": "train", "optimizer": "adamw", "hardware": "h100"},
    )
    result = partition(model, meta(2, 2**16), **options)
    assert (result.memory.batch.largest, result.memory.peak_name) == (0, "optimizer.step")
    assert result.memory.checkpoints == ()
    assert any("fused=True" in each.remedy for each in diagnose(result.facts))
    check_page(reportgen.quick(result))
    assert partition(model, meta(2, 2**16), **options, fused_optimizer=True).memory.batch.largest > 0
    with pytest.raises(ReportgenError, match="has a fused form"):
        partition(model, meta(2, 2**16), mode="train", optimizer="rmsprop", fused_optimizer=True)


@pytest.mark.parametrize(
    ("options", "gib", "is_allowed_for"),
    [
        ({}, 80, True),
        ({"hardware": "h100", "device_memory": "40 GiB"}, 40, True),
        ({"hardware": "v100"}, 16, True),
        ({"device_memory": "40 GiB"}, 40, False),
        ({"hardware": "tpu-v5e"}, 16, False),
    ],
)
def test_a_gpu_keeps_some_memory_and_the_report_says_how_much(options, gib, is_allowed_for):
    # Each sample takes 2 MiB.
    result = partition(nn.Tanh(), meta(2, 2**18), **options)
    assert result.memory.batch.largest == (gib * GIB - result.memory.allowed_bytes) // 2**21
    assert (result.memory.allowed_bytes > GIB) == ("The report allows" in said(result)) == is_allowed_for
    assert ("If yours has 32 GiB" in said(result)) == (options.get("hardware") == "v100")


def test_a_peak_that_leaves_no_room_for_the_allowance_does_not_fit():
    result = partition(nn.Tanh(), meta(39 * 1024, 2**18), hardware="h100")
    (finding,) = (each for each in diagnose(result.facts) if each.code == "fusion.does_not_fit")
    assert result.memory.peak_bytes == 78 * GIB and f"{result.memory.batch.largest:,}" in finding.remedy


def _transposing(model, x):
    return model.lstm(x.transpose(0, 1))[0]


SEQUENCE_MODELS = {
    "lstm": lambda first: nn.LSTM(8, 8, batch_first=first),
    "encoder": lambda first: nn.TransformerEncoderLayer(8, 2, 16, batch_first=first),
    "transposed by hand": lambda first: Fn(_transposing, lstm=nn.LSTM(8, 8, batch_first=not first)),
}


@pytest.mark.parametrize(
    ("name", "mode", "batch"),
    [*((name, "eval", batch) for name in SEQUENCE_MODELS for batch in (2, 6)), ("lstm", "train", 2)],
)
def test_the_batch_is_found_in_either_dimension(name, mode, batch):
    first, second = (
        partition(SEQUENCE_MODELS[name](is_first), meta(shape), mode=mode, device_memory="1 MiB").memory.batch
        for is_first, shape in ((True, (batch, 6, 8)), (False, (6, batch, 8)))
    )
    assert (first.given, first.dimension, second.given, second.dimension) == (batch, 0, batch, 1)
    assert second.exact and second.largest == pytest.approx(first.largest, rel=0.2)


def test_other_inputs_may_have_the_batch_elsewhere():
    gru = partition(nn.GRU(8, 8, batch_first=True), meta(2, 6, 8), meta(1, 2, 8)).memory.batch
    padding = {"src_key_padding_mask": meta(2, 6, dtype=torch.bool)}
    encoder = partition(nn.TransformerEncoderLayer(8, 2, 16), meta(6, 2, 8), kwargs=padding).memory.batch
    assert (gru.given, encoder.given) == (2, 2)


def _over_time(model, x):
    state = x[0]
    for step in x:
        state = (state + step).tanh()
    return state


@pytest.mark.parametrize(
    "model",
    [Fn(_over_time), Fn(lambda model, x: (model.lstm(x), _transposing(model, x)), lstm=nn.LSTM(8, 8))],
    ids=["a loop over the first dimension", "a layer along each"],
)
def test_it_asks_where_either_dimension_could_be_the_batch(model):
    unclear, told = partition(model, meta(6, 2, 8)), partition(model, meta(6, 2, 8), batch_dim=1)
    assert unclear.memory.batch is None and "batch_dim" in said(unclear)
    assert (told.memory.batch.given, told.memory.batch.exact) == (2, True)
    asks = [
        any(each.code == "fusion.unclear_batch" for each in diagnose(result.facts))
        for result in (unclear, told)
    ]
    assert asks == [True, False]
    check_evidence(reportgen.quick(unclear))
    with pytest.raises(ReportgenError, match="dimensions count from 0"):
        partition(model, meta(6, 2, 8), batch_dim=3)


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize(
    ("dtype", "key_heads", "mask", "is_fused"),
    [
        ("float32", 4, None, True),
        ("float32", 2, None, False),
        ("bfloat16", 2, None, True),
        ("float64", 4, None, False),
        ("float32", 4, meta(1, 4, 32, 32), True),
        ("float32", 4, meta(1, 32, 32, 4).movedim(-1, 1), False),
    ],
)
def test_a_named_gpu_stores_the_scores_where_it_has_no_fused_attention(
    dtype, key_heads, mask, is_fused, mode
):
    def forward(model, x, mask):
        shared = (y := model.linear(x))[:, :key_heads]
        return F.scaled_dot_product_attention(y, shared, shared, mask, enable_gqa=key_heads < 4)

    model = Fn(forward, linear=nn.Linear(8, 8))
    result = partition(model, meta(2, 4, 32, 8), mask, dtype=dtype, mode=mode, hardware="h100")
    assert any(each.kind == "attention" for each in result.operators) == is_fused
    assert any(each.shape[-2:] == (32, 32) for each in result.operators) != is_fused
    assert result.facts.capture.caveats == (() if is_fused else ("math_attention",))


def realistic_us(model, *inputs, **options):
    facts = partition(model, *inputs, **{"hardware": "h100", "launch_cost": 0} | options).facts
    return facts.realistic_us(facts.totals)


def test_the_realistic_time_has_the_rates_of_a_gpu_and_a_start_for_each_kernel():
    model, x = Fn(lambda model, x: (x.exp(), x.sin())), meta(2**24)
    at_rate_us = 2 * 2**27 / 3350e9 / rates.RATES["elementwise"].memory * 1e6
    assert realistic_us(model, x) == pytest.approx(at_rate_us, rel=0.01)
    assert realistic_us(model, x, launch_cost=None) - realistic_us(model, x) == pytest.approx(
        2 * rates.START_US
    )
    assert realistic_us(model, x, hardware="xeon-8480", launch_cost=None) is None
    assert realistic_us(model, x, hardware="xeon-8480", launch_cost=20) == pytest.approx(2**28 / 307.2e3 + 40)


def test_slow_layouts_and_sizes_cost_time_until_the_model_is_compiled():
    convolution, image = nn.Conv2d(64, 64, 3, device="meta"), meta(32, 64, 56, 56)
    last = image.contiguous(memory_format=torch.channels_last)
    odd, even = (nn.Linear(1024, width, device="meta") for width in (4095, 4096))
    for slow, fast in [
        ((convolution, image), (convolution, last)),
        ((odd, meta(4096, 1024)), (even, meta(4096, 1024))),
    ]:
        fast_us = realistic_us(*fast, dtype="bfloat16")
        assert realistic_us(*slow, dtype="bfloat16") > 1.5 * fast_us
        assert realistic_us(*slow, dtype="bfloat16", strategy="compile") == pytest.approx(fast_us, rel=0.01)


def test_frozen_parameters_cost_the_optimiser_nothing():
    model = nn.Sequential(nn.Linear(64, 64, bias=False).requires_grad_(False), nn.Linear(64, 16, bias=False))
    at_peak = partition(model, meta(1, 64), mode="train", optimizer="adam").memory.at_peak
    assert (at_peak["optimizer"], at_peak["temporaries"]) == (2 * 64 * 16 * 4, 64 * 16 * 4)


def _with_a_queue(model, x):
    y = model.linear(x)
    return (y @ torch.cat([y, model.queue]).T).exp()


GROWING = {
    "pairs with a queue of keys": (_with_a_queue, 8),
    "pairs": (lambda model, x: (model.linear(x) @ x.T).exp(), 1),
    "half of the batch": (lambda model, x: model.linear(x[: len(x) // 2]).repeat(1, 50).exp(), 8),
    "half of an odd batch": (lambda model, x: model.linear(x[: len(x) // 2]).repeat(1, 50).exp(), 3),
    "a padded batch": (lambda model, x: model.linear(F.pad(x, (0, 0, 0, -len(x) % 8))).exp(), 12),
    "two views of each sample": (lambda model, x: torch.mul(*model.linear(x).chunk(2)).exp(), 8),
}


@pytest.mark.parametrize("name", GROWING)
def test_the_largest_batch_fills_the_memory_when_it_is_captured(name):
    forward, given = GROWING[name]
    model = Fn(forward, linear=nn.Linear(64, 64), queue=torch.zeros(16, 64))

    def memory(batch):
        return partition(model, meta(batch, 64), mode="train", device_memory="4 MiB").memory

    found = memory(given).batch
    assert found.exact and memory(found.largest // 2 * 2).peak_bytes == pytest.approx(2**22, rel=0.01)


def test_a_model_that_takes_few_more_samples_still_gets_a_largest_batch():
    model = Fn(lambda model, x: x + model.rows[: len(x)], rows=torch.zeros(9, 64))
    assert (
        partition(model, meta(8, 64), device_memory="1 MiB").memory.batch.largest == (2**20 - 9 * 256) // 512
    )


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_a_table_in_a_plain_attribute_takes_as_much_memory_as_in_a_buffer(mode):
    def peak(is_buffer):
        model = Fn(lambda model, x: model.linear(x) * model.table[: len(x)], linear=nn.Linear(64, 64))
        (model.register_buffer if is_buffer else model.__setattr__)("table", torch.zeros(4096, 64))
        return partition(model, meta(8, 64), mode=mode).memory.peak_bytes

    assert peak(False) == peak(True)


def test_an_example_that_is_a_slice_does_not_bend_the_growth():
    whole, part = (
        partition(nn.Tanh(), x, device_memory="1 MiB").memory.batch
        for x in (meta(3, 64), meta(3, 256)[:, :64])
    )
    assert part == whole and part.largest == 2**20 // 512


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("allowed", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"])
def test_attention_follows_the_kernels_that_the_model_allows(allowed, mode):
    def forward(model, x):
        with sdpa_kernel(getattr(SDPBackend, allowed)):
            x = model.attention(x, x, x, need_weights=False)[0][None]
            return F.scaled_dot_product_attention(x, x, x)

    model = Fn(forward, attention=nn.MultiheadAttention(32, 2, batch_first=True))
    result = partition(model, meta(2, 64, 32), mode=mode, hardware="h100", dtype="bfloat16")
    labels = [each.label for each in result.operators]
    assert (labels.count("Attention"), labels.count("Softmax")) == ((0, 2) if allowed == "MATH" else (2, 0))


def test_a_cache_frees_the_input_that_it_replaces():
    def forward(model, cache):
        cache.keys = cache.keys.exp()
        return cache.keys.sin()

    assert partition(Fn(forward), SimpleNamespace(keys=meta(256))).memory.peak_bytes == 2 * 1024


def _beside_a_table(model, x):
    table = torch.ones(2**18)
    return torch.stack([row.repeat(200) for row in model.linear(x)]).sum() + table.sum()


LOOPS = {
    "over pairs": (lambda model, x: torch.stack([(model.linear(x) - row).exp() for row in x]), 4, 0.3),
    "over parts": (lambda model, x: torch.cat([model.linear(part).exp() for part in x.split(8)]), 8, 0.9),
    "beside a table that any batch needs": (_beside_a_table, 8, 0.9),
}


@pytest.mark.parametrize("name", LOOPS)
def test_the_lower_bound_of_the_largest_batch_of_a_loop_fits(name):
    forward, given, least_share = LOOPS[name]
    model, capacity = Fn(forward, linear=nn.Linear(64, 64)), 5 * 2**18
    found = partition(model, meta(given, 64), mode="train", device_memory=capacity).memory.batch
    peak = partition(model, meta(found.largest, 64), mode="train", hardware="xeon-8480").memory.peak_bytes
    assert not found.exact and least_share * capacity < peak <= capacity


def test_a_table_that_each_layer_makes_from_numbers_is_alive_in_that_layer_alone():
    def forward(model, x):
        for _ in range(8):
            x = x * torch.tensor([1.0] * 256)
        return x

    # The input, the last result, one table and the new result.
    assert partition(Fn(forward), meta(256)).memory.peak_bytes == 4 * 1024
