"""The other tensors that the loss depends on, such as `loss_mask`, `logprobs` and `rewards`."""

import math
import random

import numpy as np
import pytest
import torch

import reportgen
from tests.tree.packing import FORK, Packed, padded, random_sequences, run_of
from tests.tree.running import codes, collect, errors, faults, only_error

# The rows of FORK have 30, 35 and 20 tokens, so in a micro-batch they start at 0, 30 and 65.


def batch(**options):
    return Packed(FORK, **options).with_loss_inputs()


def no_error(folder, packed, **options):
    packed.save(folder, **options)
    result = collect(folder)
    assert not errors(result)
    return result


@pytest.mark.parametrize("seed", range(8))
def test_a_correct_batch_passes_and_any_one_changed_value_is_found(tmp_path, seed):
    rng = random.Random(seed)
    packed = Packed(random_sequences(rng, 128), dummies=1).with_loss_inputs()
    result = no_error(tmp_path, packed)
    assert (result.metrics["wrong_values"], result.metrics["not_finite_values"]) == (0, 0)
    assert result.facts.checked_keys == ("logprobs", "loss_mask", "rewards")
    tree = rng.randrange(len(packed.trees) - 1)
    places = [(row, at) for row, path in sorted(packed.trees[tree].paths.items()) for at in range(len(path))]
    index = rng.randrange(len(places))
    packed.mbs[tree]["logprobs"][index] += 1
    finding, result = only_error(tmp_path, packed)
    assert (finding.subject, result.metrics["wrong_values"]) == (f"call 1 rank 0, tree {tree}, logprobs", 1)
    assert f"index {index} (token {places[index][1]} of #{places[index][0]})" in finding.message


def test_an_inverted_loss_mask_is_an_error(tmp_path):
    packed = batch()
    packed.mbs[0]["loss_mask"] ^= 1
    finding, _ = only_error(tmp_path, packed)
    assert (finding.code, finding.figure) == ("tree.value_mismatch", "85 values")
    assert "`loss_mask` differs from the input in 85 values (sequences #0-#2)" in finding.message
    assert "holds 1 instead of 0" in finding.message


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_value_that_is_not_finite_is_traced_to_the_micro_batch_or_the_input(tmp_path, value, dtype):
    packed = batch()
    source = packed.input_data["logprobs"].to(dtype)
    source[2, 20] = value
    no_error(tmp_path, packed.add("logprobs", source))  # It lies in the row's padding, which is not packed.
    packed.mbs[0]["logprobs"][31] = value
    finding, result = only_error(tmp_path, packed)
    assert (finding.code, list(faults(result))) == ("tree.not_finite", ["not_finite"])
    assert (result.metrics["not_finite_values"], result.metrics["wrong_values"]) == (1, 0)
    source[1, 1] = value
    finding, result = only_error(tmp_path, packed)
    assert "already not finite in the input, in 1 value (sequence #1)" in finding.message
    assert result.metrics["not_finite_values"] == 1


def test_nan_is_found_without_a_trie_and_in_a_tensor_that_the_input_lacks(tmp_path):
    packed = batch()
    packed.mbs[0]["advantages"] = torch.zeros(85)
    packed.mbs[0]["bias"] = torch.full((128, 128), -torch.inf)
    assert no_error(tmp_path, packed, tries=False).metrics["wrong_values"] is None
    packed.mbs[0]["advantages"][3] = packed.mbs[0]["logprobs"][3] = torch.nan
    packed.save(tmp_path, tries=False)
    assert [finding.code for finding in errors(collect(tmp_path))] == ["tree.not_finite"] * 2


