from types import SimpleNamespace

import pytest

from reportgen.errors import ReportgenError
from reportgen.fusion import partition
from reportgen.views.fusion.dataflow import stretches
from tests.fusion.building import Fn, collected, counted_macs, torch
from tests.fusion.real_runs import counted_training_macs, tracked_peak

transformers = pytest.importorskip("transformers")
fusion_models = pytest.importorskip("benchmarks.fusion_models")

SMALL = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 3, "vocab_size": 50, "length": 12}
ARGS = {
    "gpt2": SMALL,
    "bert": SMALL | {"intermediate_size": 48},
    "llama": SMALL | {"intermediate_size": 48, "num_key_value_heads": 2},
}


@pytest.mark.parametrize("name", ARGS)
def test_counts_what_torch_counts_and_folds_the_layers(name):
    result = collected(f"benchmarks.fusion_models:{name}", args=ARGS[name], dtype="bfloat16")
    model, inputs = getattr(fusion_models, name)(**ARGS[name])
    assert result.metrics["macs"] == counted_macs(model, **inputs)
    assert result.metrics["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert result.metrics["unknown_operators"] == 0
    assert max(stretches(result.facts), key=lambda part: part.length * part.copies).copies == 3


def test_a_class_takes_its_config_as_a_mapping():
    config = {key: value for key, value in ARGS["bert"].items() if key != "length"}
    inputs = [{"name": name, "shape": [1, 12], "dtype": "int64"} for name in ("attention_mask", "input_ids")]
    result = collected("transformers:BertModel", args={"config": config}, inputs=inputs)
    model, example = fusion_models.bert(**ARGS["bert"])
    assert result.metrics["macs"] == counted_macs(model, **example)


DECODER = {key: value for key, value in ARGS["llama"].items() if key != "length"} | {"num_hidden_layers": 2}
MIXTRAL = DECODER | {"num_local_experts": 4}


def tokens(batch=2, length=48):
    return torch.arange(batch * length).view(batch, length) % 47 + 3


def mixtral(experts):
    return transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**MIXTRAL, experts_implementation=experts)
    )


def checkpointed_llama():
    model = fusion_models.llama(**DECODER)[0]
    model.gradient_checkpointing_enable()
    return model


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4, "num_layers": 1, "vocab_size": 50}
    return transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, decoder_start_token_id=0))


TRAINED = {
    **{name: lambda name=name: getattr(fusion_models, name)(**ARGS[name])[0] for name in ARGS},
    "llama with checkpointing": checkpointed_llama,
    "t5": t5,
    "mixtral with a loop": lambda: mixtral("eager"),
    "mixtral with grouped products": lambda: mixtral("grouped_mm"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRAINED)
def test_a_training_step_matches_a_real_one(name):
    torch.manual_seed(0)
    model = TRAINED[name]()
    inputs = {"input_ids": tokens()} | ({} if name == "bert" else {"labels": tokens()})
    result = partition(model, kwargs=inputs, mode="train", hardware="xeon-8480")
    assert result.facts.unknown == ()
    assert result.memory.peak_bytes == pytest.approx(tracked_peak(model, **inputs), rel=0.01)
    # torch's counter has no formula for a grouped product.
    assert result.totals.macs == counted_training_macs(
        mixtral("eager") if "mixtral" in name else model, **inputs
    )


@pytest.mark.parametrize("padded", [False, True])
def test_the_graph_has_the_calls_of_a_real_run(padded):
    from torch.utils._python_dispatch import TorchDispatchMode

    from reportgen.collectors.fusion.capture.live import trace_live_model

    real = []

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            real.extend([(str(func), tuple(result.shape))] if torch.is_tensor(result) else [])
            return result

    model, mask = fusion_models.llama(**DECODER)[0].eval(), torch.ones(2, 48, dtype=torch.long)
    mask[0, :3] = not padded
    inputs = {"input_ids": tokens(), "attention_mask": mask}
    calls = trace_live_model(model, (), inputs).calls
    with torch.inference_mode(), Listing():
        model(**inputs)
    captured = [(call.target, call.result.shape) for call in calls if len(call.outputs) == 1]
    idle = ("aten.detach", "aten.lift_fresh", "aten.to.")
    assert [each for each in captured if not each[0].startswith(idle)] == [
        each for each in real if not each[0].startswith(idle)
    ]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("name", "extra"), [("Llama", {}), ("Mistral", {"sliding_window": 16})])
