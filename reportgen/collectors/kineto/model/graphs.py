"""Gives the kernels of a replayed CUDA graph the operators that launched them while the graph was captured.

A graph replays its launches in the order of its capture. Nothing is attributed unless the two lists agree.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import GraphCapture
from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.read.args import listed, parsed
from reportgen.collectors.kineto.read.arrays import Array, members, pick
from reportgen.collectors.kineto.read.trace import Kind
from reportgen.core.text import code, shorten, stored_name
from reportgen.core.units import counted
from reportgen.roofline.families import family_of_kernel, family_of_operator

_IS_GRAPH_LAUNCH = re.compile(r"(cuda|cu|hip)GraphLaunch").match
_BECOMES_A_NODE = re.compile(r"(cuda|cu|hip)\w*(Launch(Cooperative)?Kernel|Mem(cpy|set))").match
_CAPTURED_BATCH = re.compile(r"capture_(\d+)_").match
_BATCH_OF_FILE = re.compile(r"_bs_(\d+)_[^/]*$").search
_REPLAYED_BATCH = re.compile(r"(?:\bbs=|^execute_)(\d+)").search
_HEAVY = ("product", "attention", "convolution")


class _Node(NamedTuple):
    is_kernel: bool
    name: str
    """Of the kernel. A capture has it, and the grid, only under ROCm."""
    grid: tuple[int, ...]
    operator: str = ""


class _Graph(NamedTuple):
    origin: int
    nodes: list[_Node]
    operators: Array
    """The host row of each node's operator."""
    batch: str
    inputs: list[str]


class Attribution(NamedTuple):
    """Columns beside the trace's device work. An origin of 0 is the trace itself, and 1 is the first capture."""

    origin: Array
    operator: Array
    summary: GraphCapture | None


def attribute(run: Linked, captures: Sequence[Origin]) -> Attribution:
    trace = run.trace
    origin, operator = np.zeros(len(trace.work), np.int16), run.work_operator.copy()
    replayed = np.flatnonzero(pick(trace.named(trace.calls, _IS_GRAPH_LAUNCH), run.work_call, False))
    # An operator around a graph launch does not describe the kernels in it.
    operator[replayed] = -1
    replayed = replayed[np.argsort(trace.work.start[replayed], kind="stable")]
    launches = [(call, replayed[rows]) for call, rows in members(run.work_call[replayed])]
    graphs = [graph for number, each in enumerate(captures, 1) for graph in _captured_graphs(each, number)]
    matched, mismatch = 0, "" if launches or not captures else "the trace launches no CUDA graph"
    known: dict[tuple[bytes, bytes, str], tuple[_Graph, list[int]] | str] = {}
    for call, rows in launches if captures else ():
        batch = _batch(run, run.call_host[call], _REPLAYED_BATCH)
        key = (trace.work.name[rows].tobytes(), trace.work.launch[rows].tobytes(), batch)
        if key not in known:
            known[key] = _match(
                _replayed_nodes(run, rows), len(set(trace.work.lane[rows])) > 1, batch, graphs
            )
        if isinstance(found := known[key], str):
            mismatch = mismatch or found
        else:
            graph, order = found
            origin[rows], operator[rows] = graph.origin, graph.operators[order]
            matched += 1
    summary = GraphCapture(len(launches), matched, bool(captures), mismatch)
    return Attribution(origin, operator, summary if launches or captures else None)


def _batch(run: Linked, row: int, find: Callable[[str], re.Match[str] | None]) -> str:
    """The batch size that a server writes in an annotation around this host event."""
    while row >= 0:
        if found := find(run.host_name(row)):
            return str(found[1])
        row = run.tree.parent[row]
    return ""


