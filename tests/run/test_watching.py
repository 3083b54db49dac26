"""Which calls are steps, and which steps are recorded. The hooks are put into this process, under a clock of ours."""

import gzip
import inspect
import json
import warnings
from types import SimpleNamespace

import pytest

from reportgen.run.gather import gather
from reportgen.run.journal import Journal
from reportgen.run.plan import Plan
from tests.api.stand_in_gpu import StandInGpu
from tests.support import build_report, check_page

torch = pytest.importorskip("torch")


class Watched:
    def __init__(self, folder, monkeypatch, stop=False, baselines=()):
        from reportgen.run import hooks

        # dynamo notes torch's functions when it is imported, and must not keep ours for later tests.
        pytest.importorskip("torch._dynamo").reset()
        profile = torch.autograd.profiler.profile
        for owner, name in [
            (torch.nn.Module, "__call__"),
            (torch.optim.Optimizer, "profile_hook_step"),
            (torch.cuda.CUDAGraph, "capture_end"),
            (torch.cuda.CUDAGraph, "replay"),
            (torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "__next__"),
            (profile, "_prepare_trace"),
            (profile, "export_chrome_trace"),
        ]:
            monkeypatch.setattr(owner, name, inspect.getattr_static(owner, name))
        self.now_ns, self.folder = 0, folder
        for module in ("capture.clock", "run.hooks"):
            monkeypatch.setattr(
                f"reportgen.{module}.time", SimpleNamespace(perf_counter_ns=lambda: self.now_ns)
            )
        monkeypatch.setattr("reportgen.run.watcher._SECONDS_BETWEEN_ENTRIES", -1)
        monkeypatch.setattr(
            "reportgen.capture.compiles.CompileLog.news", lambda _, step: self.compiles.pop(step, [])
        )
        self.compiles = {}
        self.journal = Journal(str(folder), 5, stop, baselines)
        self.model = torch.nn.Linear(2, 2)
        hooks.install(self.journal)

    def optimizer(self):
        class Descent(torch.optim.Optimizer):
            """A new class, because torch hooks each class only once."""

            def step(self):
                pass

        return Descent(self.model.parameters(), {"lr": 0.1})

    def work(self, milliseconds=10, grad=True):
        with torch.set_grad_enabled(grad):
            self.model(torch.ones(3, 2))
        self.now_ns += milliseconds * 1_000_000

    def train(self, times):
        optimizer = self.optimizer()
        for each in times:
            self.work(each)
            optimizer.step()

    def log(self, error=None):
        self.journal.end(error)
        (kept := self.folder / "kept").mkdir()
        self.sections = gather(self.folder, kept, ["job.py"], 1 if error else 0, 1)
        return json.loads((kept / "run.json").read_bytes())

    def trace(self):
        return json.loads(gzip.decompress((self.folder / "kept" / "rank0.json.gz").read_bytes()))

    def codes(self):
        report = build_report(self.sections[0])
        check_page(report)
        return [each.code for each in report.sections[0].findings]


@pytest.fixture
def job(tmp_path, monkeypatch):
    watched = Watched(tmp_path, monkeypatch)
    yield watched
    watched.journal.end()


def kinds(log):
    return "".join(kind[0] for _, kind, _ in log["ranks"][0]["steps"])


def times(log):
    return [us / 1000 for _, _, us in log["ranks"][0]["steps"]]


def test_a_steady_run_is_recorded_once_and_its_real_step_time_is_kept(job):
    job.train([500, *[10] * 19])
    log = job.log()
    assert (kinds(log), log["trace"]) == ("fpppppprrrrrpppppppp", {"first": 8, "last": 12})
    assert job.trace()["reportgen_unprofiled_step_us"] == 10_000
    assert log["conditions"] == {
        "batch size": "3",
        "optimizer": "Descent",
        "learning rate": "0.1",
        "options": "none",
    }
    assert job.codes() == []


def test_twenty_steps_that_never_settle_still_get_a_whole_trace(job):
    job.train([2**step for step in range(20)])
    assert job.log()["trace"] == {"first": 15, "last": 19, "is_settled": False}
    assert job.codes() == ["run.unsettled"]


@pytest.mark.parametrize(("later_ms", "first"), [(6, 28), (40, 8)])
def test_a_trace_of_steady_but_cold_steps_is_replaced(job, later_ms, first):
    job.train([50] * 22 + [later_ms] * 20)
    assert job.log()["trace"]["first"] == first


