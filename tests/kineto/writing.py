"""Small synthetic traces, and ways to read them. Times are microseconds."""

import gzip
import json
from itertools import count

from reportgen.collector import Job
from reportgen.collectors.kineto.discover import trace_files
from reportgen.collectors.kineto.job import collect
from reportgen.collectors.kineto.options import KinetoOptions
from tests.support import ROOT, build_report

EXAMPLES = ROOT / "configs" / "inputs" / "kineto"
RECORDED = ROOT / "tests" / "kineto" / "traces"
HOST_PID = 100
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
_correlations = count(1)


def span(category, name, start, length, tid=1, pid=HOST_PID, args=None):
    place = {"pid": pid, "tid": tid, "ts": start, "dur": length}
    return {"ph": "X", "cat": category, "name": name, **place, "args": args or {}}


def op(name, start, length, tid=1, args=None):
    return span("cpu_op", name, start, length, tid, args=args)


def annotation(name, start, length, tid=1, args=None):
    return span("user_annotation", name, start, length, tid, args=args)


def step(number, start, length):
    """With an operator of no length, so that it is no stub."""
    return [annotation(f"ProfilerStep#{number}", start, length), op("aten::empty", start, 0)]


def frame(name, start, length, tid=1):
    return span("python_function", name, start, length, tid)


def call(name, start, length, tid=1):
    return span("cuda_runtime", name, start, length, tid, args={"correlation": next(_correlations)})


def launch(name, at, start, length, stream=7, device=0, tid=1, category="kernel", args=None):
    """A launch call of 2 µs from `at`, and its work on the device."""
    launching = call("cudaLaunchKernel", at, 2, tid)
    return [launching, span(category, name, start, length, stream, device, launching["args"] | (args or {}))]


def numbered(sequence, forward_thread=0):
    return {"Sequence number": sequence, "Fwd thread id": forward_thread}


def inputs(*sizes, dtype="float", strides=None, concrete=None):
    args = {"Input Dims": sizes, "Input type": [dtype if size else "" for size in sizes]}
    return args | {key: v for key, v in (("Input Strides", strides), ("Concrete Inputs", concrete)) if v}


def allocation(time, size, address, total, device=0, reserved=0):
    """`device=-1` is the host."""
    args = {"Bytes": size, "Addr": address, "Total Allocated": total, "Total Reserved": reserved}
    args |= {"Device Type": int(device >= 0), "Device Id": device}
    place = {"pid": HOST_PID, "tid": 1, "ts": time}
    return {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", **place, "args": args}


def flat(events):
    return [each for part in events for each in (flat(part) if isinstance(part, list | tuple) else [part])]


def text_of(events, rank=None, world_size=None, **header):
    if rank is not None:
        header["distributedInfo"] = {"rank": rank, "world_size": world_size}
    return json.dumps({"schemaVersion": 1, **header, "traceEvents": flat(events)}).encode()


def save(folder, content, name="trace.json", **header):
    """`content` is events, in lists of any depth, or the file's bytes."""
    if not isinstance(content, bytes):
        content = text_of(content, **header)
        content = gzip.compress(content, 1) if name.endswith(".gz") else content
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_bytes(content)
    return folder / name


def save_ranks(folder, ranks):
    for rank, events in enumerate(ranks):
        save(folder, events, f"rank{rank}.json", rank=rank, world_size=len(ranks))
    return folder


def events_of(path):
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def read(path, cores=1, **options):
    """Collects a file or a folder in this process."""
    files = trace_files(path.parent, [path.name])
    job = Job(path if path.is_dir() else path.parent, files, cores)
    return collect(KinetoOptions(path=(path.name,), **options), job)


def report_of(path, jobs=1, **options):
    section = {"id": "k", "collector": "kineto", "path": path.name, **options}
    return build_report(section, base=path.parent, jobs=jobs)


def values(collected):
    return {name: getattr(v, "value", v) for name, v in collected.metrics.items() if v is not None}


def codes(collected):
    return [finding.code.removeprefix("kineto.") for finding in collected.findings]


def finding(collected, code):
    (only,) = (each for each in collected.findings if each.code == f"kineto.{code}")
    return only


def by_name(rows):
    return {row.name: row for row in rows}
