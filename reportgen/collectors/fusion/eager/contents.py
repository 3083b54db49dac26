"""The values of fake tensors, worked out only when the model's code asks for them.

Indices, masks and constants are computed for real. Floats that come from weights or inputs have no values,
so stand-ins between 0 and 1 take their place, and a router's scores spread the tokens evenly over its experts.
"""

import linecache
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast

import torch
from msgspec.structs import replace
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.utils import _pytree as pytree

from reportgen.collectors.fusion.eager.blame import NameFile, place_of
from reportgen.collectors.fusion.eager.fake_copy import Origin
from reportgen.collectors.fusion.facts import Decision, Grounds
from reportgen.core.text import one_line
from reportgen.core.units import human
from reportgen.roofline import aten
from reportgen.roofline.calls import Value

LARGEST_BYTES = 2**28
"""The largest tensor whose values are worked out."""
_RANKINGS = {"topk", "argmax", "argsort", "sort", "max"}
_LONGEST_LOOP = 300
_LISTED_OUTCOMES = 4


class Basis(IntEnum):
    """What values rest on. A result is as uncertain as its most uncertain argument."""

    CONSTANT = 0
    EXAMPLE = 1
    ROUTING = 2
    ASSUMED = 3


class Content:
    """The bytes in one piece of memory at one moment. Memory without values has None in place of this.

    A sparse tensor is real, and is its own content.
    """

    def __init__(self, basis: Basis, compute: Callable[[], torch.Tensor]) -> None:
        self.basis = basis
        self._compute = compute

    @cached_property
    def buffer(self) -> torch.Tensor:
        return self._compute()


