"""Turns torch's plain export into the trace that is kept: whole steps, our metadata, and compressed."""

import gzip
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
from isal import igzip

from reportgen.files import write_atomically

Entry = dict[str, Any]

_MOST_ENTRIES = 2000
_REGION = re.compile(rb"Torch-Compiled Region: (?:!\d+/)?(\d+)/")
_LOOKUP = b'"TorchDynamo Cache Lookup"'
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset", "cuda_sync")


def write_trace(
    export: Path,
    path: Path,
    *,
    unprofiled_us: Sequence[float] = (),
    compiles: Sequence[Entry] = (),
    earlier_compiles: Sequence[Entry] = (),
    unfinished_step: int | None = None,
) -> None:
    """`earlier_compiles` are from before the recording, and may be those of other code in the same process."""
    content = export.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if unfinished_step is not None:
        content = _without_step(content, unfinished_step)
    metadata: dict[str, object] = {}
    if unprofiled_us:
        metadata["reportgen_unprofiled_step_us"] = round(median(unprofiled_us), 1)
        metadata["reportgen_unprofiled_steps_us"] = [round(each, 1) for each in unprofiled_us]
    earlier = [] if any(map(_is_first_compile, compiles)) else _in_use(earlier_compiles, content)
    if entries := [*earlier, *compiles]:
        metadata["reportgen_compiles"] = entries[:_MOST_ENTRIES]
    end = content.rfind(b"}")
    if metadata and end > 0:
        content = b"".join([memoryview(content)[:end], b",\n", msgspec.json.encode(metadata)[1:]])
    write_atomically(path, igzip.compress(content, 1, mtime=0), durable=False)


def _in_use(entries: Sequence[Entry], content: bytes) -> list[Entry]:
    """The entries of the functions that ran in the trace."""
    if not entries:
        return []
    firsts = [index for index, each in enumerate(entries) if _is_first_compile(each)]
    entries = entries[firsts[-1] if firsts else 0 :]
    regions = _REGION.findall(content)
    running = {number.decode() for number in regions}
    # A function that has fallen back to eager mode leaves a lookup with no region after it.
    if content.count(_LOOKUP) > len(regions):
        running |= {_function_number(each) for each in entries if "failure" in each and "guard" in each}
    compiles = [each for each in entries if each["kind"] == "compile" and _function_number(each) in running]
    functions = {(each.get("file"), each.get("function")) for each in compiles}
    breaks = [each for each in entries if each["kind"] == "break"]
    return [*compiles, *(each for each in breaks if (each["file"], each["function"]) in functions)]


def _is_first_compile(entry: Entry) -> bool:
    """`torch._dynamo.reset()` starts the numbers again, so what came before it is void."""
    return entry.get("id") == "0/0" and "function" in entry


def _function_number(entry: Entry) -> str:
    return str(entry["id"]).partition("/")[0]


def _without_step(content: bytes, number: int) -> bytes:
    """A step that broke off would lower every figure. Kernels go by their launch, as they run later."""
    trace = msgspec.json.decode(content.decode("utf-8", "replace"))
    events, name = trace["traceEvents"], f"ProfilerStep#{number}"
    start = min(event["ts"] for event in events if event.get("name") == name)
    launches = {
        event.get("args", {}).get("correlation")
        for event in events
        if event.get("cat") not in _ON_DEVICE and event.get("ts", 0) < start
    } - {None}

    def is_kept(event: Entry) -> bool:
        if event.get("cat") in _ON_DEVICE:
            return event.get("args", {}).get("correlation") in launches
        if event.get("cat") == "ac2g":
            return event.get("id") in launches
        return event.get("ph") == "M" or (event.get("ts", 0) < start and event.get("cat") != "Trace")

    return msgspec.json.format(msgspec.json.encode(trace | {"traceEvents": list(filter(is_kept, events))}))
