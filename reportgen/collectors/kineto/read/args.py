"""Columns from the `args` of many events at once, and the values behind those columns.

Some Kineto forks write every value as a string, even a list.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

import msgspec
import numpy as np

from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.read.events import Event, Events
from reportgen.collectors.kineto.read.trace import Seen, Tallies
from reportgen.core.redaction import with_short_source_paths
from reportgen.core.text import shorten, stored_name

_ENCODER = msgspec.json.Encoder()
# CUPTI's and ROCm's metrics, and the events of Linux perf.
_COUNTER = re.compile(
    r"[a-z0-9]+__\w+(\.\w+)+$|kineto__|(SQ|TCC|TCP|GRBM)_[A-Z]|(?i:(cpu[-_]|ref-|bus-)?cycles$|instructions$"
    r"|(cache|branch|l1|llc|dtlb|itlb)[-_\w]*(misses|references|loads|stores|instructions)$|branches$"
    r"|page[-_]?faults$|context[-_]switches$|stalled[-_]cycles)"
)
Dims = tuple[int, ...]
_ELEMENT_BYTES = {
    **dict.fromkeys(
        ("double", "long", "long int", "long long", "__int64", "int64", "uint64", "complexfloat"), 8
    ),
    **dict.fromkeys(("float", "int", "unsigned int", "uint32"), 4),
    **dict.fromkeys(("half", "bfloat16", "short", "short int"), 2),
    **dict.fromkeys(("byte", "char", "bool", "signed char", "unsigned char"), 1),
}
_TORCH_NAMES = {
    **dict.fromkeys(("long", "long int", "long long", "__int64"), "int64"),
    **dict.fromkeys(("short", "short int"), "int16"),
    **{"double": "float64", "float": "float32", "half": "float16", "int": "int32", "unsigned int": "uint32"},
    **{"signed char": "int8", "char": "int8", "unsigned char": "uint8", "byte": "uint8"},
    **{"complex<float>": "complex64", "complex<double>": "complex128"},
}


class Index(dict[Any, int]):
    """Numbers things in the order of their first appearance."""

    def __missing__(self, key: Any) -> int:
        self[key] = number = len(self)
        return number

    def of(self, keys: Iterable[Any]) -> Array:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _ENCODER.encode(value).decode()


def _short_text(value: Any, limit: int) -> str:
    return shorten(with_short_source_paths(as_text(value)), limit)


def _name(event: Event) -> str:
    return stored_name(with_short_source_paths(event.name))


@lru_cache(maxsize=4096)
def _is_counter(key: str) -> bool:
    return len(key) < 200 and _COUNTER.match(key) is not None


class Args:
    """The `args` of events of one table. What is never asked for is `unknown`."""

    def __init__(self, events: Events, details: Index) -> None:
        self._events = events
        self._args = [event.args for event in events.patterns]
        self._details = details
        self._present: set[str] = set().union(*self._args)
        self._asked: set[str] = set()

    def _column(self, key: str, default: Any) -> list[Any]:
        self._asked.add(key)
        if key not in self._present:
            return [default] * len(self._args)
        return list(map(dict.get, self._args, repeat(key), repeat(default)))

    def integers(self, key: str, default: int = -1) -> Array:
        if key not in self._present:
            return np.full(len(self._events), default, np.int64)
        return self._events.integers(self._column(key, default), default)

    def text(self, key: str) -> Array:
        if key not in self._present:
            return np.zeros(len(self._events), np.int32)
        return self._events.column(self._details.of(map(as_text, self._column(key, ""))))

    def json(self, *keys: str) -> Array:
        """The values of several keys as one JSON list, or nothing where all are missing."""
        if self._present.isdisjoint(keys):
            return np.zeros(len(self._events), np.int32)
        rows = list(zip(*(self._column(key, None) for key in keys), strict=True))
        self._details.setdefault(_ENCODER.encode([None] * len(keys)), 0)
        return self._events.column(self._details.of(_ENCODER.encode_lines(rows).splitlines()))

    def json_where(self, needed: str, *keys: str) -> Array:
        """Like `json`, for the few events that have the key `needed`. The keys stay `unknown`."""
        column = np.zeros(len(self._args), np.int32)
        if needed in self._present:
            rows = [row for row, args in enumerate(self._args) if needed in args]
            column[rows] = self._details.of(
                _ENCODER.encode([*map(self._args[row].get, keys)]) for row in rows
            )
        return self._events.column(column)

    def unknown(self, ignored: frozenset[str], tallies: Tallies, keep: bool) -> Array:
        """Tallies the keys that are left, and with `keep` gives each event's as `key=value` text."""
        extra = np.zeros(len(self._args), np.int32)
        unknown = self._present - self._asked - ignored
        # Most events repeat the values of an earlier one, so each distinct set is turned into text once.
        known: dict[bytes, tuple[list[Seen], int]] = {}
        counted: Counter[tuple[str, str, float]] = Counter()
        may_count = {key for key in unknown if _is_counter(key)}
        for row, times in enumerate(self._events.counts if unknown else ()):
            event = self._events.patterns[row]
            if unknown.isdisjoint(event.args):
                continue
            own = {key: value for key, value in event.args.items() if key in unknown}
            if may_count or event.cat == "cuda_profiler_range":
                own = {key: value for key, value in own.items() if not _counted(event, key, times, counted)}
            if (found := known.get(text := _ENCODER.encode((event.cat, own)))) is None:
                pairs = (f"{key}={_short_text(value, 120)}" for key, value in islice(own.items(), 20))
                noted = [_note(event, key, tallies) for key in own]
                found = known[text] = (
                    noted,
                    self._details[shorten(", ".join(pairs), 600)] if keep and own else 0,
                )
            for seen in found[0]:
                seen.count += times
            extra[row] = found[1]
        for (name, key, value), times in counted.items():
            tallies.count((name, key), times, times * value)
        return self._events.column(extra)


