"""Tree packing from Python: text pictures of live tries and masks, and a dump for the report."""

import sys
from collections.abc import Iterable
from typing import Any

from reportgen.collectors.tree.facts import TrieShape
from reportgen.collectors.tree.masks.check import MaskCheck
from reportgen.collectors.tree.masks.forms import unwrapped
from reportgen.collectors.tree.masks.live import live_mask
from reportgen.collectors.tree.trie import read_trie
from reportgen.collectors.tree.trim import TokenDisplay, trie_shape
from reportgen.collectors.tree.writer import write_dump
from reportgen.views.tree import terminal

__all__ = ["visualize_attention_mask", "visualize_forest", "visualize_trie", "write_dump"]


def visualize_forest(tries: Iterable[Any], max_tokens_display: int = 5, *, ascii: bool | None = None) -> str:
    """A summary of these roots, then each trie. `ascii` defaults to what standard output can show."""
    return terminal.forest_text([_shape(root, max_tokens_display) for root in tries], _glyphs(ascii))


def visualize_trie(trie: Any, max_tokens_display: int = 5, *, ascii: bool | None = None) -> str:
    """A root `TrieNode`, or any object with its fields, as a text tree. Raises ValueError if it is not one."""
    return terminal.trie_text(_shape(trie, max_tokens_display), getattr(trie, "tree_id", 0), _glyphs(ascii))


def visualize_attention_mask(mask_tensor: Any, granularity: int = 128, *, ascii: bool | None = None) -> str:
    """Draws a square mask as shaded blocks, at most `granularity` per side. A cell is true if it is not 0.

    It takes a dense or sparse tensor on any device, an array, a BlockMask, or a dict that holds one of them.
    """
    if granularity < 1:
        raise ValueError(f"granularity is the most cells per side, so at least 1, not {granularity}")
    mask = live_mask(unwrapped(mask_tensor))
    if not mask.size:
        return "Mask: empty"
    return "Mask: " + terminal.mask_text(MaskCheck(mask, None, granularity).picture, _glyphs(ascii))


def _shape(root: Any, max_tokens_display: int) -> TrieShape:
    if max_tokens_display < 0:
        raise ValueError(f"max_tokens_display must not be negative, but is {max_tokens_display}")
    trie = read_trie(root)
    return trie_shape(trie, TokenDisplay(max_tokens_display), max_nodes=len(trie), max_paths=0)


def _glyphs(force_ascii: bool | None) -> terminal.Glyphs:
    return terminal.glyphs_for(getattr(sys.stdout, "encoding", None), force_ascii)
