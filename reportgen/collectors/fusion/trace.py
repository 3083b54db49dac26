"""A model's ATen calls with the shapes they saw: every way of capturing gives this. It needs no torch."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from reportgen.collectors.fusion.facts import BatchFit, Caveat, Decision, Node, Phase, Role
from reportgen.core.text import matches
from reportgen.roofline.calls import Call, Value


@dataclass(frozen=True, slots=True)
class Source:
    """Where a value that no call made comes from. Tied weights have one name."""

    role: Literal["weight", "input"]
    name: str


@dataclass(eq=False, slots=True)
class Allocation:
    """A piece of memory. It is alive during the calls from `born` up to, but not including, `died`."""

    size_bytes: int
    role: Role
    module: str
    born: int
    died: int | None = None


class Visit(NamedTuple):
    """One forward call of a module in a training step: the calls from `first` up to `end`."""

    module: str
    first: int
    end: int
    inputs: tuple[Allocation, ...]
    outputs: tuple[Allocation, ...]


class Tf32(NamedTuple):
    """Which float32 products may run in TF32. The defaults are torch's."""

    matmul: bool = False
    convolution: bool = True
    recurrent: bool = True


@dataclass
class Trace:
    method: Literal["symbolic", "eager", "export", "pt2"]
    parameters: int = 0
    nodes: list[Node] = field(default_factory=list)
    sources: dict[Value, Source] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    fallback_reason: str = ""
    classes: dict[str, str] = field(default_factory=dict)
    """The class of each module, by path. The model's own path is empty."""
    decisions: list[Decision] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)
    lacked_values: set[str] = field(default_factory=set)
    """`input` or `constant`, if the code read the values of one that was built without any."""
    allocations: list[Allocation] = field(default_factory=list)
    """Empty for an exported graph, which does not say when memory is freed."""
    batch: BatchFit | None = None
    batch_is_unclear: bool = False
    phases: dict[int, Phase] = field(default_factory=dict)
    """The phase of each call after the forward pass, by position."""
    tf32: dict[int, Tf32] = field(default_factory=dict)
    """What torch's flags allowed during each call, by position. An exported graph does not tell."""
    origins: dict[int, int] = field(default_factory=dict)
    """For each backward call, the forward call that it differentiates."""
    visits: list[Visit] = field(default_factory=list)
    trained: list[Value] = field(default_factory=list)
    """The parameters that get a gradient."""

    sequences: set[tuple[int, int]] = field(default_factory=set)
    """The batch size and the length of what each recurrent layer and attention module got."""
    attention_with_dropout: set[str] = field(default_factory=set)
    """The modules in which fused attention drops scores. Its calls do not tell."""

    @property
    def inputs(self) -> list[Value]:
        return [value for value, source in self.sources.items() if source.role == "input"]


def bases_of(view: Call) -> dict[Value, Value]:
    """For each output of a view, the input whose memory it shows. `meshgrid` has one for each of a list."""
    is_paired = isinstance(next(iter(view.args.values())), list)
    return {each: view.inputs[place if is_paired else 0] for place, each in enumerate(view.outputs)}


def numbered_alike(module: str) -> str:
    """`layers.*.mlp` for `layers.7.mlp`."""
    return ".".join("*" if part.isdecimal() else part for part in module.split("."))


def matches_module(pattern: str, module: str, class_name: str) -> bool:
    """By class or by path. A `*` stands for one part, so `layers.*` names each layer and not what is inside it."""
    typed, parts = pattern.split("."), module.split(".")
    return pattern == class_name or (len(typed) == len(parts) and all(map(matches, typed, parts)))
