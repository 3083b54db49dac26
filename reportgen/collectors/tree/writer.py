"""Writes a dump from the packer's live input and output."""

import os
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from reportgen.collectors.tree.masks import forms
from reportgen.collectors.tree.masks.live import is_block_mask, live_mask
from reportgen.collectors.tree.trie import children_of, is_trie_node
from reportgen.files import write_atomically


def write_dump(
    directory: str | os.PathLike[str],
    input_data: Mapping[str, Any],
    output: Any,
    *,
    call: int | None = None,
    rank: int | None = None,
    masks: Iterable[Any] | None = None,
) -> Path:
    """Writes `call{N}_rank{R}.pt` and its trie file, and returns the path of the first.

    `output` is what `build_packed_tree_batch(input_data, …)` returned, or its list `mbs`; neither is changed.
    `call` defaults to one past this rank's last dump in the directory, and `rank` to the process's own.
    `masks` gives the mask of each micro-batch: a dense or sparse tensor, an array, a BlockMask, or the dict
    that `build_tree_attn_kwargs` returns. Without it, the masks that the micro-batches hold are written.
    """
    import torch

    folder = Path(directory)
    folder.mkdir(parents=True, exist_ok=True)
    if rank is None:
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if distributed else int(os.environ.get("RANK", "0"))
    path = folder / f"call{_next_call(folder, rank) if call is None else call}_rank{rank}.pt"
    batches = list(getattr(output, "mbs", output))
    roots = [batch.get("trie_node") for batch in batches]
    if not all(map(is_trie_node, roots)):
        raise ValueError("each micro-batch must hold its root as `trie_node`; pass the tree packer's output")

    savable = _Savable()
    inputs = savable.items(input_data)
    if missing := [key for key in ("input_ids", "attention_mask") if not torch.is_tensor(inputs.get(key))]:
        raise ValueError(f"input_data has no tensor `{missing[0]}`; pass the batch that the packer was given")

    if masks is None:
        stored = [_held_mask(batch) for batch in batches]
    else:
        # One at a time, so that a generator's masks need not all be on the device at once.
        stored = [_stored_mask(forms.unwrapped(mask)) for mask in masks]
        if len(stored) != len(batches):
            raise ValueError(f"masks must hold one for each micro-batch: {len(batches)}, not {len(stored)}")
    saved = [
        _saved_batch(batch, mask, input_data, savable) for batch, mask in zip(batches, stored, strict=True)
    ]
    typed = os.environ.get("AREAL_FLEX_ATTENTION_BLOCK_SIZE", "").strip()
    block_size = int(typed) if typed.isdecimal() else None
    partial = path.with_name(f".{path.name}.tmp")
    try:
        with partial.open("wb") as file:
            torch.save({"input_data": inputs, "output_mbs": saved, forms.BLOCK_SIZE_KEY: block_size}, file)
        write_atomically(path.with_name(f"{path.stem}_trie.pkl"), pickle_tries(roots))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def _as_tensor(value: Any) -> Any:
    """A torch tensor, or None if the value is neither a tensor nor an array of numbers."""
    import torch

    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        # torch refuses negative strides and a foreign byte order, and warns about read-only arrays.
        return torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))
    return value.detach() if torch.is_tensor(value) else None


