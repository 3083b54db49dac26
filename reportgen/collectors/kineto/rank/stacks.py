"""Where in the user's code each operator was called: source lines and the flame graph."""

import re
from functools import cached_property

import numpy as np

from reportgen.collectors.kineto.rank.arrays import grouped, pick, sums, us
from reportgen.collectors.kineto.rank.linked import Linked
from reportgen.collectors.kineto.rank.paths import Paths
from reportgen.collectors.kineto.reading.args import Index
from reportgen.collectors.kineto.reading.tables import Array
from reportgen.text import stored_name

Flame = dict[tuple[str, ...], tuple[float, float, bool]]
"""Host time, device time and whether it is an operator, by path. Times include the descendants."""

NO_FRAME = "(threads without Python frames)"
_MOST_NODES = 1500
_LIBRARY = re.compile(
    r"<(built-in|frozen|string)|nn\.Module: |(.*[/\\])?(torch[/\\]|(contextlib|functools|threading|runpy|typing)\.py)"
)
_DISPATCH = re.compile(r".*module\.py\(\d+\): _(wrapped_)?call_impl$")


def frames_of(stack: str) -> list[str]:
    """Outermost first. torch lists the innermost first and ends with a semicolon; some forks do neither."""
    frames = [stored_name(frame) for frame in stack.split(";") if frame]
    return frames[::-1] if stack.endswith(";") or "): " in stack else frames


class Stacks:
    def __init__(self, run: Linked) -> None:
        self._run = run
        self._paths = Paths()
        trace = run.trace
        noise = trace.named(trace.frames, lambda name: _DISPATCH.match(name[-200:]))
        self._frame_path = self._paths.of_forest(run.frame_tree, trace.names, ~noise)
        self._host_path = pick(self._frame_path, run.host_frame)
        if trace.host.stack.any():
            stack = pick(trace.host.stack, run.tree.nearest(trace.host.stack > 0), 0)
            stated = self._paths.of_texts(stack, trace.details, frames_of)
            self._host_path = np.where(self._host_path >= 0, self._host_path, stated)
        self._source_names = Index()

    @cached_property
    def host_source(self) -> Array:
        """For `source_name`. A backward operator takes the line of its forward one."""
        own: list[int] = []
        for parent, name in self._paths.nodes:
            inherited = own[parent] if parent >= 0 else -1
            own.append(inherited if _LIBRARY.match(name) else self._source_names[name])
        if not own:
            return self._host_path
        source = pick(np.array(own), self._host_path)
        forward = pick(source, self._run.host_forward)
        return np.where(forward >= 0, forward, source)

    @cached_property
    def _sources(self) -> list[str]:
        return list(self._source_names)

    def source_name(self, source: int) -> str:
        return self._sources[source] if source >= 0 else ""

    def flame(self) -> Flame:
        run, paths, host = self._run, self._paths, self._run.trace.host
        if not paths.nodes:
            return {}
        self.host_source  # noqa: B018  (Sources are settled before operators join the paths.)
        rows = np.flatnonzero(run.is_operator)
        in_operators = sums(run.host_frame[rows], run.host_self[rows], len(run.trace.frames))
        frame_self = np.maximum(run.frame_tree.less_children(run.trace.frames.duration) - in_operators, 0)
        path, name = self._host_path[rows], host.name[run.host_called[rows]]
        first, pair = grouped(path, name)
        frame_count = len(paths.nodes)
        leaves = np.array(
            [
                paths.child(above if above >= 0 else paths.child(-1, NO_FRAME), run.trace.names[leaf])
                for above, leaf in zip(path[first].tolist(), name[first].tolist(), strict=True)
            ],
            np.int64,
        )[pair]
        count = len(paths.nodes)
        on_host = paths.rolled_up(
            sums(leaves, run.host_self[rows], count) + sums(self._frame_path, frame_self, count)
        )
        on_device = paths.rolled_up(sums(leaves, run.host_device[rows], count))
        share = np.maximum(on_host / max(on_host.max(), 1), on_device / max(on_device.max(), 1))
        flame: Flame = {}
        for node in sorted(np.argsort(-share, kind="stable")[:_MOST_NODES].tolist()):
            if share[node] > 0:
                is_operator = node >= frame_count and paths.nodes[node][1] != NO_FRAME
                flame[paths.path(node)] = (us(on_host[node]), us(on_device[node]), is_operator)
        return flame
