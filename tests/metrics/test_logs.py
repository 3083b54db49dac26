"""Files as training frameworks and hand-written loops leave them."""

import json
import random

import pytest

from tests.metrics.reading import codes, report_of, values
from tests.support import check_evidence

FILES = {
    "numbered batches": ("r.csv", "epoch,batch,loss\n1,0,4\n1,1,3\n2,0,2\n2,1,1\n", {"loss": 1}),
    "batches from one": ("r.csv", "epoch,batch,loss\n1,1,4\n1,2,3\n1,3,2\n2,1,1\n", {"loss": 1}),
    "batch sizes": ("r.csv", "epoch,batch,loss\n1,8,4\n1,16,3\n", {"batch=8.loss": 4, "batch=16.loss": 3}),
    "batch_idx": ("r.csv", "epoch,batch_idx,loss\n1,0,4\n1,1,3\n2,0,2\n2,1,1\n", {"loss": 1}),
    "checkpoints": ("r.csv", "checkpoint,acc\n1000,0.5\n2000,0.75\n", {"acc": 0.75}),
    "named checkpoints": (
        "r.csv",
        "checkpoint,acc\nbest,0.75\nlast,0.5\n",
        {"best.acc": 0.75, "last.acc": 0.5},
    ),
    "models with their epochs": (
        "r.csv",
        "model,epochs,acc\nmlp,20,0.5\nvit,300,0.75\n",
        {"mlp.acc": 0.5, "vit.acc": 0.75},
    ),
    "epochs in no order": (
        "r.csv",
        "net,epoch,acc\na,90,0.5\nb,300,0.75\nc,20,0.25\n",
        {"a.acc": 0.5, "b.acc": 0.75, "c.acc": 0.25},
    ),
    "tensors": ("r.csv", "step,loss\n1,tensor(2.)\n2,\"tensor(0.5, device='cuda:0')\"\n", {"loss": 0.5}),
    "scalars as text": (
        "r.json",
        '{"a": "np.float64(0.25)", "b": "tensor([1.5], grad_fn=<AddBackward0>)", "c": "tensor([1., 2.])"}',
        {"a": 0.25, "b": 1.5},
    ),
    "nvidia-smi": ("r.csv", "use [%], power [W]\n90 %, 250.10 W\n80 %, 240.00 W\n", {"use [%]": 85}),
    "a spread in the cell": ("r.csv", "acc,model,n\n76 ± 2,a,1\n81 ± 1,b,2\n", {"a.n": 1, "b.n": 2}),
    "a pandas series": ("r.csv", ",0\nacc,0.5\nloss,2\n", {"acc": 0.5, "loss": 2}),
    "scikit-learn's classes": (
        "r.csv",
        ",recall\n0,0.5\nmacro avg,0.25\nweighted avg,1\n",
        {"0.recall": 0.5, "macro avg.recall": 0.25, "weighted avg.recall": 1},
    ),
    "TensorBoard": ("r.json", "[[1700000000.5, 0, 0.75], [1700000001.5, 10, 0.5]]", {"value": 0.5}),
    "a W&B summary": (
        "r.json",
        json.dumps({"loss": 2, "grad": {"_type": "histogram", "bins": list(range(8))}}),
        {"loss": 2},
    ),
    "a W&B history": (
        "r.jsonl",
        '{"_step": 0, "loss": 2, "sample": {"_type": "image-file", "width": 28}}\n',
        {"loss": 2},
    ),
    "a final test": ("r.csv", "step,loss,test_acc\n1,2,\n2,1,\n3,,0.5\n", {"loss": 1, "test_acc": 0.5}),
    "a rare evaluation": ("r.csv", "step,loss,acc\n1,4,0.25\n2,3,\n3,2,0.5\n4,1,\n", {"loss": 1, "acc": 0.5}),
}


@pytest.mark.parametrize(("name", "content", "expected"), FILES.values(), ids=FILES)
def test_a_log_gives_the_numbers_that_its_writer_meant(read, name, content, expected):
    report = read(name, content)
    assert (values(report), codes(report)) == (expected, [])


def test_a_printed_tensor_that_is_nan_is_an_error(read):
    assert codes(read("r.csv", "step,loss\n1,tensor(2.)\n2,tensor(nan)\n")) == [("not_finite", "loss")]


def test_a_repeat_that_stopped_early_is_reported(tmp_path):
    files = {"a.csv": "step,acc\n10,0.25\n100,0.75\n", "b.csv": "step,acc\n10,0.25\n"}
    report = report_of(tmp_path, files, repeats=True)
    assert codes(report) == [("ends_early", "acc")]
    assert "ends at step 10 in one repeat, and at 100 in another" in report.sections[0].findings[0].message
    check_evidence(report)
    assert codes(report_of(tmp_path, files, repeats=True, metrics={"name": "acc", "take": "best"})) == []


def test_a_noisy_history_is_not_averaged_in_silence_and_repeats_are_left_alone(read):
    history = [2.3, 1.6, 1.2, 1.25, 0.9, 0.8, 0.82, 0.7, 0.66, 0.67, 0.6, 0.58]
    assert codes(read("r.json", json.dumps({"loss": history}))) == [("averaged_trend", "loss")]
    generator = random.Random(0)
    repeats = {f"time{index}": [generator.gauss(40, 1) for _ in range(30)] for index in range(200)}
    assert codes(read("r.json", json.dumps(repeats))) == []


def test_steps_per_second_and_filtered_scores_have_a_direction(read):
    (speed,) = read("r.json", '{"train_steps_per_second": 1.5}').sections[0].metrics.values()
    harness = '{"results": {"gsm8k": {"exact_match,strict-match": 0.5}}}'
    (score,) = read("r.json", harness).sections[0].metrics.values()
    assert (speed.better, score.better) == ("higher", "higher")
