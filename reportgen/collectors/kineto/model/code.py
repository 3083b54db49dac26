"""Where in the user's code each operator was called: its module and its source line."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.spans import Forest
from reportgen.collectors.kineto.model.vocabulary import is_backward
from reportgen.collectors.kineto.read.args import Index
from reportgen.collectors.kineto.read.arrays import Array, pick
from reportgen.core.text import shorten, stored_name

_DEEPEST = 200
_PREFIX = "nn.Module: "
_SCRIPTED = re.compile(r"([^.()]*)\(([^()]*)\)::[^.]*\.?")
_TORCH_LAYER = re.compile(
    r"(Sequential|Linear|Identity|Embedding|Conv(Transpose)?\dd|Dropout(\dd)?|(Batch|Instance)Norm\dd|(Layer|Group)Norm"
    r"|(Adaptive)?(Max|Avg)Pool\dd|(Leaky|P)?ReLU6?|[GS]?ELU|SiLU|Mish|Sigmoid|Tanh|Hard\w+|Softplus|Softmax"
    r"|(GELU|SiLU)Activation)$"
).match
_LIBRARY = re.compile(
    r"<(built-in|frozen|string)|nn\.Module: |(.*[/\\])?(torch[/\\]|(contextlib|functools|threading|runpy|typing)\.py)"
)
_DISPATCH = re.compile(r".*module\.py\(\d+\): _(wrapped_)?call_impl$")
_MATH_ATTENTION = "aten::_scaled_dot_product_attention_math"


class Paths:
    """A tree of names, in which equal paths are one node. A parent's number is lower than its children's."""

    def __init__(self) -> None:
        self.nodes: list[tuple[int, str]] = []
        """Parent and name."""
        self._depths: list[int] = []
        self._numbers: dict[tuple[int, str], int] = {}
        self._paths: dict[int, tuple[str, ...]] = {-1: ()}

    def child(self, parent: int, name: str) -> int:
        """Past the deepest level, the parent stands for all below it."""
        node = self._numbers.get((parent, name))
        if node is None:
            depth = self._depths[parent] + 1 if parent >= 0 else 0
            if depth > _DEEPEST:
                return parent
            node = self._numbers[parent, name] = len(self.nodes)
            self.nodes.append((parent, name))
            self._depths.append(depth)
        return node

    def path(self, node: int) -> tuple[str, ...]:
        if node not in self._paths:
            parent, name = self.nodes[node]
            self._paths[node] = (*self.path(parent), name)
        return self._paths[node]

    def of_forest(self, forest: Forest, names: Sequence[str], counted: Array) -> Array:
        """Each span's path through the counted spans around it."""
        nearest, rows = forest.nearest(counted), np.flatnonzero(counted)
        above = pick(nearest, forest.parent[rows])
        places = np.where(above >= 0, np.searchsorted(rows, above) + 1, 0)
        nodes, child = [-1], cache(lambda parent, name: self.child(parent, names[name]))
        for place, name in zip(places.data, forest.spans.name[rows].data, strict=True):
            nodes.append(child(nodes[place], name))
        of_row = np.full(len(counted), -1, np.int32)
        of_row[rows] = nodes[1:]
        return pick(of_row, nearest)

    def of_texts(self, column: Array, texts: Sequence[str], parse: Callable[[str], Iterable[str]]) -> Array:
        """The path that each row's text spells."""
        of_text = np.full(len(texts), -1, np.int32)
        used, first = np.unique(column, return_index=True)
        for text in used[np.argsort(first)].tolist():
            node = -1
            for name in parse(texts[text]):
                node = self.child(node, name)
            of_text[text] = node
        return of_text[column]

    def rolled_up(self, own: Array) -> Array:
        """Each node's value with those of its descendants."""
        totals = own.tolist()
        for node in reversed(range(len(totals))):
            if (parent := self.nodes[node][0]) >= 0:
                totals[parent] += totals[node]
        return np.array(totals, np.float64)


class Modules:
    """From TorchScript's `Module Hierarchy`, or from the eager `nn.Module:` frames."""

    def __init__(self, run: Linked) -> None:
        self._run, self.paths = run, Paths()
        self.types: dict[tuple[str, ...], str] = {}
        """The classes that TorchScript states."""
        trace, host = run.trace, run.trace.host
        self.is_call = trace.named(trace.frames, lambda name: name.startswith(_PREFIX))
        names = [name.removeprefix(_PREFIX) for name in trace.names]
        self.frame_module = self.paths.of_forest(run.frame_tree, names, self.is_call)
        self.eager_count = len(self.paths.nodes)
        own = pick(self.frame_module, run.host_frame)
        if host.hierarchy.any():
            stated = self.paths.of_texts(host.hierarchy, trace.details, self._parsed)
            stated = pick(stated, run.tree.nearest(stated >= 0))
            own = np.where(stated >= 0, stated, own)
        self.found = bool(self.paths.nodes)
        self.host_module = self._charged(own) if self.found else own

    def _parsed(self, hierarchy: str) -> list[str]:
        """`TOP(Net)::forward.head(Linear)::forward.` in torch, and `net.head` in some forks."""
        if "::" not in hierarchy:
            return [stored_name(part) for part in hierarchy.split(".") if part]
        path: list[str] = []
        for name, type_ in _SCRIPTED.findall(hierarchy[:4000]):
            if type_ and name != "SELF":
                path.append(stored_name(type_ if name == "TOP" else name))
                self.types[tuple(path)] = stored_name(type_)
        return path

    def _charged(self, own: Array) -> Array:
        """Backward work goes to the module of its forward operator, unless it recomputes a module itself."""
        run = self._run
        call = pick(run.frame_tree.nearest(self.is_call), run.host_frame)
        recomputed = pick(run.trace.frames.start, call) > pick(run.trace.host.start, run.host_backward)
        return np.where((run.host_backward < 0) | recomputed, own, pick(own, run.host_forward))

    def name(self, module: int) -> str:
        return stored_name("/".join(self.paths.path(module)))

    def class_name(self, module: int) -> str:
        if module < 0:
            return ""
        name = self.paths.nodes[module][1]
        if module < self.eager_count:
            return re.sub(r"_[0-9]+$", "", name)
        return self.types.get(self.paths.path(module), name)

    def owners(self, modules: Array) -> Array:
        """For each, the innermost module that is not one of torch's own layers."""
        owner = {-1: -1}
        for each in np.unique(modules[modules >= 0]).tolist():
            module = each
            while _TORCH_LAYER(self.class_name(module)) and self.paths.nodes[module][0] >= 0:
                module = self.paths.nodes[module][0]
            owner[each] = module
        return np.array([owner[each] for each in modules.tolist()], np.int64)


