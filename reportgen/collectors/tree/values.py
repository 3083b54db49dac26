"""Compares the other tensors of the micro-batches, such as `loss_mask` and `logprobs`, with the input.

AReaL packs a tensor that has the shape of `input_ids`: a micro-batch holds the values of its tree's rows end
to end, in order of sequence id, and shared prefixes are repeated. It copies every other value whole, and so
also whatever lies in a dict or a list.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from reportgen.collectors.tree.archive import is_readable
from reportgen.collectors.tree.dump import Dump, Fingerprint
from reportgen.collectors.tree.facts import Fault, FaultKind, Ids, MicroBatch
from reportgen.collectors.tree.nested import NUMBERS, TEXT, top_key
from reportgen.collectors.tree.tensors import Tensor
from reportgen.collectors.tree.trie import Integers, Trie, ids_of, rows_through
from reportgen.core.text import code, one_line

Values = NDArray[Any]


class _TreeRows(NamedTuple):
    ids: Integers
    """The tree's sequences, in rising order."""
    copied_padding: bool
    """The packer ignored left padding. That is already reported, so the same shift is expected here."""


@dataclass
class _WrongValues:
    count: int = 0
    rows: list[Integers] = field(default_factory=list)
    example: str = ""


class _Chunk(NamedTuple):
    """A part of a micro-batch's tensor. The first axis of each array is a token, or a row of a copy."""

    start: int
    found: Values
    expected: Values | None
    sequences: Integers | None = None
    tokens: Integers | None = None
    """Each entry's place in its sequence."""
    used: NDArray[np.bool_] | None = None
    """False in the padding of a copy, where any value is harmless."""
    is_text: bool = False


