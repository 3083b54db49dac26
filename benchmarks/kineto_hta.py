"""Holistic Trace Analysis on a folder of traces. It runs in HTA's own environment.

python benchmarks/kineto_hta.py FOLDER [--idle]
"""

import json
import sys

from hta.trace_analysis import TraceAnalysis


def main(folder: str, with_idle_causes: bool) -> None:
    analysis = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    temporal = analysis.get_temporal_breakdown(visualize=False)
    _, kernels = analysis.get_gpu_kernel_breakdown(visualize=False, include_memory_kernels=False)
    overlap = analysis.get_comm_comp_overlap(visualize=False)
    answers = {
        "idle_us": float(temporal["idle_time(us)"].sum()),
        "kernel_us": float(kernels["sum (us)"].sum()),
        "overlap_percent": overlap.sort_values("rank")["comp_comm_overlap_pctg"].tolist(),
    }
    if with_idle_causes:
        idle, _ = analysis.get_idle_time_breakdown(ranks=sorted(analysis.t.traces), visualize=False)
        answers["stream_idle_us"] = idle.groupby("idle_category")["idle_time"].sum().astype(float).to_dict()
    print(json.dumps(answers))


if __name__ == "__main__":
    main(sys.argv[1], "--idle" in sys.argv)