def _counted(event: Event, key: str, times: int, counted: Counter[tuple[str, str, float]]) -> bool:
    if event.cat == "cuda_profiler_range" or _is_counter(key):
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(value := float(event.args[key])) and abs(value) < 1e30:
                counted[_name(event), stored_name(key), value] += times
                return True
    return False


def _note(event: Event, key: str, tallies: Tallies) -> Seen:
    place = (shorten(event.cat, 100), stored_name(key))
    seen = tallies.arguments.get(place) or tallies.arguments.setdefault(place, Seen(_name(event)))
    if seen.wants_values:
        seen.note(_short_text(event.args[key], 80))
    return seen


def parsed(detail: str, length: int) -> list[Any]:
    """One of the JSON lists that `Args.json` makes."""
    return list(msgspec.json.decode(detail)) if detail else [None] * length


def listed(value: Any) -> list[Any]:
    if isinstance(value, str) and value.startswith("["):
        for text in (value, value.replace("'", '"').replace("True", "true").replace("False", "false")):
            with suppress(msgspec.DecodeError, RecursionError):
                return list(msgspec.json.decode(text))
    return value if isinstance(value, list) else []


def dims(value: Any) -> Dims | None:
    """Of one tensor. None for a list of tensors, or anything else."""
    sound = (
        isinstance(value, list)
        and len(value) <= 25
        and all(type(size) is int and 0 <= size < 2**40 for size in value)
    )
    return tuple(value) if sound else None


def type_name(value: Any) -> str:
    return str(value).removeprefix("c10::").lower()[:40]


def dtype_name(value: Any) -> str:
    """torch's name for a type that the trace writes as C++ does."""
    name = type_name(value)
    return _TORCH_NAMES.get(name, name)


def element_bytes(dtype: Any) -> int | None:
    name = type_name(dtype)
    return 1 if name.startswith("float8") else _ELEMENT_BYTES.get(name)


def is_contiguous(shape: Dims, strides: Dims) -> bool:
    """As `Tensor.is_contiguous`."""
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return 0 in shape
        expected *= size
    return True