class ValueCheck:
    def __init__(self, dump: Dump, fingerprint: Fingerprint, show_values: bool) -> None:
        self._archive, self._dump, self._fingerprint = dump.archive, dump, fingerprint
        self._show_values = show_values
        self._faults: dict[int, list[Fault]] = defaultdict(list)
        self.checked_keys: set[str] = set()
        self.unchecked_keys: set[str] = set()
        self._sources: dict[bool, Values] = {}

    def run(self, checked: Sequence[MicroBatch], tries: Sequence[Trie]) -> list[MicroBatch]:
        """Adds its faults to theirs. Without tries, per-token tensors are only searched for NaN and infinity."""
        trees = [
            _TreeRows(rows_through(trie), any(fault.kind == "left_padding" for fault in batch.faults))
            for trie, batch in zip(tries, checked, strict=False)
        ]
        holders: dict[str, list[int]] = defaultdict(list)
        for tree, batch in enumerate(self._dump.batches):
            for key, tensor in batch.others.items():
                # A square tensor that the input lacks is another mask or a bias, where -inf is normal.
                if key in self._dump.others or tensor.shape[-2:] != (batch.size, batch.size):
                    holders[key].append(tree)
        held = set(map(top_key, holders))
        real = {tree for tree, rows in enumerate(trees) if len(rows.ids)}
        for key, source in self._dump.others.items():
            is_due = source.shape == self._dump.input_ids.shape or (
                top_key(key) != key and top_key(key) in held
            )
            if is_due and not real <= set(holders.get(key, ())):
                self.unchecked_keys.add(key)
        for key in sorted(holders):
            self._check_key(key, holders[key], trees)
        return [structs.replace(each, faults=(*each.faults, *self._faults[each.index])) for each in checked]

    def _check_key(self, key: str, holders: Sequence[int], trees: Sequence[_TreeRows]) -> None:
        source = self._dump.others.get(key)
        tensors = {tree: self._dump.batches[tree].others[key] for tree in holders}
        if not all(map(is_readable, filter(None, [source, *tensors.values()]))):
            self.unchecked_keys.add(key)
            return
        self.checked_keys.add(top_key(key))
        self._sources = {}
        if source:
            self._archive.admit(source, f"input_data.{one_line(key, 80)}")
        copies: set[Tensor] = set()
        for tree, tensor in tensors.items():
            # Every micro-batch holds the same copy, which is checked once.
            if tensor in copies:
                continue
            if tensor != source:
                self._archive.admit(tensor, f"output_mbs[{tree}].{one_line(key, 80)}")
            if source and self._is_packed(key, source, tensor):
                if trees:
                    self._check_packed(key, tree, tensor, source, trees[tree])
                else:
                    self._judge(key, tree, self._copy_chunks(tensor, None))
            elif source and source.shape != tensor.shape:
                self._wrong_shape(key, tree, tensor, source.shape, Ids())
            else:
                chunks = self._copy_chunks(tensor, source)
                # Replicas may differ in a name or a single number, such as their own rank.
                is_data = tensor.device != TEXT and bool(tensor.shape or not tensor.array)
                self._judge(
                    key, tree, self._recorded(key, chunks) if source and is_data and not copies else chunks
                )
                copies.add(tensor)

    def _is_packed(self, key: str, source: Tensor, tensor: Tensor) -> bool:
        """AReaL copies arrays, nested tensors and those with more axes, but another packer may flatten them."""
        per_token = source.shape[:2] == self._dump.input_ids.shape
        always = len(source.shape) == 2 and not source.array and top_key(key) == key
        return per_token and (always or tensor.shape != source.shape)

    def _check_packed(self, key: str, tree: int, tensor: Tensor, source: Tensor, rows: _TreeRows) -> None:
        sequences = self._dump.sequences
        lengths = sequences.lengths[rows.ids]
        shape = (int(lengths.sum()), *source.shape[2:])
        if (flat := tensor.squeezed(len(shape))).shape != shape:
            self._wrong_shape(key, tree, tensor, shape, ids_of(rows.ids))
            return
        expected = self._source_values(source, rows.copied_padding)
        starts = np.cumsum(lengths) - lengths

        def chunks() -> Iterator[_Chunk]:
            for part in flat.row_chunks():
                places = np.arange(part.start, part.stop)
                index = np.searchsorted(starts, places, side="right") - 1
                ids, tokens = rows.ids[index], places - starts[index]
                yield _Chunk(
                    part.start,
                    self._archive.read(flat, part),
                    expected[sequences.offsets[ids] + tokens],
                    ids,
                    tokens,
                )

        self._judge(key, tree, self._recorded(key, chunks()))

    def _source_values(self, source: Tensor, copied_padding: bool) -> Values:
        """The input's values without its padding, end to end like `Sequences.tokens`."""
        if copied_padding not in self._sources:
            dump = self._dump
            held_bytes = 8 * len(dump.sequences.tokens) * math.prod(source.shape[2:])
            self._archive.check_memory(held_bytes, "a tensor of input_data")
            pieces = []
            for part in source.row_chunks():
                kept = np.arange(source.shape[1]) < dump.sequences.lengths[part, None]
                if dump.sequences.displaced[part].any() and not copied_padding:
                    kept = self._archive.read(dump.valid, part) != 0
                pieces.append(self._archive.read(source, part)[kept])
            self._sources[copied_padding] = np.concatenate(pieces) if pieces else np.empty(0)
        return self._sources[copied_padding]

    def _copy_chunks(self, tensor: Tensor, source: Tensor | None) -> Iterator[_Chunk]:
        is_setting = not tensor.shape and tensor.device == NUMBERS
        is_text = TEXT in (tensor.device, source and source.device)
        if not tensor.shape:
            tensor = replace(tensor, shape=(1,), strides=(1,))
            source = source and replace(source, shape=(1,), strides=(1,))
        by_sequence = source is not None and tensor.shape[0] == len(self._dump.sequences)
        for part in tensor.row_chunks() if tensor.count else ():
            found = self._archive.read(tensor, part)
            expected = (
                None if source is None else found if source == tensor else self._archive.read(source, part)
            )
            used = None
            if tensor.shape[:2] == self._dump.input_ids.shape:
                used = (self._archive.read(self._dump.valid, part) != 0).reshape(
                    *found.shape[:2], *[1] * (found.ndim - 2)
                )
            if is_setting and expected is not None:  # Such as a limit that is switched off.
                used = ~np.isinf(found) | (found != expected)
            rows = np.arange(part.start, part.stop) if by_sequence else None
            yield _Chunk(part.start, found, expected, rows, used=used, is_text=is_text)

    def _recorded(self, key: str, chunks: Iterator[_Chunk]) -> Iterator[_Chunk]:
        for chunk in chunks:
            self._fingerprint.add(code(key), chunk.found)
            yield chunk

    def _judge(self, key: str, tree: int, chunks: Iterator[_Chunk]) -> None:
        wrong: dict[FaultKind, _WrongValues] = defaultdict(_WrongValues)
        for chunk in chunks:
            for kind, flags in _wrong_by_kind(chunk).items():
                if flags.any():
                    each = wrong[kind]
                    each.example = each.example or self._example(chunk, flags, kind)
                    each.count += int(np.count_nonzero(flags))
                    if chunk.sequences is not None:
                        each.rows.append(
                            np.unique(chunk.sequences[flags.reshape(len(flags), -1).any(axis=1)])
                        )
        for kind, each in wrong.items():
            sequences = ids_of(np.concatenate(each.rows)) if each.rows else Ids()
            self._add(kind, key, tree, each.count, sequences, each.example)

    def _add(self, kind: FaultKind, key: str, tree: int, count: int, sequences: Ids, example: str) -> None:
        self._faults[tree].append(
            Fault(kind, tree, count, None, None, sequences, key=one_line(key, 80), example=example)
        )

    def _example(self, chunk: _Chunk, flags: NDArray[np.bool_], kind: FaultKind) -> str:
        first = np.unravel_index(flags.argmax(), flags.shape)
        place = f"index {chunk.start + first[0]}"
        if chunk.tokens is not None and chunk.sequences is not None:
            place += f" (token {chunk.tokens[first[0]]} of #{chunk.sequences[first[0]]})"
        if kind != "value":
            return f"{place}, which holds {chunk.found[first]}"
        # A tensor such as `labels` holds tokens.
        if not self._show_values or chunk.is_text or chunk.expected is None:
            return place
        return f"{place}, which holds {chunk.found[first]!s} instead of {chunk.expected[first]!s}"

    def _wrong_shape(
        self, key: str, tree: int, tensor: Tensor, shape: tuple[int, ...], sequences: Ids
    ) -> None:
        self._fingerprint.add(code(key), np.array(tensor.shape))
        example = f"the shape {list(tensor.shape)} instead of {list(shape)}"
        self._add("shape", key, tree, max(math.prod(shape), 1), sequences, example)


def _wrong_by_kind(chunk: _Chunk) -> dict[FaultKind, NDArray[np.bool_]]:
    found, expected = chunk.found, chunk.expected
    not_finite = ~np.isfinite(found)
    copied = np.zeros_like(not_finite)
    wrong: dict[FaultKind, NDArray[np.bool_]] = {}
    if expected is not None:
        copied = (found == expected) | (np.isnan(found) & np.isnan(expected))
        wrong["value"] = ~copied & ~not_finite
    wrong |= {"not_finite": not_finite & ~copied, "not_finite_input": not_finite & copied}
    return wrong if chunk.used is None else {kind: flags & chunk.used for kind, flags in wrong.items()}
