"""Tree-packing dumps from AReaL: are they right, and what does the packing waste?"""

from reportgen.collector import Collector, MetricSpec, lazy
from reportgen.collectors.tree.facts import TreeFacts
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.sources import input_files, named_like_a_dump, recognise
from reportgen.model import Better


def _count(label: str, better: Better, meaning: str, key: bool = False) -> MetricSpec:
    # Revision 2 counts replicas once, and the faults of nested values too.
    return MetricSpec(label, "count", better, meaning, key, revision=2)


METRICS = {
    "mask_wrong_cells": _count(
        "Wrong mask cells", "lower", "Cells of the dumped masks that differ from the trie's.", True
    ),
    "wrong_positions": _count(
        "Wrong position ids", "lower", "Position ids that are not their token's depth."
    ),
    "wrong_tokens": _count(
        "Wrong tokens", "lower", "Positions whose packed or trie token is not the input's."
    ),
    "wrong_values": _count(
        "Wrong values", "lower", "Other values, such as those of `loss_mask`, that differ from the input's."
    ),
    "not_finite_values": _count(
        "Values not finite", "lower", "NaN and infinite values in the micro-batches."
    ),
    "effective_ratio": MetricSpec(
        "Effective gain",
        "ratio",
        "higher",
        "Input tokens over computed tokens, which include padding and dummy trees.",
        True,
    ),
    "compression_ratio": MetricSpec(
        "Compression", "ratio", "higher", "Input tokens over packed tokens. It leaves out padding."
    ),
    "input_tokens": _count("Input tokens", None, "Tokens of all sequences before packing.", True),
    "packed_tokens": _count("Packed tokens", "lower", "Tokens in the trees, where a shared one counts once."),
    "saved_tokens": _count("Saved tokens", "higher", "Input tokens minus packed tokens."),
    "padded_tokens": _count(
        "Computed tokens", "lower", "What the device computes: packed tokens, padding and dummy trees.", True
    ),
    "ideal_packed_tokens": _count(
        "Ideal packed tokens", "lower", "Packed tokens if each dump were a single tree."
    ),
    "all_lost_tokens": _count(
        "Sharing lost", "lower", "Tokens computed again, in another tree or on another rank.", True
    ),
    "lost_tokens": _count(
        "Sharing lost within ranks", "lower", "Tokens computed again because a prefix lies in several trees."
    ),
    "lost_between_ranks_tokens": _count(
        "Sharing lost between ranks",
        "lower",
        "Tokens computed again because several ranks hold the same prefix.",
    ),
    "padding_tokens": _count("Padding tokens", "lower", "Tokens that fill real trees up to the capacity."),
    "dummy_tokens": _count("Dummy tokens", "lower", "Tokens of the empty trees that keep ranks in step."),
    "padding_percent": MetricSpec(
        "Padding and dummies",
        "percent",
        "lower",
        "The share of computed tokens that belong to no sequence.",
        True,
    ),
    "rank_imbalance": MetricSpec(
        "Rank imbalance",
        "ratio",
        "lower",
        "Packed tokens of each call's busiest rank over those of its mean rank.",
    ),
    "dumps": _count("Dumps", None, "Dumps that could be read: one for each call and data-parallel rank."),
    "ranks": _count("Ranks", None, "The most data-parallel ranks of one call that could be read."),
    "replicas": _count(
        "Replicas", None, "Dumps that are not counted, because another rank packed the same batch."
    ),
    "trees": _count("Trees", "lower", "Trees that hold sequences."),
    "dummy_trees": _count("Dummy trees", "lower", "Empty trees on ranks that had fewer than the others."),
    "sequences": _count("Sequences", None, "Rows of the input."),
    "mask_true_cells": _count(
        "True mask cells", None, "True cells of the dumped masks, or else of the tries' masks."
    ),
    "computed_blocks": _count(
        "Computed blocks", "lower", "128×128 blocks of the masks that hold a true cell."
    ),
    "empty_blocks_percent": MetricSpec(
        "Empty blocks", "percent", None, "Blocks that block-sparse attention skips."
    ),
    "partial_blocks_percent": MetricSpec(
        "Partial blocks", "percent", "lower", "Blocks that attention computes whole and then masks."
    ),
    "full_blocks_percent": MetricSpec(
        "Full blocks", "percent", None, "Blocks that attention computes with no mask."
    ),
}

FINDINGS = {
    "tree.mask_mismatch": "Error. A mask leaks between branches, lacks an edge, or sees a later token or padding.",
    "tree.position_mismatch": (
        "Error. A position id is not its token's depth, or the input's ids replaced the tree's."
    ),
    "tree.token_mismatch": "Error. The trie or the packed tokens differ from the input. Left padding is one cause.",
    "tree.value_mismatch": "Error. Another value of a micro-batch, such as `loss_mask`, differs from the input.",
    "tree.not_finite": "Error. A tensor of a micro-batch holds NaN or an infinite value.",
    "tree.replica_mismatch": "Error. Ranks that should pack the same batch dumped different data.",
    "tree.trie_invalid": "Error. A trie contradicts itself or its micro-batch.",
    "tree.unreadable": "Error. A dump's file is missing, damaged or of another kind.",
    "tree.missing_rank": "Warning. A call has no dump of one of its ranks, so the totals are too low.",
    "tree.unchecked": "Warning. A check lacks the trie, or cannot read a mask. A note if something was not dumped.",
    "tree.left_padding": "Warning. The input is padded on the left, and there is no trie to confirm the harm.",
    "tree.ranks_out_of_step": "Warning. The ranks of a call run different numbers of micro-batches.",
    "tree.padding": "Warning or note. Padding is at least 20% of the computed tokens.",
    "tree.dummy_trees": "Warning or note. Dummy trees are at least 5% of the computed tokens.",
    "tree.lost_sharing": "Warning or note. At least 5% of the packed tokens repeat a prefix of another tree.",
    "tree.lost_between_ranks": "Warning or note. Regrouping rows across ranks would remove 5% of the packed tokens.",
    "tree.rank_imbalance": "Warning or note. The busiest rank packs at least 1.15 times the mean.",
    "tree.better_capacity": "Note. Another capacity, or sorted rows, would compute at least 10% less.",
    "tree.little_sharing": "Note. Even one tree for each dump would compress it less than 1.05 times.",
}

COLLECTOR = Collector(
    title="Tree packing",
    options=TreeOptions,
    facts=TreeFacts,
    metrics=METRICS,
    findings=FINDINGS,
    inputs=input_files,
    collect=lazy("reportgen.collectors.tree.collect:collect"),
    view=lazy("reportgen.views.tree.page:view"),
    brief=lazy("reportgen.views.tree.page:brief"),
    template="sections/tree.html",
    breakdowns=("computed_by_cause", "lost_by_rank", "saved_by_rank", "saved_by_sharers"),
    recognise=recognise,
    suspect=named_like_a_dump,
    cacheable=lambda options: True,
)
