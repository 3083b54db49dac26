"""Layer groups: what lies where in local memory, and how many bytes go in and out."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from reportgen.collectors.mlir.attributes import ADDRESS_SPACE, alias_of, integers
from reportgen.collectors.mlir.facts import GroupFacts, LocalBuffer, LocalRole
from reportgen.collectors.mlir.parser import Operation
from reportgen.core.text import one_line

_LOAD, _STORE = "tpu.Load", "tpu.Store"
_NUMBER = re.compile(r"\b((?:out|buffer)_(?:addr|size)|id|stage)\s*+=\s*+([0-9]{1,19})\b")
_SLICES = re.compile(r"_slice(?<=\b[ncdhw]_slice)\s*+=\s*+\[([^\]]*+)")


@dataclass(slots=True)
class _LocalOp:
    operation: Operation
    numbers: Counter[str]
    """Those of its `ginfo`."""
    timestep: int
    readers: list["_LocalOp"] = field(default_factory=list)


class LayerGroup:
    """Only its loads and stores are read at once. The rest is needed just for the few groups that are listed."""

    def __init__(self, step: int, group: Operation, weights: Collection[int]) -> None:
        """`weights` are the positions in the file of the loads that read a weight."""
        self._step, self._group, self._weights = step, group, weights
        self._timestep_of = _timesteps(integers(group.attributes.raw("flow")))
        # With `--opt 3` there is no flow: every slice is written out, and an op's id is its timestep.
        self._unrolled = not self._timestep_of
        self._infos = [(op, info) for op in group.nested() if (info := op.attributes.group_info())]
        self.loaded_bytes, self.stored_bytes = self._traffic(_LOAD), self._traffic(_STORE)

    @cached_property
    def _slices(self) -> dict[str, int]:
        return {axis: n for axis in "ncdhw" if (n := self._group.attributes.integer(f"{axis}secs") or 1) > 1}

    @cached_property
    def _ops(self) -> list[_LocalOp]:
        ops: list[_LocalOp] = []
        made: dict[str, _LocalOp] = {}
        for operation, info in self._infos:
            numbers = Counter({key: min(int(digits), ADDRESS_SPACE) for key, digits in _NUMBER.findall(info)})
            timestep = numbers["id"] if self._unrolled else self._timestep_of.get(numbers["id"], 0)
            ops.append(op := _LocalOp(operation, numbers, timestep))
            for operand in operation.operands:
                if operand in made:
                    made[operand].readers.append(op)
            made.update(dict.fromkeys(operation.results, op))
        return ops

    @cached_property
    def _timestep_count(self) -> int:
        return max((op.timestep + 1 for op in self._ops), default=0)

    def facts(self, most_buffers: int) -> GroupFacts:
        """Its buffers are left out if it has more than that."""
        used = [(op, part) for part in ("out", "buffer") for op in self._ops if op.numbers[f"{part}_size"]]
        # Results come first, in the order of their ops; then scratch space. A store's result is its operand.
        own = [(op, part) for op, part in used if (op.operation.name, part) != (_STORE, "out")]
        sources: dict[tuple[int, str], list[int]] = {}
        for place, (op, part) in enumerate(own):
            for reader in op.readers if part == "out" else ():
                sources.setdefault((reader.operation.position, part), []).append(place)
        buffers = (self._buffer(op, part, sources.get((op.operation.position, part), ())) for op, part in own)
        ends = (op.numbers[f"{part}_addr"] + op.numbers[f"{part}_size"] for op, part in used)
        return GroupFacts(
            name=self._group.layer or f"group at line {self._group.line}",
            step=self._step,
            line=self._group.line,
            op_count=len(self._ops),
            slices=self._slices,
            timesteps=self._timestep_count,
            loaded_bytes=self.loaded_bytes,
            stored_bytes=self.stored_bytes,
            local_bytes=max(ends, default=0),
            buffers=tuple(buffers) if len(own) <= most_buffers else (),
        )

    def _buffer(self, op: _LocalOp, part: str, operands: Sequence[int]) -> LocalBuffer:
        operation = op.operation
        kind = operation.types[0] if operation.types else None
        first = last = op.timestep
        held = part == "out" and self._is_held(operation)
        if held:
            first, last = 0, self._timestep_count - 1
        elif part == "out" and op.readers:
            last = max(op.readers, key=lambda reader: (reader.numbers["stage"], reader.timestep)).timestep
        value = one_line(operation.results[0], 60) if operation.results else ""
        return LocalBuffer(
            name=operation.layer or value,
            value=value,
            location=alias_of(operation.location),
            line=operation.line,
            op=one_line(operation.name, 60),
            shape=kind.shape_text if kind else "",
            dtype=kind.dtype if kind else "",
            role=self._role(op) if part == "out" else "scratch",
            address=op.numbers[f"{part}_addr"],
            size_bytes=op.numbers[f"{part}_size"],
            first_timestep=first,
            last_timestep=last,
            operands=tuple(operands[:16]),
            held=held,
        )

    def _role(self, op: _LocalOp) -> LocalRole:
        if op.operation.name == _LOAD:
            return "weight" if op.operation.position in self._weights else "loaded"
        return "stored" if any(reader.operation.name == _STORE for reader in op.readers) else "computed"

    def _is_held(self, operation: Operation) -> bool:
        if operation.name != _LOAD or not self._slices or self._unrolled:
            return False
        return all(len(integers(axis)) < 2 for axis in _SLICES.findall(operation.attributes.group_info()))

    def _traffic(self, name: str) -> int | None:
        total = 0
        for operation, info in self._infos:
            if operation.name == name:
                kind = operation.types[0] if operation.types else None
                if kind is None or kind.bits is None:
                    return None
                slices = tuple(_SLICES.findall(info))
                if (moved := _moved_bytes(slices, kind.bits, kind.size_bytes, self._unrolled)) is None:
                    return None
                total += moved
        return total if total <= ADDRESS_SPACE else None


@lru_cache(maxsize=4096)
def _moved_bytes(slices: tuple[str, ...], bits: int, whole_bytes: int | None, unrolled: bool) -> int | None:
    """Over all of an op's slices, so rows that two slices both need count twice."""
    axes = [extents for extents in map(integers, slices) if extents]
    if not axes:
        return whole_bytes
    if unrolled and any(len(set(extents)) > 1 for extents in axes):
        return None  # This op moves one of the slices, and they differ.
    elements = math.prod(extents[0] if unrolled else sum(extents) for extents in axes)
    return (elements * bits + 7) // 8 if elements >= 0 else None


def _timesteps(flow: Sequence[int]) -> dict[int, int]:
    """By op id. A negative number opens a timestep."""
    timestep_of, timestep = {}, -1
    for entry in flow:
        if entry < 0:
            timestep += 1
        elif timestep >= 0:
            timestep_of[entry] = timestep
    return timestep_of
