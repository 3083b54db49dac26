"""`reportgen.profile` and `reportgen.record` record exactly the steps that were asked for."""

import gzip
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import reportgen
from reportgen.api import recording as recording_module
from reportgen.capture.trace_file import write_trace
from reportgen.errors import InputError, UsageError
from tests.api.stand_in_gpu import StandInGpu

torch = pytest.importorskip("torch")


@pytest.fixture
def gpu(monkeypatch):
    return StandInGpu(monkeypatch)


class Steps:
    """Each call leaves its number in the trace."""

    def __init__(self):
        self.calls = 0

    def __call__(self):
        with torch.profiler.record_function(f"call {self.calls}"):
            torch.ones(4, 8) @ torch.ones(8, 2)
        self.calls += 1


def names_in(path, prefix):
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    return sorted(event["name"] for event in events if event["name"].startswith(prefix))


def test_profile_warms_up_and_reports_shapes_and_memory():
    step = Steps()
    report = reportgen.profile(step, steps=3, title="Step", budgets={"metric": "kineto.steps", "max": 2})
    metrics = {name: metric.value for name, metric in report.section("kineto").metrics.items()}
    assert (step.calls, metrics["steps"], metrics["flops"]) == (5, 3, 3 * 2 * 4 * 8 * 2)
    assert metrics["peak_memory_bytes"] > 0
    assert (report.title, report.exit_code) == ("Step", 1)


@pytest.mark.parametrize("warmup", [0, 1, 3])
def test_a_loop_is_recorded_after_its_warm_up_and_then_left_alone(tmp_path, warmup):
    step = Steps()
    with reportgen.record(tmp_path, steps=2, warmup=warmup) as recording:
        for _ in range(7):
            step()
            recording.step()
        assert not torch.autograd._profiler_enabled()
    assert [path.name for path in tmp_path.iterdir()] == ["rank0.json.gz"]
    assert names_in(recording.path, "call ") == [f"call {warmup}", f"call {warmup + 1}"]
    assert len(names_in(recording.path, "ProfilerStep")) == 2


