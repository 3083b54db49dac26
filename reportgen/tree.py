"""Tree packing from Python: text pictures of live tries and masks, and a dump for the report."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from reportgen.collectors.tree.density import Density
from reportgen.collectors.tree.facts import TrieShape
from reportgen.collectors.tree.shape import TokenDisplay, trie_shape
from reportgen.collectors.tree.trie import read_trie
from reportgen.collectors.tree.writer import write_dump
from reportgen.views.tree import terminal

__all__ = ["visualize_attention_mask", "visualize_forest", "visualize_trie", "write_dump"]

_BAND_ROWS = 128


def visualize_forest(tries: Iterable[Any], max_tokens_display: int = 5, *, ascii: bool | None = None) -> str:
    """A summary of these roots, then each trie. `ascii` defaults to what standard output can show."""
    return terminal.forest_text([_shape(root, max_tokens_display) for root in tries], _glyphs(ascii))


def visualize_trie(trie: Any, max_tokens_display: int = 5, *, ascii: bool | None = None) -> str:
    """A root `TrieNode`, or any object with its fields, as a text tree. Raises ValueError if it is not one."""
    return terminal.trie_text(_shape(trie, max_tokens_display), getattr(trie, "tree_id", 0), _glyphs(ascii))


def visualize_attention_mask(mask_tensor: Any, granularity: int = 128, *, ascii: bool | None = None) -> str:
    """A square tensor or array as shaded blocks, at most `granularity` per side. Non-zero counts as true.

    A tensor may be on any device. It is copied a band at a time.
    """
    if granularity < 1:
        raise ValueError(f"granularity is the most cells per side, so at least 1, not {granularity}")
    mask = mask_tensor if hasattr(mask_tensor, "shape") else np.asarray(mask_tensor)
    while len(mask.shape) > 2 and mask.shape[0] == 1:
        mask = mask[0]
    if len(mask.shape) != 2 or mask.shape[0] != mask.shape[1]:
        raise ValueError(f"an attention mask is square, but this has the shape {list(mask.shape)}")
    if not len(mask):
        return "Mask: empty"
    density = Density.for_picture(len(mask), granularity)
    for top in range(0, len(mask), _BAND_ROWS):
        band = mask[top : top + _BAND_ROWS] != 0
        density.add_band(top, band.cpu().numpy() if hasattr(band, "cpu") else np.asarray(band))
    return "Mask: " + terminal.mask_text(density.picture(dumped=True), _glyphs(ascii))


def _shape(root: Any, max_tokens_display: int) -> TrieShape:
    if max_tokens_display < 0:
        raise ValueError(f"max_tokens_display must not be negative, but is {max_tokens_display}")
    trie = read_trie(root)
    return trie_shape(trie, TokenDisplay(max_tokens_display), max_nodes=len(trie), max_paths=0)


def _glyphs(force_ascii: bool | None) -> terminal.Glyphs:
    return terminal.glyphs_for(getattr(sys.stdout, "encoding", None), force_ascii)
