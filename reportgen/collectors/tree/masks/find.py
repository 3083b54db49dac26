"""Finds the mask among the values of a micro-batch, whether they are live or unpickled."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from reportgen.core.unpickle import Placeholder

MASK_KEYS = (
    "tree_triton_data",
    "triton_data",
    "tree_block_mask",
    "block_mask",
    "tree_attn_meta",
    "attention_mask",
    "full_attention",
)
"""The names that AReaL's engines and Hugging Face models use. AReaL's kernels prefer them in this order."""
BITS_KEY = "mask_bits"
"""`write_dump` stores a BlockMask in a dict under this key, with eight cells in each byte."""
BLOCK_SIZE_KEY = "BLOCK_SIZE"
"""The field of a BlockMask. `write_dump` stores it beside the bits, and beside the batches."""
TRITON_FIELDS = ("packed_mask", "kv_indices", "kv_offsets")
_MAX_DEPTH = 3


def fields_of(value: object) -> Mapping[Any, Any]:
    """The items of a dict, or the fields of a dataclass or an unpickled object. Otherwise it is empty."""
    if isinstance(value, Placeholder):
        value = value.state
    elif is_dataclass(value):
        value = getattr(value, "__dict__", None)
    return value if isinstance(value, Mapping) else {}


def mask_keys(values: Mapping[Any, Any]) -> list[str]:
    """The keys that may hold the mask: the known names, then dicts of attention arguments."""
    others = [
        key
        for key, value in values.items()
        if isinstance(key, str)
        and key not in MASK_KEYS
        and ("attn" in key or "attention" in key or "kwargs" in key)
        if any(name in fields_of(value) for name in MASK_KEYS)
    ]
    return [key for key in MASK_KEYS if key in values] + others[: len(MASK_KEYS)]


def find_mask(values: Mapping[Any, Any], depth: int = 0) -> Any:
    """The mask that attention would use, or None."""
    masks = (unwrapped(values[key], depth + 1) for key in mask_keys(values))
    return next((mask for mask in masks if mask is not None), None)


def unwrapped(value: object, depth: int = 0) -> Any:
    """The mask inside a dict of attention arguments. Any other value is returned as it is."""
    fields = fields_of(value)
    return find_mask(fields, depth) if depth < _MAX_DEPTH and mask_keys(fields) else value
