import pytest

from reportgen.views.fusion.repeats import stretches
from tests.fusion.building import collected, counted_macs

pytest.importorskip("transformers")
from benchmarks import fusion_models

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
