"""What a call stack says: the user's own line, and the phase of the step."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from reportgen.collectors.memory.facts import Stack
from reportgen.core.redaction import with_short_source_paths
from reportgen.core.text import one_line

NO_STACK = 0
_MOST_FRAMES = 14
_TORCH = re.compile(r"(^|/)torch/|torchinductor|^<(eval_with_key|frozen)|/reportgen/(run|api)/")
"""With our own wrappers around torch and around a profiled step."""
_LIBRARY = re.compile(r"(site|dist)-packages/|/lib/python3[.0-9t]*/|/Lib/")
_MODULE_CALLS = ("_call_impl", "_wrapped_call_impl")
_LOADERS = ("from_pretrained", "load_state_dict", "fully_shard")


class Phase(IntEnum):
    UNKNOWN = 0
    PLAIN = 1
    """Code outside the model, such as the training loop's own."""
    LOADING = 2
    FORWARD = 3
    BACKWARD = 4
    OPTIMIZER = 5
    OPTIMIZER_SETUP = 6


class _RawFrame(msgspec.Struct):
    filename: str = ""
    line: int = 0
    name: str = ""


class _Frame(NamedTuple):
    place: str
    function: str
    owner: str
    """`user`, `library`, `torch` or `native`."""
    phase: Phase


class Call(NamedTuple):
    stack: Stack
    phase: Phase
    outer_stack: Stack = Stack("")
    """The frames outside the model. They are the same for all that one call of the model allocates."""
    model_line: str = ""
    """The line in the outermost `forward`."""

    def starting(self, other: "Call") -> "Call":
        """`other` has no Python frames, and comes next after this call."""
        if other.phase == Phase.PLAIN:
            return other
        known = self.stack if self.phase == Phase.BACKWARD else Stack("the backward pass")
        frames = (*other.stack.frames, *known.frames)[-_MOST_FRAMES:]
        return Call(Stack(known.line, known.function, frames, known.inside), Phase.BACKWARD)


class Calls:
    """Numbers the different stacks of a snapshot. torch shares its frames, so most are known by identity."""

    def __init__(self) -> None:
        self.calls = [Call(Stack("no stack"), Phase.UNKNOWN)]
        self._frames: dict[int, _Frame] = {}
        self._by_list: dict[int, int] = {}
        self._by_identity: dict[tuple[int, ...], int] = {}
        self._by_content: dict[tuple[_Frame, ...], int] = {}

    def number(self, frames: Any) -> int:
        if not frames:
            return NO_STACK
        # Events can share one long list, which must not be read again for each.
        if (number := self._by_list.get(id(frames))) is None:
            identity = tuple(map(id, frames))
            if (number := self._by_identity.get(identity)) is None:
                number = self._by_identity[identity] = self._number_by_content(frames)
            self._by_list[id(frames)] = number
        return number

    def _number_by_content(self, frames: Any) -> int:
        for frame in frames:
            if id(frame) not in self._frames:
                raw = msgspec.convert(frame, _RawFrame)
                self._frames[id(frame)] = _frame(raw.filename, raw.line, raw.name)
        content = tuple(self._frames[id(frame)] for frame in frames)
        if content not in self._by_content:
            self._by_content[content] = len(self.calls)
            self.calls.append(_call(content))
        return self._by_content[content]


@lru_cache(maxsize=1 << 16)
def _frame(filename: str, line: int, function: str) -> _Frame:
    path = filename[-500:].replace("\\", "/")
    if not path.endswith((".py", ".ipynb")) and not path.startswith("<"):
        phase = Phase.BACKWARD if "autograd::Engine::" in function[:200] else Phase.UNKNOWN
        return _Frame("", one_line(function[:200].partition("(")[0], 80), "native", phase)
    owner = "torch" if _TORCH.search(path) else "library" if _LIBRARY.search(path) else "user"
    place = f"{one_line(with_short_source_paths(path), 100)}:{line}"
    function = one_line(function, 80)
    return _Frame(place, function, owner, _phase_of_frame(path, function, owner == "torch"))


def _phase_of_frame(path: str, function: str, in_torch: bool) -> Phase:
    if function == "backward" or (
        in_torch and ("backward" in function or function in ("recompute_fn", "unpack_hook"))
    ):
        return Phase.BACKWARD
    if function == "forward" or (in_torch and function in _MODULE_CALLS):
        return Phase.FORWARD
    if in_torch and "torch/optim/" in path:
        return Phase.OPTIMIZER_SETUP if "init" in function or function in _LOADERS else Phase.OPTIMIZER
    if function in _LOADERS or (in_torch and "nn/modules/" in path and function in ("_apply", "__init__")):
        return Phase.LOADING
    # Some trainers run the whole step inside the optimizer's, as its closure.
    return Phase.PLAIN if "closure" in function or function == "training_step" else Phase.UNKNOWN


def _phase(frames: Sequence[_Frame]) -> Phase:
    phases = [frame.phase for frame in frames if frame.phase]
    # A checkpoint runs `forward` again inside the backward pass.
    if Phase.BACKWARD in phases:
        return Phase.BACKWARD
    innermost = phases[0] if phases else Phase.PLAIN
    return (
        Phase.OPTIMIZER_SETUP
        if innermost == Phase.OPTIMIZER and Phase.OPTIMIZER_SETUP in phases
        else innermost
    )


def _call(frames: Sequence[_Frame]) -> Call:
    python = [frame for frame in frames if frame.owner != "native"]
    if not python:
        names = [frame.function for frame in frames if re.search("at::native|Backward", frame.function)]
        return Call(Stack("no Python stack", "", tuple(names[:_MOST_FRAMES])), _phase(frames))
    in_model = [index for index, frame in enumerate(python) if frame.phase == Phase.FORWARD]
    outer = python[in_model[-1] + 1 :] if in_model else python
    model_line = next((frame.place for frame in reversed(python) if frame.function == "forward"), "")
    return Call(_stack(python), _phase(frames), _stack(outer or python[-1:]), model_line)


def _stack(frames: Sequence[_Frame]) -> Stack:
    shown = [f"{frame.place} {frame.function}" for frame in frames if frame.function not in _MODULE_CALLS]
    if len(shown) > _MOST_FRAMES:
        shown[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = ["…"]
    own = min(frames, key=lambda frame: ("user", "library", "torch").index(frame.owner))
    inside = next((frame.place for frame in frames[: frames.index(own)] if frame.owner == "library"), "")
    return Stack(own.place, own.function, tuple(shown), inside)
