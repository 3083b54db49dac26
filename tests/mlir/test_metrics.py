"""How the figures of several nets are combined, and the parts that explain them."""

from reportgen.collector import Job
from reportgen.collectors.mlir.collect import collect
from reportgen.collectors.mlir.options import MlirOptions
from tests.mlir.writing import COMPILED, EXAMPLES, PAGE, at, codes, inner, only, op, outer, read

UNET = EXAMPLES / "segmenter_no_groups_final.mlir"


def read_all(*paths, **options):
    return collect(MlirOptions(path=(".",), **options), Job(COMPILED, paths))


def test_the_nets_of_an_llm_share_activations_and_the_weights_of_twins():
    found = read_all(*sorted((COMPILED / "llm").glob("*_final.mlir")), search_steps=0)
    weights, activations, cache = 430_080 + 2 * 524_288, 1_314_816, 155_648
    assert found.breakdowns["device_memory"].values == {
        "weights": weights,
        "activations": activations,
        "I/O region": cache,
    }
    assert found.metrics["total_bytes"].value == weights + activations + cache
    assert (found.metrics["nets"], found.metrics["io_bytes"], found.metrics["l2_bytes"]) == (5, cache, None)
    assert sum(found.breakdowns["io_tensors"].values.values()) == cache
    assert found.breakdowns["layer_weights"].values["embedding"] == 524_288
    assert found.conditions["size of the weights"] == "an upper bound"
    # The embedding's output is nearly all of its peak, but that net does not set the size.
    assert all(each.subject.startswith("block_0:") for each in found.findings)


def test_each_device_has_activations_of_its_own(collected):
    def net(pages, device):
        attributes = f", module.device_id = {device}, module.step = {pages}"
        return inner(op("a", "tpu.Conv2D", "x", at(1)), pages=pages, returns="a", attributes=attributes)

    found = collected(outer(net(2, 0), net(7, 0), net(3, 1)))
    assert (found.metrics["total_bytes"], found.metrics["nets"]) == ((3 * 16 + 7 + 3) * PAGE, 1)
    assert found.breakdowns["allocation"].values == {
        "live at the peak": 2 * PAGE,
        "alignment": 0,
        "fragmentation": 0,
        "declared but unused": 5 * PAGE,
    }


def test_a_saving_counts_only_down_to_the_next_largest_net(tmp_path):
    other = tmp_path / "other.mlir"
    other.write_text(outer(inner(pages=2000, returns="x")), encoding="utf-8")
    assert read(UNET).metrics["saving_bytes"] == 8_650_752 - 7_077_888
    assert read_all(UNET, other).metrics["saving_bytes"] == 8_650_752 - 2000 * PAGE
    other.write_text(outer(inner(pages=3000, returns="x")), encoding="utf-8")
    assert read_all(UNET, other).metrics["saving_bytes"] is None


def test_a_saving_and_an_excess_are_stated_with_their_size():
    found = read(UNET, capacity=7_077_888)
    assert (
        "7,077,888 bytes instead of 8,650,752 bytes, which saves 1.5 MiB (18.2%)"
        in only(found, "mlir.saving").message
    )
    assert only(found, "mlir.capacity").message == (
        "Activations take 8.25 MiB, 1.5 MiB more than the capacity of 6.75 MiB. "
        "The allocator is the cause: a placement of 6.75 MiB exists, and fits."
    )
    unproven = read(UNET, capacity=7_077_888, search_steps=0)
    assert "no placement that fits is proven" in only(unproven, "mlir.capacity").message
    assert only(unproven, "mlir.fragmentation").message.startswith("1.5 MiB of 8.25 MiB lie above")
    assert "mlir.saving" not in codes(unproven)


def test_breakdowns_whose_definition_changed_have_a_new_revision():
    revisions = {key: each.revision for key, each in read(UNET, search_steps=0).breakdowns.items()}
    assert revisions == {"peak_tensors": 3, "allocation": 3, "layer_weights": 2, "device_memory": 1}