def test_cupti_is_not_torn_down_on_a_gpu_that_has_failed(job, monkeypatch):
    def fail(_):
        raise torch.AcceleratorError

    gpu = StandInGpu(monkeypatch)
    job.train([10] * 9)
    gpu.torch.cuda.synchronize = fail
    assert (job.log(RuntimeError()).get("faults"), gpu.log[-1]) == (None, "stop with teardown None")


def test_times_that_settle_by_chance_are_no_fix(job):
    job.train([10] * 20)
    job.log()
    assert "run.unsettled" in build_report(job.sections[0]).sections[0].lingering


def test_a_trace_from_before_compiling_was_over_is_replaced(job):
    job.compiles = {step: [{"kind": "compile", "id": "0/1"}] for step in range(1, 25, 4)}
    job.train([10] * 40)
    assert job.log()["trace"] == {"first": 28, "last": 32}
    assert len(job.trace()["reportgen_compiles"]) == 6


@pytest.mark.parametrize(
    ("steps", "trace", "codes"), [(5, None, ["run.no_trace"]), (9, {"first": 8, "last": 9}, [])]
)
def test_a_short_run_keeps_the_steps_that_were_complete(job, steps, trace, codes):
    job.train([10] * steps)
    assert (job.log().get("trace"), job.codes()) == (trace, codes)


@pytest.mark.parametrize(
    ("baselines", "steps", "compiles_in", "recorded"),
    [
        ((13, 17), 40, 1, (13, 17)),
        ((16, 20), 40, 1, (16, 20)),
        ((30, 34), 40, 1, (30, 34)),
        ((30, 34), 20, 1, (15, 19)),
        ((22, 26), 20, 1, (11, 15)),
        ((8, 12), 40, 5, (17, 21)),
    ],
)
def test_the_baselines_steps_are_recorded_unless_the_run_is_shorter_or_still_compiles(
    tmp_path, monkeypatch, baselines, steps, compiles_in, recorded
):
    job = Watched(tmp_path, monkeypatch, baselines=baselines)
    job.compiles = {compiles_in: [{"kind": "compile", "id": "0/1"}]}
    job.train([10] * steps)
    trace = job.log()["trace"]
    assert (trace["first"], trace["last"]) == recorded


def test_the_baselines_steps_are_kept_where_validation_cut_them_short_too(tmp_path, monkeypatch):
    job = Watched(tmp_path, monkeypatch, baselines=(9, 11))
    optimizer = job.optimizer()
    for step in range(1, 31):
        if step % 4 == 0:
            job.work(grad=False)
        job.work()
        optimizer.step()
    assert job.log()["trace"] == {"first": 9, "last": 11}


def test_the_turns_of_a_critic_do_not_make_later_steps_validation(job):
    critic, generator = job.optimizer(), job.optimizer()
    for _ in range(10):
        for _ in range(3):
            job.work(grad=False)
            critic.step()
        generator.step()
    assert "v" not in kinds(job.log())


def test_accumulation_and_two_optimisers_make_one_step(job):
    first, second = job.optimizer(), job.optimizer()
    for _ in range(4):
        job.work(1)
        job.work(2)
        first.step()
        job.work(4)
        second.step()
    assert times(job.log())[1:] == [7, 7, 7]


def test_validation_is_told_from_a_teacher_and_a_trace_that_it_cuts_short_is_recorded_again(job):
    for _ in range(3):
        job.work(grad=False)
    optimizer = job.optimizer()
    for step in range(1, 21):
        for _ in range(4 if step in (4, 12) else 1):
            job.work(grad=False)
        job.work()
        optimizer.step()
    log = job.log()
    assert (kinds(log), log["trace"]) == ("fppvpppprrrrrrrrrppp", {"first": 13, "last": 17})
    names = [event["name"] for event in job.trace()["traceEvents"]]
    assert names.count("aten::linear") == 5 * 2


def test_with_frequent_validation_the_longest_trace_is_kept(job):
    optimizer = job.optimizer()
    for step in range(1, 31):
        if step % 4 == 0:
            job.work(grad=False)
        job.work()
        optimizer.step()
    trace = job.log()["trace"]
    assert (trace["first"] % 4, trace["last"] - trace["first"]) == (1, 2)
    assert [event["name"] for event in job.trace()["traceEvents"]].count("aten::linear") == 3


def test_without_an_optimiser_each_call_of_the_model_is_a_step(job):
    job.model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    for _ in range(14):
        job.work(grad=False)
        torch.nn.MSELoss()(torch.ones(1), torch.ones(1))
    log = job.log()
    assert (log["steps_by"], kinds(log)) == ("module", "fpppppprrrrrpp")


