"""Every value that a batch holds, at any depth, as a tensor under its path, such as `extra.scores[2]`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.archive import Archive
from reportgen.collectors.tree.masks.forms import fields_of, mask_keys
from reportgen.collectors.tree.tensors import ArrayData, Tensor, as_tensor
from reportgen.collectors.tree.trie import is_trie_node

NUMBERS, TEXT = "python", "text"
"""The `device` of a tensor that stands for Python numbers, and of one that holds hashes of strings."""
_BYTES_PER_VALUE = 512
_TOP_KEY = re.compile(r"[^.\[]*")


def top_key(path: str) -> str:
    return (found[0] if (found := _TOP_KEY.match(path)) else "") or path


class Flattener:
    """For one dump. Its micro-batches share the input's containers, which are walked only once."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._walked: dict[tuple[str, int], dict[str, Tensor]] = {}
        self._held_bytes = 0

    def others(self, batch: Mapping[Any, Any]) -> dict[str, Tensor]:
        """Without the tokens, positions and masks, which have checks of their own."""
        checked_elsewhere = {"input_ids", "position_ids", *mask_keys(batch)}
        found: dict[str, Tensor] = {}
        for key, value in batch.items():
            if isinstance(key, str) and key not in checked_elsewhere:
                if (key, id(value)) not in self._walked:
                    self._walked[key, id(value)] = dict(self._walk(key, value, ()))
                found |= self._walked[key, id(value)]
        self._hold(64 * len(found))
        return found

    def _hold(self, size_bytes: int) -> None:
        self._held_bytes += size_bytes
        self._archive.check_memory(self._held_bytes, "the size of its nested values")

    def _walk(self, path: str, value: object, within: tuple[int, ...]) -> Iterator[tuple[str, Tensor]]:
        if id(value) in within or is_trie_node(value):
            return
        self._archive.limits.check("nesting", len(within), f"{self._archive.name}: the nesting of its values")
        items = value if isinstance(value, list | tuple) else None
        self._hold(_BYTES_PER_VALUE + len(path) + 8 * len(items or ()))
        if tensor := as_tensor(value) or _plain(
            [value] if items is None else items, is_list=items is not None
        ):
            yield path, tensor
            return
        if items is not None:
            # A list that has lost or gained an item then has the wrong shape.
            yield path, _from_array(np.zeros(len(items), np.uint8), TEXT)
        for place, (key, item) in enumerate(fields_of(value).items() if items is None else enumerate(items)):
            step = f".{key}" if isinstance(key, str) else f"[{key if isinstance(key, int) else place}]"
            yield from self._walk(path + step, item, (*within, id(value)))


def _plain(values: Sequence[Any], *, is_list: bool) -> Tensor | None:
    """None unless all of them are numbers, or all are strings."""
    kinds = set(map(type, values))
    if kinds <= {bool, int, float}:
        array, device = np.array(values), NUMBERS
        if array.dtype == object:  # An integer beyond 64 bits.
            array = np.array([value if type(value) is float else float(hash(value)) for value in values])
    elif kinds == {str}:
        hashes = {text: sha256(text.encode(errors="surrogatepass")).digest()[:8] for text in set(values)}
        array, device = np.frombuffer(b"".join(map(hashes.__getitem__, values)), np.int64), TEXT
    else:
        return None
    tensor = _from_array(array, device)
    return tensor if is_list else replace(tensor, shape=(), strides=())


def _from_array(array: NDArray[Any], device: str) -> Tensor:
    data = ArrayData(array.astype(array.dtype.newbyteorder("<")).tobytes(), "<")
    return Tensor("", array.dtype.name, device, 0, array.shape, (1,), data)