def metadata(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def test_older_traces_stay_until_there_is_a_new_one(tmp_path):
    older = ["notes.txt", "rank0.json.gz", "rank0.snapshot.pickle", "rank5.json.gz"]
    for name in older:
        (tmp_path / name).write_bytes(b"old")
    with (
        pytest.warns(UserWarning, match="no trace.*2 times.*needs 7"),
        reportgen.record(tmp_path) as recording,
    ):
        for _ in range(2):
            recording.step()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(older, b"old")
    with pytest.raises(InputError, match="there is no trace"):
        reportgen.quick(recording)

    with pytest.warns(UserWarning, match="wrote 1 step"), reportgen.record(tmp_path) as recording:
        for _ in range(3):
            recording.step()
    assert sorted(path.name for path in tmp_path.iterdir()) == older[:2]


def test_the_whole_steps_before_an_exception_are_kept(tmp_path):
    step = Steps()
    with pytest.raises(ZeroDivisionError), reportgen.record(tmp_path) as recording:
        for number in range(7):
            step()
            1 / (4 - number)
            recording.step()
    assert names_in(recording.path, "call ") == ["call 2", "call 3"]
    section = reportgen.quick(recording).section("kineto")
    assert (section.metrics["steps"].value, section.metrics["flops"].value) == (2, 2 * 2 * 4 * 8 * 2)
    assert [each.code for each in section.findings if each.completeness] == []


def test_a_kernel_goes_with_the_step_that_launched_it(tmp_path):
    def event(name, cat, ts, **args):
        return {"ph": "X", "name": name, "cat": cat, "ts": ts, "dur": 1, "args": args}

    events = [
        event("launch 1", "cuda_runtime", 1, correlation=1),
        event("ProfilerStep#2", "user_annotation", 5),
        event("launch 2", "cuda_runtime", 6, correlation=2),
        event("kernel 1", "kernel", 7, correlation=1),
        event("kernel 2", "kernel", 8, correlation=2),
    ]
    (tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
    write_trace(tmp_path / "a.json", tmp_path / "b.json.gz", unfinished_step=2)
    assert names_in(tmp_path / "b.json.gz", "") == ["kernel 1", "launch 1"]


@pytest.mark.parametrize(
    ("milliseconds", "stored_us"), [([900, 10, 30, 20, 50, 50], 20_000), ([900, 400, 50, 50], None)]
)
def test_the_median_of_the_warm_steps_before_the_profiler_is_stored(
    tmp_path, monkeypatch, milliseconds, stored_us
):
    now = [0]
    monkeypatch.setattr("reportgen.capture.clock.time", SimpleNamespace(perf_counter_ns=lambda: now[0]))
    with reportgen.record(tmp_path, steps=2, warmup=len(milliseconds) - 2) as recording:
        for each in milliseconds:
            now[0] += each * 1_000_000
            recording.step()
    assert metadata(recording.path).get("reportgen_unprofiled_step_us") == stored_us


def test_a_real_step_time_that_moves_less_than_its_steps_scatter_is_noise(tmp_path):
    with torch.profiler.profile() as profiler:
        for number in range(3):
            with torch.profiler.record_function(f"ProfilerStep#{number}"):
                Steps()()
    profiler.export_chrome_trace(str(tmp_path / "plain.json"))
    for name, times in (("old", [90, 100, 110]), ("new", [92, 103, 110])):
        write_trace(tmp_path / "plain.json", tmp_path / f"{name}.json.gz", unprofiled_us=times)
    changes = reportgen.diff(tmp_path / "old.json.gz", tmp_path / "new.json.gz").document.changes("kineto")
    change = changes.metrics["unprofiled_step_us"]
    assert (change.old, change.new, change.outcome) == (100, 103, "noise")


@pytest.mark.parametrize("own_operators", [0, 1])
def test_work_on_another_thread_is_recorded(own_operators):
    def step():
        for _ in range(own_operators):
            torch.empty(1)
        pool.submit(Steps()).result()

    with ThreadPoolExecutor(1) as pool:
        assert reportgen.profile(step, steps=2).section("kineto").metrics["flops"].value == 2 * 2 * 4 * 8 * 2


def test_an_error_in_the_step_passes_through_and_stops_the_profiler():
    remaining = iter(range(3))
    with pytest.raises(StopIteration):
        reportgen.profile(lambda: next(remaining))
    assert not torch.autograd._profiler_enabled()


def test_wrong_use_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not `step"):
        reportgen.profile(1.5)
    with pytest.raises(UsageError, match="steps must be"):
        reportgen.profile(Steps(), steps=0)
    with pytest.raises(UsageError, match="inside the block"):
        reportgen.record(tmp_path).step()
    with torch.profiler.profile(), pytest.raises(UsageError, match="another profiler"):
        reportgen.profile(Steps())


def run_on(gpu, folder, count=8, **keys):
    with reportgen.record(folder, steps=2, warmup=3, **keys) as recording:
        for _ in range(count):
            gpu.log.append("step")
            recording.step()
    return recording


def test_on_a_gpu_only_the_trace_waits_and_cupti_is_let_go_after_it(tmp_path, gpu):
    recording = run_on(gpu, tmp_path)
    assert gpu.log == [
        *["history on", "step", "history off", "step", "step"],
        *["wait", "start on CUDA", "step", "step", "wait", "stop with teardown 1", *["wait"] * 10],
        *["step"] * 3,
    ]
    assert "TEARDOWN_CUPTI" not in os.environ
    assert metadata(recording.path)["reportgen_unprofiled_step_us"] == 1000 * gpu.STEP_MS


@pytest.mark.parametrize(("setting", "version"), [("0", "12.8"), (None, "12.4")])
def test_cupti_is_left_alone_if_the_user_chose_or_cuda_is_old(tmp_path, gpu, monkeypatch, setting, version):
    monkeypatch.setattr(gpu.torch.version, "cuda", version)
    if setting:
        monkeypatch.setenv("TEARDOWN_CUPTI", setting)
    run_on(gpu, tmp_path, 5)
    assert (gpu.log[-1], os.environ.get("TEARDOWN_CUPTI")) == (f"stop with teardown {setting}", setting)


def test_a_snapshot_comes_from_steps_after_the_trace(tmp_path, gpu):
    recording = run_on(gpu, tmp_path, snapshot=True)
    assert gpu.log[-6:] == ["history on", "step", "step", "snapshot", "history off", "step"]
    assert pickle.loads(recording.snapshot.read_bytes())["device_capacity"] == [gpu.CAPACITY] * 2
    assert [(each.id, each.status) for each in reportgen.quick(recording).sections][1:] == [("memory", "ok")]


def test_running_out_of_memory_always_leaves_a_snapshot(gpu, tmp_path, monkeypatch):
    def step():
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(torch.OutOfMemoryError) as caught:
        reportgen.profile(step)
    (snapshot,) = tmp_path.rglob("*.pickle")
    assert str(snapshot) in caught.value.__notes__[0]
    assert gpu.log == ["history on", "snapshot", "history off"]


def test_a_rank_that_never_writes_its_trace_fails_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(recording_module, "_SECONDS_TO_WAIT_FOR_RANKS", 0)
    (tmp_path / "rank1.json.gz").write_bytes(b"from an earlier run")
    (tmp_path / ".rank1.recording").touch()
    with reportgen.record(tmp_path, steps=1, warmup=0) as recording:
        Steps()()
        recording.step()
    findings = reportgen.quick(recording).section("kineto").findings
    assert [each.code for each in findings if each.severity == "error"] == ["kineto.missing_ranks"]


TWO_RANKS = """
import time
import torch
import torch.distributed as dist
import reportgen

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
with reportgen.record("traces", steps=3) as recording:
    for _ in range(6):
        with torch.profiler.record_function("load_batch"):
            time.sleep(0.3 * dist.get_rank())
        model(torch.ones(4, 16)).sum().backward()
        recording.step()
if recording.rank == 0:
    reportgen.quick(recording, {"loss": 1}).save("report.json")
dist.barrier()
dist.destroy_process_group()
"""


def test_under_torchrun_each_rank_writes_a_file_and_one_report_has_both(tmp_path):
    (tmp_path / "train.py").write_text(TWO_RANKS, encoding="utf-8")
    (tmp_path / "traces").mkdir()
    (tmp_path / "traces" / "rank2.json.gz").write_bytes(b"from a larger job")
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *rendezvous, "--nproc-per-node=2", "train.py"],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert sorted(path.name for path in (tmp_path / "traces").iterdir()) == ["rank0.json.gz", "rank1.json.gz"]
    section = reportgen.load(tmp_path / "report.json").section("kineto")
    assert (section.metrics["ranks"].value, section.metrics["steps"].value) == (2, 3)
    assert [each.subject for each in section.findings if each.code == "kineto.straggler"] == ["rank 1"]
