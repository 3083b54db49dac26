"""Grouping and look-ups on columns. A row number of -1 means none."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def us(nanoseconds: float) -> float:
    return round(float(nanoseconds) / 1000, 3)


def pick(column: Array, rows: Array, none: float = -1) -> Array:
    """`column[rows]`, with `none` where there is no row."""
    return np.where(rows >= 0, column[rows], none) if len(column) else np.full(len(rows), none)


def sums(groups: Array, values: Array | None, count: int) -> Array:
    """The sum, or without values the size, of each of `count` groups."""
    return np.bincount(np.add(groups, 1, dtype=np.intp), values, count + 1)[1:]


def maxima(groups: Array, values: Array, count: int) -> Array:
    highest = np.zeros(count, values.dtype)
    np.maximum.at(highest, groups, values)
    return highest


def grouped(*columns: Array) -> tuple[Array, Array]:
    """For the distinct combinations of small whole numbers: the first row of each, and each row's group."""
    key = np.add(columns[0], 1, dtype=np.int64)
    for index, column in enumerate(columns[1:]):
        if index:
            key = _distinct(key)[1]
        key *= int(column.max(initial=0)) + 2
        key += column
        key += 1
    return _distinct(key)


def _distinct(key: Array) -> tuple[Array, Array]:
    if (size := int(key.max(initial=0)) + 1) > 4 * len(key) + 4096:
        return np.unique(key, return_index=True, return_inverse=True)[1:]
    first = np.full(size, len(key))
    np.minimum.at(first, key, np.arange(len(key)))
    used = first < len(key)
    return first[used], (np.cumsum(used) - 1)[key]


def heaviest(groups: Array, labels: Array, weights: Array, count: int) -> Array:
    """For each group, the label with the most weight."""
    if not (known := labels >= 0).all():
        groups, labels, weights = groups[known], labels[known], weights[known]
    first, pair = grouped(groups, labels)
    lightest_first = first[np.argsort(sums(pair, weights, len(first)), kind="stable")]
    best = np.full(count, -1)
    best[groups[lightest_first]] = labels[lightest_first]
    return best


def largest(values: Array, most: int) -> list[int]:
    """Rows, the largest first."""
    rows = np.arange(len(values))
    if 0 < most < len(values) and values.dtype.kind == "i":
        rows = np.flatnonzero(values >= np.partition(values, -most)[-most])
    return list(rows[np.argsort(-values[rows], kind="stable")[:most]].tolist())


def find(keys: Array, wanted: Array) -> Array:
    """The last row that has each wanted key. Negative keys match nothing."""
    order = np.argsort(keys, kind="stable")
    rows = pick(order, np.searchsorted(keys[order], wanted, "right") - 1)
    return np.where((wanted >= 0) & (pick(keys, rows) == wanted), rows, -1)


def runs(column: Array) -> Iterator[tuple[int, slice]]:
    """Each stretch of equal values."""
    edges = [0, *(np.flatnonzero(column[1:] != column[:-1]) + 1).tolist(), len(column)]
    for low, high in pairwise(edges) if len(column) else ():
        yield int(column[low]), slice(low, high)


def members(column: Array) -> Iterator[tuple[int, Array]]:
    """Each value with its rows."""
    # numpy sorts numbers of two bytes in linear time.
    is_small = column.dtype.kind == "i" and max(-column.min(initial=0), column.max(initial=0)) < 2**15
    order = np.argsort(column.astype(np.int16) if is_small else column, kind="stable")
    return ((value, order[rows]) for value, rows in runs(column[order]))