@pytest.mark.parametrize(
    ("waits_ms", "pace_ms", "codes"),
    [
        ([0] * 14 + [160, 0, 0, 0] * 10, 50, ["run.input_stall"]),
        ([160, 0, 0, 0] * 14, 50, []),
        ([0] * 30 + [900] + [0] * 23, 10, []),
    ],
    ids=["after the trace", "in the trace too", "once, at a new epoch"],
)
def test_slow_workers_count_although_most_steps_find_their_batch_ready(
    tmp_path, monkeypatch, waits_ms, pace_ms, codes
):
    class Batches:
        _num_workers, waits = 4, iter(waits_ms)

        def __iter__(self):
            return self

        def __next__(self):
            job.now_ns += next(self.waits) * 1_000_000

    monkeypatch.setattr(torch.utils.data.dataloader, "_MultiProcessingDataLoaderIter", Batches)
    job = Watched(tmp_path, monkeypatch)
    job.train(10 for _ in Batches())
    assert (job.log()["conditions"]["loader workers"], job.codes()) == ("4", codes)
    assert build_report(job.sections[0]).sections[0].metrics["step_pace_us"].value == 1000 * pace_ms
    assert job.trace()["reportgen_unprofiled_step_us"] == 1000 * pace_ms


def test_a_model_in_a_loaders_worker_makes_no_steps(job, monkeypatch):
    monkeypatch.setattr("torch.utils.data.get_worker_info", lambda: SimpleNamespace(id=0))
    for _ in range(3):
        job.work(grad=False)
    assert not job.log().get("ranks")


def test_a_warning_meant_for_the_caller_of_a_model_names_that_line(job):
    job.model.forward = lambda _: warnings.warn("old", stacklevel=4)
    with pytest.warns(UserWarning, match="old") as caught:
        job.work()
    assert caught[0].filename == __file__


@pytest.mark.parametrize("exports", [True, False])
def test_the_scripts_own_profiler_takes_over(job, exports):
    job.train([10] * 9)
    with torch.profiler.profile() as profiler, torch.profiler.record_function("theirs"):
        job.train([10] * 2)
    if exports:
        profiler.export_chrome_trace(str(job.folder / "theirs.json.gz"))
    job.train([10] * 12)
    log = job.log()
    assert (log["trace"], kinds(log)[7:]) == ({"is_scripts": True}, "rrrr" + "p" * 12)
    assert "theirs" in [event["name"] for event in job.trace()["traceEvents"]]


def test_a_fault_of_ours_does_not_stop_the_training(job, monkeypatch):
    monkeypatch.setattr("reportgen.capture.profiler.StepProfiler.step", lambda _: 1 / 0)
    job.train([10] * 20)
    assert job.log()["faults"] == ["ZeroDivisionError: division by zero"]
    assert job.codes() == ["run.fault"] and not torch.autograd._profiler_enabled()


def test_stop_ends_the_script_after_the_trace(tmp_path, monkeypatch):
    job = Watched(tmp_path, monkeypatch, stop=True)
    with pytest.raises(SystemExit, match="0"):
        job.train([10] * 100)
    log = job.log()
    assert (len(kinds(log)), log["is_stopped"], job.codes()) == (12, True, [])


def test_on_a_gpu_only_the_trace_waits_and_no_timed_step_has_memory_history(job, monkeypatch):
    gpu, optimizer = StandInGpu(monkeypatch), job.optimizer()
    for _ in range(18):
        job.work()
        gpu.log.append("step")
        optimizer.step()
    assert gpu.log == [
        *["history on", "step", "step", "history off", *["step"] * 6],
        *["wait", "wait", "start on CUDA", *["step"] * 5, "wait", "stop with teardown 1", *["wait"] * 10],
        *["history on", "step", "step", "step", "snapshot", "history off", "step", "step"],
    ]
    log = job.log(torch.OutOfMemoryError())
    assert (kinds(log), gpu.log[-1], set(times(log))) == ("frpppppprrrrrrrrpp", "step", {gpu.STEP_MS})
    assert [each["id"] for each in job.sections] == ["run", "kineto", "memory"]
    assert build_report(job.sections[0]).sections[0].metrics["peak_memory_bytes"].value == 2048