def _captured_graphs(capture: Origin, origin: int) -> Iterator[_Graph]:
    run, trace, calls = capture.run, capture.run.trace, capture.run.trace.calls
    # SGLang can write a file for each batch size. Older versions, like those of vLLM, mark it with a range.
    of_file = named[1] if (named := _BATCH_OF_FILE(capture.file)) else ""
    begins, ends = (
        np.sort(calls.start[trace.named(calls, re.compile(rf"\w+Stream{word}Capture").match)])
        for word in ("Begin", "End")
    )
    rows = np.flatnonzero(trace.named(calls, _BECOMES_A_NODE))
    # A launch that ran at once was not captured.
    rows = np.setdiff1d(rows, run.work_call)
    rows = rows[np.argsort(calls.start[rows], kind="stable")]
    begun = np.searchsorted(begins, calls.start[rows])
    inside = (begun > np.searchsorted(ends, calls.start[rows])) | (len(begins) == 0)
    for _, own in members(begun[inside]):
        launches = rows[inside][own]
        operators = pick(run.host_operator, run.call_host[launches])
        nodes = []
        for call, operator in zip(launches.tolist(), operators.tolist(), strict=True):
            name, grid = parsed(trace.details[calls.launch[call]], 2)
            is_kernel = "Launch" in trace.names[calls.name[call]]
            nodes.append(
                _Node(is_kernel, stored_name(str(name or "")), tuple(listed(grid)), run.host_name(operator))
            )
        inputs = [trace.details[each] for each in pick(trace.host.inputs, operators, 0).tolist()]
        yield _Graph(
            origin,
            nodes,
            operators,
            _batch(run, run.call_host[launches[0]], _CAPTURED_BATCH) or of_file,
            inputs,
        )


def _replayed_nodes(run: Linked, rows: Array) -> list[_Node]:
    trace, work = run.trace, run.trace.work
    return [
        _Node(kind == Kind.KERNEL, trace.names[name], tuple(listed(parsed(trace.details[launch], 1)[0])))
        for kind, name, launch in zip(
            *(each[rows].tolist() for each in (work.kind, work.name, work.launch)), strict=True
        )
    ]


def _match(
    nodes: list[_Node], several_streams: bool, batch: str, graphs: list[_Graph]
) -> tuple[_Graph, list[int]] | str:
    """The graph with the position in it of each node, or the reason why none fits."""
    if not graphs:
        return "the capture trace holds no captured launch"
    same_length = [graph for graph in graphs if len(graph.nodes) == len(nodes)]
    if not same_length:
        nearest = min((len(graph.nodes) for graph in graphs), key=lambda length: abs(length - len(nodes)))
        return f"a launch ran {counted(len(nodes), 'kernel')}, and the nearest captured graph has {nearest:,}"
    tried = [(graph, _order(nodes, graph.nodes, several_streams)) for graph in same_length]
    fitting = [(graph, order) for graph, order in tried if not isinstance(order, str)]
    if not fitting:
        return str(tried[0][1])
    if batch and all(graph.batch for graph, _ in fitting):
        # A server pads a batch to the next size that it captured.
        sizes = [int(graph.batch) for graph, _ in fitting if int(graph.batch) >= int(batch)]
        if not sizes:
            return f"the replay has a batch of {batch}, and the capture one of {fitting[0][0].batch}"
        fitting = [each for each in fitting if int(each[0].batch) == min(sizes)]
    if any(graph.inputs != fitting[0][0].inputs for graph, _ in fitting):
        return f"{len(fitting)} captured graphs with different shapes fit one launch"
    return fitting[0]


def _order(replayed: list[_Node], captured: list[_Node], several_streams: bool) -> list[int] | str:
    order = list(range(len(replayed)))
    if several_streams:
        # Kernels of different streams start in any order, but those of one name keep theirs.
        if not all(node.name for node in captured if node.is_kernel):
            return "the graph runs on several streams, and the capture does not name its kernels"
        ranked = [sorted(order, key=lambda index: _sort_key(nodes[index])) for nodes in (replayed, captured)]
        order = [place for _, place in sorted(zip(*ranked, strict=True))]
    for position, (ran, place) in enumerate(zip(replayed, order, strict=True), 1):
        if _conflict(ran, launched := captured[place]):
            expected = code(shorten(launched.name or launched.operator, 60))
            if launched.name == ran.name:
                return f"kernel {position}, {expected}, has another grid than in the capture"
            return f"kernel {position} is {code(shorten(ran.name, 60))}, where the capture has {expected}"
    return order


def _sort_key(node: _Node) -> str:
    return node.name if node.is_kernel else ""


def _conflict(ran: _Node, launched: _Node) -> bool:
    if not launched.is_kernel:
        # ROCm replays a copy as a kernel of its own.
        return ran.is_kernel and "rocclr" not in ran.name
    if not ran.is_kernel or (ran.grid and launched.grid and ran.grid != launched.grid):
        return True
    if launched.name:
        return launched.name != ran.name
    kernel, operator = family_of_kernel(ran.name), family_of_operator(launched.operator)
    if not launched.operator.startswith("aten::") or operator is None:
        return False
    return (
        (kernel in _HEAVY)
        if operator not in _HEAVY
        else "at::native::" in ran.name and kernel == "elementwise"
    )
