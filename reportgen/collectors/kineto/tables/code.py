"""Time by module, and by Python frame for the flame graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from reportgen.collectors.kineto.facts import Frame, Module, ModuleOp
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.code import Origin, Stacks
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.read.arrays import Array, grouped, largest, members, pick, sums, us
from reportgen.collectors.kineto.tables.table import Rows, Table, inner, summed
from reportgen.model import Record

NO_FRAME = "(no Python frame)"
BACKWARD = "(backward)"
_MOST_MODULES = 3000
_MOST_OPS = 12
_MOST_NODES = 1500
Names = tuple[str, ...]


class _Node(Record, frozen=True):
    """Of the flame graph. Times include the descendants."""

    path: Names
    host_us: float
    device_us: float
    is_operator: bool


def _modules(rank: RankModel) -> Iterator[Module]:
    """Also those of the captures, with the device time of the kernels that were replayed."""
    operations = rank.operations
    yield from _modules_of(rank.origin, rank.run.host_self, rank.run.host_device)
    for number, rows in members(np.where(operations.step >= 0, operations.origin, 0)):
        if number:
            origin = operations.origins[number]
            replayed = sums(operations.row[rows], operations.time[rows], len(origin.run.trace.host))
            yield from (row for row in _modules_of(origin, 0 * replayed, replayed) if row.device_us)


def _modules_of(origin: Origin, on_host: Array, on_device: Array) -> Iterator[Module]:
    run, modules, paths = origin.run, origin.modules, origin.modules.paths
    if not (count := len(paths.nodes)):
        return
    counted = run.is_operator & (run.host_step >= 0) & (modules.host_module >= 0)
    forward, backward = (
        np.flatnonzero(counted & side) for side in (run.host_backward < 0, run.host_backward >= 0)
    )
    times = [
        paths.rolled_up(sums(modules.host_module[rows], time[rows], count))
        for rows in (forward, backward)
        for time in (on_host, on_device)
    ]
    called = modules.is_call & (run.steps.at(run.trace.frames.start) >= 0)
    calls, ops = sums(modules.frame_module[called], None, count), _ops(origin, forward, on_host, on_device)
    for module in sorted(largest(np.sum(times, axis=0), _MOST_MODULES)):
        path, eager = paths.path(module), module < modules.eager_count
        yield Module(
            path,
            type=modules.class_name(module) if eager else modules.types.get(path, ""),
            calls=int(calls[module]) if eager else None,
            forward_host_us=us(times[0][module]),
            forward_device_us=us(times[1][module]),
            backward_host_us=us(times[2][module]),
            backward_device_us=us(times[3][module]),
            ops=ops.get(module, ()),
        )


def _ops(
    origin: Origin, rows: Array, host_time: Array, device_time: Array
) -> dict[int, tuple[ModuleOp, ...]]:
    trace, called = origin.run.trace, origin.run.host_called[rows]
    module, name = origin.modules.host_module[rows], trace.host.name[called]
    first, pair = grouped(module, name)
    calls, on_host, on_device = (
        sums(pair, values, len(first)) for values in (called == rows, host_time[rows], device_time[rows])
    )
    groups = defaultdict(list)
    for group in largest(on_host + on_device, len(first)):
        groups[int(module[first[group]])].append(group)
    return {
        each: tuple(
            ModuleOp(
                trace.names[name[first[group]]], int(calls[group]), us(on_host[group]), us(on_device[group])
            )
            for group in sorted(own[:_MOST_OPS], key=first.__getitem__)
        )
        for each, own in groups.items()
    }


def _flame(rank: RankModel) -> Iterator[_Node]:
    run, stacks, paths = rank.run, rank.origin.stacks, rank.origin.stacks.paths
    if not (frame_count := len(paths.nodes)):
        return
    rows = np.flatnonzero(run.is_operator)
    in_operators = sums(run.host_frame[rows], run.host_self[rows], len(run.trace.frames))
    frame_self = np.maximum(run.frame_tree.less_children(run.trace.frames.duration) - in_operators, 0)
    leaves = _add_leaves(run, stacks, rows)
    count = len(paths.nodes)
    on_host = paths.rolled_up(
        sums(leaves, run.host_self[rows], count) + sums(stacks.frame_path, frame_self, count)
    )
    on_device = paths.rolled_up(sums(leaves, run.host_device[rows], count))
    share = np.maximum(on_host / max(on_host.max(), 1), on_device / max(on_device.max(), 1))
    for node in sorted(largest(share, _MOST_NODES)):
        if share[node] > 0:
            is_operator = node >= frame_count and paths.nodes[node][1] not in (NO_FRAME, BACKWARD)
            yield _Node(paths.path(node), us(on_host[node]), us(on_device[node]), is_operator)


def _add_leaves(run: Linked, stacks: Stacks, rows: Array) -> Array:
    """Autograd's threads have no Python frames, so their operators go under those of the forward pass."""
    own, forward = stacks.host_path[rows], pick(stacks.host_path, run.host_forward[rows])
    borrowed = (own < 0) & (forward >= 0)
    path, name = np.where(borrowed, forward, own), run.trace.host.name[run.host_called[rows]]
    first, group = grouped(path, name, borrowed)
    leaves = []
    for above, leaf, is_backward in zip(
        *(each[first].tolist() for each in (path, name, borrowed)), strict=True
    ):
        if is_backward or above < 0:
            above = stacks.paths.child(above, BACKWARD if is_backward else NO_FRAME)
        leaves.append(stacks.paths.child(above, run.trace.names[leaf]))
    return np.array(leaves, np.int64)[group]


def _depth_first(paths: Sequence[Names]) -> Iterator[Names]:
    """Siblings keep their order. A path whose parent is missing is left out."""
    children: dict[Names, list[Names]] = defaultdict(list)
    for path in paths:
        children[path[:-1]].append(path)
    pending = children[()][::-1]
    while pending:
        yield (path := pending.pop())
        pending += children[path][::-1]


def _module_tree(rows: Rows[Module]) -> Iterator[Module]:
    kept = {module.path for module in rows.top(rows.table.stored)}
    return (rows.by_key[path] for path in _depth_first([each.path for each in rows if each.path in kept]))


def _frames(rows: Rows[_Node]) -> Iterator[Frame]:
    """Those with the largest share of the host's or of the device's time."""
    roots = [node for node in rows if len(node.path) == 1]
    on_host, on_device = sum(each.host_us for each in roots) or 1, sum(each.device_us for each in roots) or 1
    ranked = sorted(rows, key=lambda node: -max(node.host_us / on_host, node.device_us / on_device))
    for path in _depth_first([node.path for node in ranked[: rows.table.stored]]):
        node = rows.by_key[path]
        yield Frame(path[-1], len(path) - 1, node.host_us, node.device_us, node.is_operator)


MODULES = Table(
    "modules",
    _modules,
    key="path",
    merge=summed(
        "calls forward_host_us forward_device_us backward_host_us backward_device_us",
        ops=inner("name", summed("calls host_us device_us"), 2 * _MOST_OPS),
    ),
    weight=lambda module: module.host_us + module.device_us,
    stored=1000,
    arrange=_module_tree,
)
FLAME = Table(
    "flame",
    _flame,
    key="path",
    merge=summed("host_us device_us"),
    weight=lambda node: node.host_us + node.device_us,
    stored=700,
    arrange=_frames,
)