def test_a_copied_tensor_must_equal_the_inputs_and_its_nan_counts_once(tmp_path):
    packed = batch(dummies=2).add("temperature", torch.tensor(0.7)).add("weights", np.ones(3))
    packed.mbs[1]["rewards"] = packed.input_data["rewards"].clone()
    no_error(tmp_path, packed)
    packed.mbs[1]["rewards"][2] = 9
    finding, _ = only_error(tmp_path, packed)
    assert "1 value (sequence #2), first at index 2, which holds 9.0 instead of 1.0" in finding.message
    _, result = only_error(tmp_path, packed.add("rewards", torch.tensor([0, torch.nan, 1])))
    assert (result.metrics["not_finite_values"], str(faults(result)["not_finite_input"].sequences)) == (
        1,
        "#1",
    )


@pytest.mark.parametrize(
    ("key", "edit", "words"),
    [
        ("loss_mask", lambda packed: packed.mbs[0]["loss_mask"][:45], "[45] instead of [85]"),
        ("loss_mask", lambda packed: packed.input_data["loss_mask"], "[3, 35] instead of [85]"),
        ("rewards", lambda packed: packed.input_data["rewards"][:2], "[2] instead of [3]"),
    ],
)
def test_a_tensor_of_the_wrong_shape_is_an_error(tmp_path, key, edit, words):
    packed = batch()
    packed.mbs[0][key] = edit(packed)
    finding, result = only_error(tmp_path, packed)
    assert finding.code == "tree.value_mismatch" and words in finding.message
    assert result.metrics["wrong_values"] == (85 if key == "loss_mask" else 3)


def test_a_tensor_with_more_axes_may_be_copied_or_packed(tmp_path):
    source = torch.arange(3 * 35 * 2.0).view(3, 35, 2)
    source[0, 34] = torch.nan
    packed = batch().add("top_logprobs", source)
    no_error(tmp_path, packed)
    packed.mbs[0]["top_logprobs"] = source[packed.input_data["attention_mask"]]
    no_error(tmp_path, packed)
    packed.mbs[0]["top_logprobs"][66, 1] = 0
    assert "index 66 (token 1 of #2)" in only_error(tmp_path, packed)[0].message


def test_a_per_token_numpy_array_is_copied_whole_and_that_is_no_fault(tmp_path):
    packed = batch().add("versions", np.zeros((3, 35), np.int32))
    no_error(tmp_path, packed)
    reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, call=1)
    assert not errors(collect(tmp_path))


def test_a_tensor_that_cannot_be_checked_is_named(tmp_path):
    packed = batch(dummies=1).add("phases", torch.ones(3, dtype=torch.complex64))
    del packed.mbs[0]["loss_mask"], packed.mbs[1]["logprobs"]
    result = no_error(tmp_path, packed)
    (finding,) = [each for each in result.findings if each.code == "tree.unchecked"]
    assert finding.message.endswith("for `loss_mask` and `phases`.") and result.facts.checked["values"] == 0


def test_with_left_padding_the_values_must_follow_the_tokens(tmp_path):
    packed = Packed(FORK)
    packed.input_data = padded(FORK, left=True)
    # The tokens are packed correctly, but `loss_mask` is copied as if it were padded on the right.
    packed.add("loss_mask", packed.input_data["attention_mask"].int())
    _, result = only_error(tmp_path, packed)
    assert (faults(result)["value"].count, str(faults(result)["value"].sequences)) == (5 + 15, "#0, #2")
    packed.mbs[0]["loss_mask"][:] = 1
    no_error(tmp_path, packed)


@pytest.mark.parametrize("shape", [(3, 35), (3, 3, 35)], ids=["packed", "copied"])
def test_it_says_so_when_the_inputs_position_ids_replaced_the_trees(tmp_path, shape):
    packed = batch()
    packed.input_data["position_ids"] = torch.arange(35).expand(shape)
    assert "tree.unchecked" not in codes(no_error(tmp_path, packed))
    finding, result = only_error(tmp_path, packed.add("position_ids", packed.input_data["position_ids"]))
    assert finding.code == "tree.position_mismatch" and "Remove `position_ids`" in finding.remedy
    assert "The input's own `position_ids` replaced the tree's" in finding.message
    assert result.metrics["wrong_positions"] == 128 and "tree.unchecked" not in codes(result)