@pytest.mark.parametrize(("warm_up", "trace"), [(3, (11, 15)), (11, (25, 29))])
@pytest.mark.parametrize("trains", [True, False])
def test_each_replay_of_a_captured_step_is_a_step(tmp_path, monkeypatch, warm_up, trace, trains):
    class Graph:
        def capture_end(self):
            capturing.clear()

        def replay(self):
            job.now_ns += 1_000_000

    def step():
        job.work(grad=trains)
        if trains:
            optimizer.step()

    capturing, graph, of_something_else = [], Graph(), Graph()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr("reportgen.capture.devices.is_capturing_graph", lambda: bool(capturing))
    job = Watched(tmp_path, monkeypatch)
    optimizer = trains and job.optimizer()
    for _ in range(warm_up):
        step()
    capturing.append(graph)
    step()
    graph.capture_end()
    of_something_else.capture_end()
    for _ in range(30):
        graph.replay()
        of_something_else.replay()
    log = job.log()
    assert (len(times(log)), times(log)[-1]) == (warm_up + 30, 2)
    assert (log["trace"]["first"], log["trace"]["last"]) == trace


def test_a_host_that_is_far_ahead_of_the_gpu_does_not_make_the_times_unsettled(job, monkeypatch):
    StandInGpu(monkeypatch).is_behind = True
    job.train([10] * 20)
    assert (job.log()["trace"], job.codes()) == ({"first": 15, "last": 19}, [])


@pytest.mark.parametrize("allocator", ["cudaMallocAsync", "pluggable"])
def test_an_allocator_without_a_history_still_gets_its_trace(job, monkeypatch, allocator):
    gpu = StandInGpu(monkeypatch)
    gpu.allocator, gpu.index = allocator, 0
    job.train([10] * 20)
    job.log(torch.OutOfMemoryError())
    assert [each["id"] for each in job.sections] == ["run", "kineto"] and "history on" not in gpu.log


def remedy_of_crash(job):
    (crash,) = build_report(job.sections[0]).sections[0].findings
    return crash.remedy


@pytest.mark.parametrize(
    ("steps", "kept", "words"),
    [
        (1, 0, ""),
        (14, 0, ""),
        (2, 0, "Lower the batch size"),
        (40, 0, "The steps before it fitted"),
        (40, 4, "The steps before it fitted"),
        (40, 1 << 20, "grew from 103 MiB to 140 MiB, or 1 MiB a step"),
    ],
)
def test_the_cure_for_running_out_of_memory_depends_on_the_steps_before(job, monkeypatch, steps, kept, words):
    gpu, optimizer = StandInGpu(monkeypatch), job.optimizer()
    for step in range(1, steps + 1):
        gpu.allocated = {"current": (100 << 20) + step * kept, "peak": (200 << 20) + step * kept}
        job.work()
        optimizer.step()
    job.log(torch.OutOfMemoryError())
    # With a history up to the failure, the section on memory has the cure.
    remedy = remedy_of_crash(job)
    assert words in remedy and bool(words) == bool(remedy)
    assert gpu.log.count("snapshot") == 1


def test_a_failed_kernel_that_shows_in_our_call_is_the_scripts_fault(job, monkeypatch):
    def fail(_):
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")

    gpu = StandInGpu(monkeypatch)
    job.train([10] * 4)
    gpu.event.record = fail
    job.train([10])
    job.log(torch.AcceleratorError())
    assert "CUDA_LAUNCH_BLOCKING=1" in remedy_of_crash(job)


@pytest.mark.parametrize(("has_failed", "last_ms"), [(False, StandInGpu.STEP_MS), (True, 10)])
def test_steps_that_are_still_queued_at_the_end_get_the_devices_time(job, monkeypatch, has_failed, last_ms):
    def wait():
        if has_failed:
            raise torch.AcceleratorError
        gpu.event.query = lambda: True

    gpu = StandInGpu(monkeypatch)
    gpu.event.query, gpu.event.synchronize = lambda: False, wait
    job.train([10] * 6)
    assert times(job.log())[1:] == [last_ms] * 5


def test_ranks_follow_the_first_decision_and_ranks_of_several_machines_a_fixed_one(tmp_path):
    settled, restless = (Plan(tmp_path / "plan", 2, 2, 5, (), stop=False) for _ in range(2))
    far = Plan(tmp_path / "far", 16, 8, 5, (10, 14), stop=False)
    for step in range(1, 7):
        settled.timed(step, 10)
        far.timed(step, 10)
    for plan in (settled, restless, far):
        plan.update(7)
    assert (settled.next.first_step, restless.next.first_step, far.next) == (10, 10, None)
    far.update(12)
    assert far.next.first_step == 15
