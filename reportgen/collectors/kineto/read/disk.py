"""Keeps the columns of a large trace in temporary files, so that only those in use take memory.

Such a column is still an ordinary array, on a mapping of its file. A trace of usual size never gets here.
"""

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from reportgen.collectors.kineto.read.arrays import Array
from reportgen.errors import ReportgenError, reason

LARGE_BYTES = 6 << 20
_FEW = 32
"""A longer list or dict holds names or rows, not columns."""
_mappings: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()
"""By id. Unlike a weak set, it can be listed while another thread adds to it."""


class Growing:
    """A column that is written in parts. One of a single value, as most are without shapes or stacks, takes no room."""

    def __init__(self) -> None:
        self._value, self._alike, self._length = np.zeros(0), 0, 0
        """Its first value, and how many rows have that before the first part that differs."""
        self._rest = tempfile.SpooledTemporaryFile(LARGE_BYTES)  # noqa: SIM115

    def __len__(self) -> int:
        return self._length

    def add(self, part: Array) -> None:
        if not self._length:
            self._value = part[:1].copy()
        if self._alike == self._length and (part == self._value).all():
            self._alike += len(part)
        else:
            with _writing():
                self._rest.write(part.astype(self._value.dtype, copy=False).data)
        self._length += len(part)

    def whole(self) -> Array:
        if self._alike == self._length:
            return np.broadcast_to(self._value, self._length)
        column = np.empty(self._length, self._value.dtype)
        column[: self._alike] = self._value
        with _writing():
            self._rest.seek(0)
        self._rest.readinto(column[self._alike :].data)
        return column

    def close(self) -> None:
        self._rest.close()


def on_disk(column: Array) -> Array:
    """The same column. If it is large, a file holds it."""
    if column.nbytes < LARGE_BYTES or not any(column.strides) or isinstance(column.base, mmap.mmap):
        return column
    with _writing(), tempfile.TemporaryFile() as file:
        file.write(np.ascontiguousarray(column).data)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0)
    _mappings[id(mapping)] = mapping
    column.flags.writeable = False  # Whoever still holds it would write to a copy that nobody reads.
    return np.ndarray(column.shape, column.dtype, mapping)


def uses_disk() -> bool:
    return bool(_mappings)


def set_aside(holder: object) -> None:
    """Between two stages: moves the large columns in `holder` to disk, and frees the memory of all that are there."""
    if uses_disk():
        _moved(holder, {})
        # The pages stay in the system's file cache for as long as it has room, so the next use is quick.
        for reference in _mappings.valuerefs():
            if (mapping := reference()) and hasattr(mmap, "MADV_DONTNEED"):
                mapping.madvise(mmap.MADV_DONTNEED)


class InStages:
    """For a class that computes one column after another. Each assignment ends a stage."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        set_aside(self)


def _moved(value: Any, seen: dict[int, tuple[Any, Any]]) -> Any:
    """Objects, lists and dicts are changed in place. `seen` holds each value before and after, by its id."""
    if id(value) in seen:
        return seen[id(value)][1]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return seen.setdefault(id(value), (value, on_disk(value)))[1]
    if isinstance(value, tuple) and len(value) <= _FEW:
        return getattr(value, "_make", tuple)(_moved(each, seen) for each in value)
    seen[id(value)] = (value, value)
    is_ours = type(value).__module__.startswith("reportgen.collectors.kineto.") and hasattr(value, "__dict__")
    if is_ours or (isinstance(value, dict | list) and len(value) <= _FEW):
        held = vars(value) if is_ours else value
        for key in range(len(held)) if isinstance(held, list) else list(held):
            held[key] = _moved(held[key], seen)
    return value


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReportgenError(
            f"A trace this large is kept in temporary files, and one could not be written ({reason(error)}); "
            "set TMPDIR to a folder with room for 100 MB and 100 bytes an event."
        ) from None