def test_replacing_position_ids_of_the_trees_length_are_wrong_only_if_their_values_are(tmp_path):
    places = torch.arange(64).expand(2, 64)
    no_error(tmp_path, Packed([run_of(1, 64), run_of(101, 64)]).add("position_ids", places))
    _, result = only_error(
        tmp_path, Packed([run_of(1, 64), [1, *run_of(101, 63)]]).add("position_ids", places)
    )
    assert list(faults(result)) == ["replaced_positions"]


def nested(reward=0.5, logprob=-1.0, name="math"):
    logprobs = torch.zeros(3, 35)
    logprobs[1, 2] = logprob
    return {
        "scores": [0.0, reward, 1],
        "parts": [{"old": (logprobs,), "task": name}, None],
        "scale": np.float32(reward),
    }


@pytest.fixture(params=["torch.save", "write_dump"])
def found(request, tmp_path):
    """The code and path of each error, and the result."""

    def check(packed):
        if request.param == "write_dump":
            reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, call=1)
        else:
            packed.save(tmp_path)
        result = collect(tmp_path)
        return {(each.code, each.subject.rpartition(" ")[2]) for each in errors(result)}, result

    return check


@pytest.mark.parametrize(
    ("change", "code", "paths"),
    [
        ({}, "", []),
        ({"reward": 0.75}, "tree.value_mismatch", ["extra.scores", "extra.scale"]),
        ({"reward": math.nan}, "tree.not_finite", ["extra.scores", "extra.scale"]),
        ({"logprob": -2.0}, "tree.value_mismatch", ["extra.parts[0].old[0]"]),
        ({"logprob": -math.inf}, "tree.not_finite", ["extra.parts[0].old[0]"]),
        ({"name": "code"}, "tree.value_mismatch", ["extra.parts[0].task"]),
    ],
)
def test_a_value_at_any_depth_is_checked(found, change, code, paths):
    packed = batch(dummies=1).add("extra", nested())
    packed.mbs[0]["extra"] = nested(**change)
    faulty, result = found(packed)
    assert faulty == {(code, path) for path in paths} and "extra" in result.facts.checked_keys


def test_a_nested_nan_of_the_input_counts_once_and_not_in_padding(found):
    extra = nested()
    extra["parts"][0]["old"][0][2, 20] = math.nan
    packed = batch(dummies=2).add("extra", extra).add("clip", math.inf)
    assert found(packed)[0] == set()
    faulty, result = found(packed.add("extra", nested(logprob=math.nan)).add("kl", math.nan))
    assert faulty == {("tree.not_finite", "extra.parts[0].old[0]"), ("tree.not_finite", "kl")}
    assert result.metrics["not_finite_values"] == 2


def test_a_list_that_lost_an_item_is_an_error_and_a_lost_key_is_named(found):
    packed = batch().add("extra", nested())
    packed.mbs[0]["extra"] = nested() | {"parts": nested()["parts"][:1]}
    assert found(packed)[0] == {("tree.value_mismatch", "extra.parts")}
    packed.mbs[0]["extra"] = {key: value for key, value in nested().items() if key != "scores"}
    assert any("`extra.scores`" in each.message for each in found(packed)[1].findings)


def test_a_container_that_holds_itself_is_walked_once(found):
    loop = {"loss": math.nan}
    loop["self"] = [loop]
    assert found(batch().add("loop", loop))[0] == {("tree.not_finite", "loop.loss")}


def test_replicas_may_differ_in_a_single_number_but_not_in_their_data(tmp_path):
    for rank in (0, 1):
        batch().add("meta", {"rank": rank, "host": f"n{rank}", "scores": [1.0, 2.0]}).save(
            tmp_path, rank=rank
        )
    assert not errors(collect(tmp_path))
    batch().add("meta", {"scores": [1.0, 3.0]}).save(tmp_path, rank=1)
    assert [each.code for each in errors(collect(tmp_path))] == ["tree.replica_mismatch"]
