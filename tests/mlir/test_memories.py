"""A chip that has one memory for weights and another for activations."""

import pytest

from tests.mlir.writing import codes, errors, only, op, tensors


def flat(address, elements=16):
    return f"tensor<{elements}xf32, {address} : i64>"


def two_memories(*lines, chip="ada300", weight_memory=4096):
    """The input and the weight %w both lie at address 0."""
    attributes = (
        f'module.chip = "{chip}", module.coeff_addr = 0 : i64, module.coeff_size = 128 : i64, '
        "module.neuron_addr = 0 : i64, module.neuron_size = 192 : i64, tpu.gmem_bytes = 4096 : i64, "
        f'tpu.weight_memory_bytes = {weight_memory} : i64, module.state = "TPU_ADDRESSED"'
    )
    body = [op("x", "top.Input", "arg0", flat(0)), op("w", "top.Weight", "", flat(0, 32)), *lines]
    head = f"module @net attributes {{{attributes}}} {{\nfunc.func @main(%arg0: tensor<16xf32>) {{"
    return "\n".join([head, *body, "return %y : none", "}", "}"])


@pytest.mark.parametrize("chip", ["ada300", "a_later_chip"])
def test_a_weight_and_an_activation_may_have_one_address(collected, chip):
    lines = op("r", "tpu.Reshape", "w", flat(64)), op("y", "tpu.MatMul", "x r", flat(128))
    found = collected(two_memories(*lines, chip=chip))
    assert (errors(found), found.metrics["overlaps"], found.metrics["peak_live_bytes"]) == ([], 0, 192)
    assert tensors(found)["r"].family is None


@pytest.mark.parametrize(
    ("lines", "subject"),
    [
        ([op("y", "tpu.MatMul", "x w", flat(32))], "x and y"),
        ([op("v", "top.Weight", "", flat(64)), op("y", "tpu.MatMul", "x w v", flat(64))], "w and v"),
    ],
)
def test_an_overlap_within_one_memory_is_still_an_error(collected, lines, subject):
    assert errors(collected(two_memories(*lines))) == [("mlir.overlap", subject)]


def test_each_memory_is_held_to_the_size_that_the_file_states(collected):
    line = op("y", "tpu.MatMul", "x w", flat(64))
    assert "mlir.does_not_fit" not in codes(collected(two_memories(line, weight_memory=128)))
    finding = only(collected(two_memories(line, weight_memory=127)), "mlir.does_not_fit")
    assert (finding.severity, finding.subject) == ("warning", "the weight memory of the device")
