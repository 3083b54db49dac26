"""A damaged file of results gives a report that can be drawn, or an `InputError`. Nothing else."""

import json
import random

import pytest

from reportgen import InputError
from reportgen.collector import Job
from reportgen.collectors.metrics import COLLECTOR
from reportgen.collectors.metrics.options import MetricRule, MetricsOptions
from reportgen.pipeline.worker import stored_result

BENCHMARK = {"name": "t", "stats": {"median": 1.5, "mean": 2, "min": 1, "stddev": 0.5, "rounds": 5}}
LM_EVAL = {"results": {"t": {"acc,none": 0.5, "acc_stderr,none": 0.1}}, "group_subtasks": {"t": []}}
GOOGLE = [
    {
        "name": f"a_{kind}",
        "run_name": "a",
        "aggregate_name": kind,
        "repetitions": 3,
        "t_time": 2,
        "time_unit": "s",
    }
    for kind in ("mean", "stddev")
]
SAMPLES = {
    "log.csv": 'Title\nseed;step;split;loss;time\n1;1;a;2,5;1 ms\n1;2;a;1,5;2 s\n2;1;"b";1.000,5;\n2;2;b;nan;3 ms\n',
    "log.jsonl": '{"step": 1, "a": {"loss": 2.5}, "b": [1, 2]}\n{"step": 2, "a": {"loss": 1e-3}, "unit": "s"}\n',
    "r.json": '{"epoch": [1, 2], "loss": [2, 1], "t": {"mean": 1, "std": 2, "n": 3}, "rows": [{"name": "a", "v": 1}]}',
    "r.yaml": "a: &x {b: 1, c: [1, 2, .nan]}\nd:\n  <<: *x\n  e: 5%\n---\na: {b: 2}\n",
    "seeds.csv": "seed,M,ms,unit\n1,64,2.5,ms\n2,128,,s\n3,256,1,ms\nSD,,0.5,\n",
    "split.json": '{"columns": ["epoch", "loss"], "index": [0, 1], "data": [[1, 0.5], [2, null]]}',
    "frame.json": '{"loss": {"0": 2, "1": 1}, "val_loss": {"0": 3, "1": null}, "lr": {"0": 1, "1": 2}}',
    "serve.jsonl": '{"request_rate": 1, "itls": [[1, 2], [3]], "lens": [4, 5]}\n{"request_rate": 2, "itls": [[6]]}\n',
    "google.json": json.dumps({"context": {}, "benchmarks": GOOGLE}),
    "hyperfine.json": '{"results": [{"command": "a", "mean": 2, "median": 2, "system": 1, "times": [1, 2, 3]}]}',
    "bench.json": json.dumps({"machine_info": {}, "benchmarks": [BENCHMARK]}),
    "lm.json": json.dumps(LM_EVAL),
}
PIECES = [
    *'0123456789,;."\n-e[]{}: %',
    "NaN",
    "1e308",
    "9" * 400,
    "null",
    "true",
    "[]",
    "{}",
    "step",
    "1e-320",
]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_never_crashes(read, tmp_path, name, fuzz_seeds):
    for seed in fuzz_seeds:
        rng, text = random.Random(seed), SAMPLES[name]
        for _ in range(rng.randint(1, 3)):
            digits = [index for index, character in enumerate(text) if character.isdigit()]
            start = rng.choice(digits) if digits and rng.random() < 0.6 else rng.randrange(len(text))
            text = text[:start] + rng.choice(PIECES) + text[start + rng.randint(0, 2) :]
        take = rng.choice([None, "mean", "max", "last"])
        (tmp_path / name).write_text(text, encoding="utf-8")
        try:
            options = MetricsOptions(path=(name,), metrics=(MetricRule(name="*", take=take),))
            stored_result(COLLECTOR, COLLECTOR.collect(options, Job(tmp_path, [tmp_path / name])))
        except InputError as error:
            assert str(error), text
        else:
            if seed % 15 == 0:
                assert "report.not_drawn" not in read(name, text, metrics={"name": "*", "take": take}).html()