def test_decode_from_the_config_matches_a_real_step(name, extra):
    section = {"args": {"config": DECODER | extra}, "decode": {"batch": 3, "context": 40}}
    result = collected(f"transformers:{name}ForCausalLM", **section)
    model_class = getattr(transformers, f"{name}ForCausalLM")
    model = model_class(model_class.config_class(**DECODER, **extra)).eval()
    with torch.no_grad():
        inputs = {"input_ids": tokens(3, 1), "past_key_values": model(tokens(3, 40)).past_key_values}
    assert result.metrics["unfused_bytes"] == partition(model, kwargs=inputs).facts.unfused.external_bytes
    assert result.metrics["macs"] == counted_macs(model, **inputs)
    assert result.facts.memory.batch.given == 3


def test_decode_says_what_it_needs():
    for model, said in [(torch.nn.Tanh(), "Hugging Face language model"), (t5(), "without an encoder")]:
        with pytest.raises(ReportgenError, match=said):
            partition(model, decode={"context": 8})


@pytest.mark.filterwarnings("ignore")
def test_the_predicted_gain_of_checkpointing_is_that_of_the_library():
    inputs = {"input_ids": tokens(), "labels": tokens(), "use_cache": False}
    plain = partition(fusion_models.llama(**DECODER)[0], kwargs=inputs, mode="train", hardware="xeon-8480")
    (layers,) = (each for each in plain.memory.checkpoints if each.modules == "model.layers.*")
    assert layers.peak_bytes == pytest.approx(tracked_peak(checkpointed_llama(), **inputs), rel=0.05)


@pytest.mark.filterwarnings("ignore")
def test_checkpointing_turns_off_the_cache_of_a_language_model_inside_another():
    inner = fusion_models.llama(**DECODER)[0]
    model = Fn(lambda model, ids: model.inner(ids).logits, inner=inner)
    result = partition(model, tokens(), mode="train", checkpoint=["LlamaDecoderLayer"])
    alone = partition(inner, tokens(), mode="train", checkpoint=["LlamaDecoderLayer"])
    attention = [
        each.macs for each in result.operators if each.kind == "attention" and each.phase == "recompute"
    ]
    assert attention == [2 * 48 * 48 * 32 * 2] * 2
    assert result.totals.macs == alone.totals.macs


@pytest.mark.filterwarnings("ignore")
def test_decode_does_not_depend_on_routing_every_prompt(monkeypatch):
    model, decode = mixtral("eager").eval(), {"batch": 16, "context": 40}
    whole = partition(model, decode=decode)
    # The experts' one-hot mask takes 64 bytes a token, so two prompts fit and 16 do not.
    monkeypatch.setattr("reportgen.collectors.fusion.eager.contents.LARGEST_BYTES", 4 * 40 * 64)
    result = partition(model, decode=decode)
    with torch.no_grad():
        cache = model(tokens(16, 40)).past_key_values
    assert result.totals.macs == counted_macs(model, input_ids=tokens(16, 1), past_key_values=cache)
    assert (result.totals, result.memory.peak_bytes) == (whole.totals, whole.memory.peak_bytes)


class _Recurrent(torch.nn.Linear):
    """Keeps its state in float32, as state-space models do."""

    config = SimpleNamespace(use_cache=True)

    def forward(self, input_ids, use_cache, cache_params=None):
        new = self.weight[input_ids].sum(1).float()
        return {"cache_params": new if cache_params is None else cache_params + new}


def test_a_cache_keeps_the_dtype_that_the_model_gave_it():
    result = partition(_Recurrent(4, 8), decode={"batch": 2, "context": 3}, dtype="bfloat16")
    assert result.facts.capture.inputs == ("int64[2, 1]", "float32[2, 4]")