class _Savable:
    """Copies of tensors, plain values and their containers. Other objects may not survive pickling."""

    def __init__(self) -> None:
        # By id, so that what the micro-batches share is stored once. Holding the original keeps its id unique.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def items(self, values: Mapping[Any, Any]) -> dict[Any, Any]:
        copies = {key: self._copy(value) for key, value in values.items() if isinstance(key, str | int)}
        return {key: copy for key, copy in copies.items() if copy is not None or values[key] is None}

    def _copy(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        if isinstance(value, int | float | str | None):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, None  # What a container that holds itself finds.
            if isinstance(value, list | tuple):
                copy: Any = list(map(self._copy, value))
            elif (fields := forms.fields_of(value)) and not is_trie_node(value):
                copy = self.items(fields)
            else:
                copy = _as_tensor(value)
            self._copies[id(value)] = value, copy
        return self._copies[id(value)][1]


def _saved_batch(
    batch: Mapping[str, Any], mask: Any, input_data: Mapping[str, Any], savable: _Savable
) -> dict[str, Any]:
    # The packer copies a numpy array whole, even a per-token one. Saved as a tensor, it would look unpacked.
    left_out = {
        key
        for key, value in batch.items()
        if value is input_data.get(key) and isinstance(value, np.ndarray)
        if value.shape == tuple(input_data["input_ids"].shape)
    }
    left_out.update(forms.mask_keys(batch))
    saved = savable.items({key: value for key, value in batch.items() if key not in left_out})
    return saved if mask is None else {**saved, "attention_mask": mask}


def _held_mask(batch: Mapping[str, Any]) -> Any:
    mask = forms.find_mask(batch)
    if mask is None or callable(mask):
        mask = next(filter(is_block_mask, batch.values()), None)
    try:
        return _stored_mask(mask)
    except ValueError:
        # Training goes on, and the report says that this mask could not be read.
        return type(mask).__name__


def _stored_mask(mask: Any) -> Any:
    """The mask as data that can be read back without running code."""
    if mask is None:
        return None
    if all(name in forms.fields_of(mask) for name in forms.TRITON_FIELDS):
        return {name: _as_tensor(forms.fields_of(mask)[name]).cpu() for name in forms.TRITON_FIELDS}
    if is_block_mask(mask) or hasattr(mask, "tocsr"):
        live = live_mask(mask)
        bits = np.concatenate([live.rows(band) for band in forms.bands(live.size)])
        return {
            forms.BITS_KEY: _as_tensor(bits),
            forms.BLOCK_SIZE_KEY: getattr(mask, forms.BLOCK_SIZE_KEY, None),
        }
    if (tensor := _as_tensor(np.asarray(mask) if isinstance(mask, list | tuple) else mask)) is None:
        raise ValueError(
            "a mask must be a tensor, an array, a BlockMask or the dict that `build_tree_attn_kwargs` returns, "
            f"but this is a {type(mask).__name__} that holds none of them"
        )
    if str(tensor.layout) == "torch.strided":  # Copying from a device would store a copy for each head.
        tensor = forms.first_of_repeats(tensor, tensor.stride())
    return tensor.cpu()


def _next_call(folder: Path, rank: int) -> int:
    names = (re.fullmatch(rf"call([0-9]+)_rank{rank}\.pt", path.name) for path in folder.iterdir())
    return 1 + max((int(name[1]) for name in names if name), default=0)


class _ShellPickler(pickle.Pickler):
    """Writes each trie node as a new object with no fields."""

    def reducer_override(self, value: Any) -> Any:
        return value.__reduce_ex__(2)[:2] if is_trie_node(value) else NotImplemented


def pickle_tries(roots: Sequence[Any]) -> bytes:
    """An ordinary pickle of the list. `pickle.dumps` would overflow the stack on a chain of 200 nodes.

    The nodes are created empty first, so that the fields of each need only refer to the others.
    """
    nodes = {id(root): root for root in roots}
    pending = list(roots)
    while pending:
        unseen = [child for child in children_of(pending.pop()) if id(child) not in nodes]
        nodes.update((id(child), child) for child in unseen)
        pending += unseen
    stream = BytesIO()
    pickler = _ShellPickler(stream, protocol=2)

    def push(value: object, then: bytes = b"") -> None:
        pickler.dump(value)
        stream.seek(-len(pickle.STOP), os.SEEK_END)
        stream.truncate()
        stream.write(then)

    push(list(nodes.values()), then=pickle.POP)
    for node in nodes.values():
        push(node)
        push(node.__reduce_ex__(2)[2], then=pickle.BUILD + pickle.POP)
    pickler.dump(list(roots))
    return stream.getvalue()
