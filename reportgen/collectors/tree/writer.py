"""Writes a dump from the packer's live input and output."""

import os
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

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
    `masks` gives a dense mask for each micro-batch, for a packer that keeps none.
    """
    import numpy as np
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

    def savable(values: Mapping[str, Any]) -> dict[str, Any]:
        # Anything else, such as a BlockMask with its closure, may not survive pickling.
        kept: dict[str, Any] = {}
        for key, value in values.items():
            if torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
                kept[key] = torch.as_tensor(value).detach()
            elif key == "attention_mask" and isinstance(value, Mapping):
                kept[key] = savable(value)
            elif isinstance(value, int | float | str | None):
                kept[key] = value
        return kept

    inputs = savable(input_data)
    if missing := [key for key in ("input_ids", "attention_mask") if not torch.is_tensor(inputs.get(key))]:
        raise ValueError(f"input_data has no tensor `{missing[0]}`; pass the batch that the packer was given")

    saved = [savable(batch) for batch in batches]
    if masks is not None:
        dense = [torch.as_tensor(mask).detach().cpu() for mask in masks]
        if len(dense) != len(saved):
            raise ValueError(f"masks must hold one for each micro-batch: {len(saved)}, not {len(dense)}")
        for batch, mask in zip(saved, dense, strict=True):
            batch["attention_mask"] = mask
    partial = path.with_name(f".{path.name}.tmp")
    try:
        with partial.open("wb") as file:
            torch.save({"input_data": inputs, "output_mbs": saved}, file)
        write_atomically(path.with_name(f"{path.stem}_trie.pkl"), pickle_tries(roots))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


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