@dataclass(frozen=True, slots=True)
class Held:
    """A tensor as it was when an operator got it. It does not keep the fake tensor alive."""

    value: Value
    storage_bytes: int
    content: Content | None

    @property
    def basis(self) -> Basis:
        return self.content.basis if self.content else Basis.ASSUMED

    def within(self, buffer: torch.Tensor) -> torch.Tensor:
        value = self.value
        return buffer.view(getattr(torch, value.dtype)).as_strided(value.shape, value.strides, value.offset)

    def blank(self) -> torch.Tensor:
        if self.storage_bytes > LARGEST_BYTES:
            raise RuntimeError(
                f"the code reads the values of a tensor of {human(self.storage_bytes, 'bytes')}, and at most "
                f"{human(LARGEST_BYTES, 'bytes')} can be worked out; use a smaller batch"
            )
        # A multiple of the widest dtype, so that it can be viewed as any.
        return torch.zeros(-(-self.storage_bytes // 16) * 16 or 16, dtype=torch.uint8)

    def holding(self, values: torch.Tensor) -> torch.Tensor:
        buffer = self.blank()
        once = tuple(slice(None if stride else 1) for stride in self.value.strides)
        self.within(buffer)[once].copy_(values.detach().expand(self.value.shape)[once])
        return buffer

    def real(self) -> torch.Tensor:
        if self.content is not None:
            is_sparse = self.value.entries is not None
            return self.content.buffer if is_sparse else self.within(self.content.buffer)
        shape, dtype = self.value.shape, getattr(torch, self.value.dtype)
        # One row stands for all, which takes no memory.
        width = shape[-1] if shape else 1
        row = ((torch.arange(width) + 0.5) / width).to(dtype)
        return row.expand(shape) if shape else row[0]

    def laid_out(self) -> torch.Tensor:
        """`real`, with its own strides even where it has no values."""
        return self.real() if self.content else self.within(self.holding(self.real()))


@contextmanager
def for_real() -> Iterator[None]:
    """Computes on real tensors, with the same random numbers in every run."""
    with (
        unset_fake_temporarily(),
        torch._C.DisableTorchFunction(),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
    ):
        torch.default_generator.manual_seed(0)
        yield


@dataclass
class Dispatched:
    """One call of an operator while it is recorded. It holds the tensors, so it must not be kept."""

    func: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    held: Sequence[Held]
    """Stands for the tensors among the arguments, in their order."""

    @cached_property
    def recipe(self) -> "Recipe":
        return Recipe(self)


class Recipe:
    """One call of an operator, kept so that it can be repeated on real values."""

    def __init__(self, call: Dispatched) -> None:
        leaves, self._structure = pytree.tree_flatten((tuple(call.args), dict(call.kwargs)))
        func, held, remaining = call.func, call.held, iter(call.held)
        self._leaves = [next(remaining) if isinstance(each, torch.Tensor) else each for each in leaves]
        self._func = func
        name, _ = aten.split_target(str(func))
        self._ranks = name in _RANKINGS and held[0].content is None and bool(held[0].value.shape)
        if self._ranks:
            self.basis = Basis.ROUTING
        elif torch.Tag.nondeterministic_seeded in func.tags or func.namespace != "aten":
            self.basis = Basis.ASSUMED
        elif name in aten.FILLS or name in aten.ALLOCATIONS:
            self.basis = Basis.CONSTANT
        else:
            self.basis = max((each.basis for each in held), default=Basis.CONSTANT)
        self._computes = func.namespace == "aten" and name not in aten.ALLOCATIONS

    def run(self, given: Mapping[int, torch.Tensor] = {}) -> Any:
        """`given` replaces arguments, by the id of their `Held`."""
        leaves = [
            (given[id(each)] if id(each) in given else each.real()) if isinstance(each, Held) else each
            for each in self._leaves
        ]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        if self._ranks:
            chosen = args[1] if self._func is torch.ops.aten.topk.default else 1
            args = (_even_scores(args[0], chosen), *args[1:])
        return self._func(*args, **kwargs)

    def output(self, place: int, held: Held) -> Content:
        def compute() -> torch.Tensor:
            # Uninitialised memory, and what a custom kernel returns, count as zeros.
            return held.holding(pytree.tree_leaves(self.run())[place]) if self._computes else held.blank()

        return Content(self.basis, compute)

    def overwritten(self, held: Held) -> Content:
        def compute() -> torch.Tensor:
            buffer = held.content.buffer.clone() if held.content else held.blank()
            if self._computes:
                self.run({id(held): held.within(buffer)})
            return buffer

        return Content(max(self.basis, held.basis), compute)


def _even_scores(scores: torch.Tensor, chosen: int) -> torch.Tensor:
    """The first token prefers the first `chosen` experts, the second token the next ones, and so on."""
    experts = scores.shape[-1]
    firsts = torch.arange(scores.numel() // max(experts, 1))[:, None] * chosen
    return -((torch.arange(experts) - firsts) % experts).float().view(scores.shape)


def given_content(origin: Origin, held: Held, lacked: set[str]) -> Content:
    """The values of an input or a constant. If it has none and the code reads them, its role joins `lacked`."""
    _, role, name, original, _ = origin
    value = held.value

    def copied() -> torch.Tensor:
        values = original.cpu()
        # At another batch size, the example's samples repeat.
        for dim, size in enumerate(value.shape):
            if size != values.shape[dim]:
                values = values.index_select(dim, torch.arange(size) % values.shape[dim])
        return held.holding(values)

    def assumed() -> torch.Tensor:
        lacked.add(role)
        if role != "input":
            return held.holding(held.real())
        # Nothing is padded, and positions count up.
        if "position" in name and value.shape:
            return held.holding(torch.arange(value.shape[-1]))
        return held.holding(torch.tensor(int(value.dtype == "bool" or "mask" in name or "len" in name)))

    if original.is_meta or isinstance(original, FakeTensor):
        return Content(Basis.ASSUMED, assumed)
    return Content(Basis.EXAMPLE if role == "input" else Basis.CONSTANT, copied)


class Decisions:
    def __init__(self, name_file: NameFile) -> None:
        self._name_file = name_file
        self.found: dict[object, Decision] = {}
        self._assumed: Counter[object] = Counter()

    def note(self, result: object, basis: Basis, module: str) -> None:
        """`result` is a Python value, or a size that depends on values."""
        if basis is Basis.CONSTANT:
            return
        place, source = self._caller()
        kind: Literal["branch", "number", "size"]
        if isinstance(result, torch.Size):
            kind, outcome = "size", str(list(result))
        else:
            kind, outcome = ("branch", str(result)) if isinstance(result, bool) else ("number", f"{result:g}")
        if kind == "branch" and basis is Basis.ASSUMED:
            self._assumed[place, module] += 1
            if self._assumed[place, module] > _LONGEST_LOOP:
                raise RuntimeError(
                    f"this loop ends on a tensor's values, and did not end in {_LONGEST_LOOP} rounds; give it a "
                    "fixed number of rounds"
                )
        key = place, kind, basis
        known = self.found.get(key) or Decision(
            place, source, kind, (), cast(Grounds, basis.name.lower()), times=0
        )
        outcomes = tuple(dict.fromkeys((*known.outcomes, outcome)))[:_LISTED_OUTCOMES]
        self.found[key] = replace(known, outcomes=outcomes, times=known.times + 1)

    def _caller(self) -> tuple[str, str]:
        """The innermost line that is neither torch's nor ours, and its text."""
        for frame, line in traceback.walk_stack(None):
            file = frame.f_code.co_filename
            if place := place_of(Path(file), line, self._name_file):
                return place, one_line(linecache.getline(file, line).strip(), 160)
        return "the model", ""