def frames_of(stack: str) -> list[str]:
    """Outermost first. torch lists the innermost first and ends with a semicolon; some forks do neither."""
    frames = [stored_name(frame) for frame in stack.split(";") if frame]
    return frames[::-1] if stack.endswith(";") or "): " in stack else frames


class Stacks:
    def __init__(self, run: Linked) -> None:
        self.paths, trace = Paths(), run.trace
        noise = trace.named(trace.frames, lambda name: _DISPATCH.match(name[-200:]))
        self.frame_path = self.paths.of_forest(run.frame_tree, trace.names, ~noise)
        self.host_path = pick(self.frame_path, run.host_frame)
        if trace.host.stack.any():
            stack = pick(trace.host.stack, run.tree.nearest(trace.host.stack > 0), 0)
            stated = self.paths.of_texts(stack, trace.details, frames_of)
            self.host_path = np.where(self.host_path >= 0, self.host_path, stated)
        sources = Index()
        self.host_source = self._sources_of_host(run, sources)
        """For `source_name`."""
        self._sources: list[str] = list(sources)

    def _sources_of_host(self, run: Linked, sources: Index) -> Array:
        """The innermost frame outside torch. A backward operator takes that of its forward one."""
        own: list[int] = []
        for parent, name in self.paths.nodes:
            inherited = own[parent] if parent >= 0 else -1
            own.append(inherited if _LIBRARY.match(name) else sources[name])
        if not own:
            return self.host_path
        source = pick(np.array(own), self.host_path)
        forward = pick(source, run.host_forward)
        return np.where(forward >= 0, forward, source)

    def source_name(self, source: int) -> str:
        return self._sources[source] if source >= 0 else ""


@dataclass(frozen=True)
class Origin:
    """The rank's own trace, or the capture of a CUDA graph that it replays."""

    run: Linked
    modules: Modules
    stacks: Stacks
    file: str

    @classmethod
    def of(cls, run: Linked, file: str) -> "Origin":
        return cls(run, Modules(run), Stacks(run), file)

    @cached_property
    def optimizer_step(self) -> Array:
        """For each host event, the `optimizer.step()` that it lies in, after any backward pass in there.

        Lightning runs the forward and backward passes inside the step, as its closure.
        """
        host, around = self.run.trace.host, self._nearest("Optimizer.step#")
        inside = np.flatnonzero(around >= 0)
        passes = np.flatnonzero(self.run.host_backward == np.arange(len(host)))
        passes = passes[np.argsort(host.start[passes], kind="stable")]
        last = pick(passes, np.searchsorted(host.start[passes], host.end[around[inside]]) - 1)
        is_closure = pick(host.start, last) > host.start[around[inside]]
        around[inside[is_closure & (host.start[inside] < pick(host.end, last))]] = -1
        return around

    @cached_property
    def compiled_region(self) -> Array:
        return self._nearest(("Torch-Compiled Region", "CompiledFunction"))

    @cached_property
    def is_recomputed(self) -> Array:
        """Which host events belong to a forward pass that runs inside the backward pass.

        An operator gets a sequence number only while autograd records, which it otherwise does not do there.
        """
        run, host = self.run, self.run.trace.host
        is_node = run.trace.named(host, is_backward)
        nearest = run.tree.nearest(is_node | (run.is_operator & (host.sequence >= 0)))
        return np.asarray((run.host_backward >= 0) & ~pick(is_node, nearest, True))

    @cached_property
    def math_attention(self) -> Array:
        return self._nearest(_MATH_ATTENTION)

    def _nearest(self, prefix: str | tuple[str, ...]) -> Array:
        marked = self.run.trace.named(self.run.trace.host, lambda name: name.startswith(prefix))
        return self.run.tree.nearest(marked) if marked.any() else np.full(len(marked), -1, np.int8)

    def source_of(self, row: int) -> str:
        return self.stacks.source_name(self.stacks.host_source[row])

    def module_of(self, row: int) -> str:
        return self.modules.class_name(self.modules.host_module[row])

    def place_of(self, row: int) -> str:
        """`Block at model.py(12): forward`, or as much of it as the trace has."""
        return shorten(" at ".join(filter(None, [self.module_of(row), self.source_of(row)])), 200)
