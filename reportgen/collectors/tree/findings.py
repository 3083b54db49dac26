"""Findings about correctness: what is wrong in a dump, what that means for training, and what was not checked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from reportgen.collectors.tree.audit import Audit
from reportgen.collectors.tree.calls import Call, in_step
from reportgen.collectors.tree.facts import (
    CHECK_NAMES,
    Check,
    DumpRow,
    Fault,
    FaultKind,
    Ids,
    ReplicaDifference,
    TreeFacts,
    Unchecked,
    Unreadable,
)
from reportgen.core.text import and_more, code
from reportgen.core.units import counted
from reportgen.model import Finding, Severity

_UNCHECKED = {
    "mask": (
        "The mask was not checked",
        "To check it, pass the masks to `reportgen.write_dump` as `masks=`.",
    ),
    "mask type": (
        "The mask was not fully checked",
        "Pass each mask to `reportgen.write_dump` as a tensor, an array or a BlockMask. It stores every cell.",
    ),
    "positions": (
        "Position ids were not checked",
        "To check them, dump `position_ids` with each micro-batch.",
    ),
    "values": (
        "Some tensors were not checked",
        "To check them, dump the micro-batches as the packer returns them.",
    ),
}
_MASK, _POSITION, _TOKEN = "tree.mask_mismatch", "tree.position_mismatch", "tree.token_mismatch"
_VALUE, _NOT_FINITE = "tree.value_mismatch", "tree.not_finite"
_CHECK_OF_CODE: dict[str, Check] = {_MASK: "mask", _POSITION: "positions", _TOKEN: "tokens"}
_CODE_AND_REMEDY: dict[FaultKind, tuple[str, str]] = {
    "leak": (
        _MASK,
        "Build each row of the mask from its token's ancestors, not as a causal mask over the flat tree.",
    ),
    "future": (_MASK, "Keep the mask causal along each path, and check that it is not transposed."),
    "padding": (_MASK, "Leave the rows and columns of padding false."),
    "missing": (_MASK, "Let each token see itself and every token of its ancestors; `end_idx` is inclusive."),
    "position": (_POSITION, "Set each token's position id to its depth on its path, and use 0 for padding."),
    "replaced_positions": (
        _POSITION,
        "Remove `position_ids` from the batch before `build_packed_tree_batch`, which computes its own.",
    ),
    "left_padding": (
        _TOKEN,
        'Pad `input_data` on the right before packing (`tokenizer.padding_side = "right"`), and move every '
        "per-token tensor with it: the packer copies `loss_mask` and the others the same way.",
    ),
    "packed_token": (
        _TOKEN,
        "Look for code that fills or changes the micro-batch's `input_ids` after the trie is built.",
    ),
    "trie_token": (
        _TOKEN,
        "Check that both files come from the same call, and that nothing changes the input in place.",
    ),
    "path": (
        _TOKEN,
        "Check that both files come from the same call, and how the packer assigns `sequence_ids`.",
    ),
    "value": (
        _VALUE,
        "Look for code that changes this tensor after packing, or that packs its rows in another order.",
    ),
    "shape": (
        _VALUE,
        "A per-token tensor must hold the values of the tree's rows end to end, in order of sequence id. Any "
        "other tensor must be copied whole.",
    ),
    "not_finite": (_NOT_FINITE, "Look for code that computes or changes this tensor after packing."),
    "not_finite_input": (
        _NOT_FINITE,
        "Fix the step that computes this tensor before packing, or leave these sequences out of the batch.",
    ),
}


def _mismatches(audit: Audit, facts: TreeFacts) -> Iterator[Finding]:
    replicas = audit.row.replicas.count
    also = f" The same holds for its {counted(replicas, 'replica')}." if replicas else ""
    named: set[tuple[str, str]] = set()
    for fault in audit.faults:
        fault_code, remedy = _CODE_AND_REMEDY[fault.kind]
        place = audit.row.name if fault.tree is None else f"{audit.row.name}, tree {fault.tree}"
        subject = f"{place}, {fault.key}" if fault.key else place
        subject = f"{place}, {fault.name}" if (fault_code, subject) in named else subject
        named.add((fault_code, subject))
        evidence, about = _evidence(facts, audit.row.name, fault)
        message = f"In {place}: {_explain(fault)}{also}"
        yield Finding(
            "error", fault_code, subject, message, remedy, evidence, about=about, figure=_figure(fault)
        )


def _replica_mismatch(difference: ReplicaDifference) -> Finding:
    others = difference.agreeing - 1
    agreeing = f" and {counted(others, 'other rank')}" if others else ""
    message = (
        f"The dump of {difference.dump} should be a replica of {difference.reference}{agreeing}, but it differs "
        f"in {', '.join(difference.parts)}. Tensor-parallel ranks add up their results, so one that differs "
        "makes the result of its whole group wrong."
    )
    remedy = (
        "Broadcast the batch to the whole tensor-parallel group before packing, and look for code that "
        "changes it on one rank."
    )
    return Finding("error", "tree.replica_mismatch", difference.dump, message, remedy, "replicas")


def _evidence(facts: TreeFacts, dump: str, fault: Fault) -> tuple[str, tuple[str, ...]]:
    """Its tree if that is drawn, or else its row among the faults, or else the row of its check."""
    about = (dump, f"tree {fault.tree}", fault.name)
    for detail in facts.details:
        if detail.row.name == dump and any(b.index == fault.tree and b.mask for b in detail.micro_batches):
            return detail.row.anchor(fault.tree), about
    if any(each.dump == dump and each.fault == fault.without_crop() for each in facts.faults):
        return "faults", about
    return "check-results", (CHECK_NAMES[_CHECK_OF_CODE.get(_CODE_AND_REMEDY[fault.kind][0], "values")],)


def _file_findings(audit: Audit) -> Iterator[Finding]:
    name = audit.row.name
    if audit.damage:
        yield _unreadable(Unreadable(name, audit.damage))
    if audit.invalid_trie:
        message = (
            f"The trie of {name} contradicts itself: {audit.invalid_trie}. Nothing was checked against it."
        )
        remedy = "Check that both files are of the same call, then the code that builds or changes the trie."
        yield Finding("error", "tree.trie_invalid", name, message, remedy, "unreadable")
    if audit.displaced_rows.count and audit.totals.wrong_tokens is None:
        message = (
            f"The input of {name} has padding on the left ({_sequences_named(audit.displaced_rows)}). AReaL's "
            "packer then copies the wrong tokens; without the trie that could not be confirmed."
        )
        yield Finding(
            "warning", "tree.left_padding", name, message, _CODE_AND_REMEDY["left_padding"][1], "dump-table"
        )


def _unreadable(dump: Unreadable) -> Finding:
    remedy = "Copy or write the dump again. Until then it is not checked, and the totals may leave it out."
    return Finding("error", "tree.unreadable", dump.dump, dump.reason, remedy, "unreadable")


def _out_of_step(calls: Sequence[Call]) -> Iterator[Finding]:
    for call in calls:
        if not in_step(call.counted):
            ordered = sorted((audit.row for audit in call.counted), key=lambda row: row.totals.micro_batches)
            few, many = ordered[0], ordered[-1]
            message = (
                f"The ranks of one call run different numbers of micro-batches: {few.totals.micro_batches} "
                f"in {few.name} and {many.totals.micro_batches} in {many.name}. Ranks of one data-parallel "
                "group would hang."
            )
            remedy = "Pass the data-parallel group to the packer as `dp_group`, so that it adds dummy trees."
            yield Finding(
                "warning",
                "tree.ranks_out_of_step",
                f"call {few.call}",
                message,
                remedy,
                "dump-table",
                about=(few.name, many.name),
            )


def _unchecked(audits: Sequence[Audit]) -> Iterator[Finding]:
    sound = [audit for audit in audits if not audit.problem]
    if no_trie := [audit.row for audit in sound if audit.totals.wrong_tokens is None]:
        message = (
            f"The mask, position and token checks could not run on {counted(len(no_trie), 'dump')} with no "
            f"trie file, first {no_trie[0].name}. Other tensors were only searched for NaN and infinite values."
        )
        remedy = "Keep each call{N}_rank{R}_trie.pkl beside its .pt file."
        yield Finding(
            "warning",
            "tree.unchecked",
            "trie",
            message,
            remedy,
            "check-results",
            about=tuple(CHECK_NAMES.values()),
        )
    groups: dict[str, list[tuple[DumpRow, Unchecked]]] = defaultdict(list)
    for audit in sound:
        for each in audit.row.unchecked if audit.totals.wrong_tokens is not None else ():
            subject: str = "mask type" if each.check == "mask" and audit.has_unread_mask else each.check
            groups[subject].append((audit.row, each))
    for subject, group in groups.items():
        (row, first), (what, remedy) = group[0], _UNCHECKED[subject]
        message = f"{what} in {counted(len(group), 'dump')}, first {row.name}: {first.reason}."
        # A mask that was dumped but not read is a warning, because its owner expects it to be checked.
        severity: Severity = "warning" if subject == "mask type" else "info"
        about = (CHECK_NAMES[first.check],)
        yield Finding(severity, "tree.unchecked", subject, message, remedy, "check-results", about=about)


def _missing(dumps: Sequence[str]) -> Iterator[Finding]:
    if dumps:
        message = f"There is no dump of {and_more(dumps, 4)}, so the totals are too low."
        remedy = "Copy the dumps after every rank has written them, or choose one `call` or `rank`."
        yield Finding("warning", "tree.missing_rank", "ranks", message, remedy, "incomplete")


def correctness_findings(
    calls: Sequence[Call], unreadable: Sequence[Unreadable], missing: Sequence[str], facts: TreeFacts
) -> list[Finding]:
    audits = [audit for call in calls for audit in call.listed]
    return [
        *(finding for audit in audits for finding in _mismatches(audit, facts)),
        *(_replica_mismatch(audit.difference) for audit in audits if audit.difference),
        *map(_unreadable, unreadable),
        *(finding for audit in audits for finding in _file_findings(audit)),
        *_missing(missing),
        *_out_of_step(calls),
        *_unchecked(audits),
    ]


def _sequences_named(ids: Ids) -> str:
    return f"sequence{'' if ids.count == 1 else 's'} {ids}" if ids.count else "padding"


def _figure(fault: Fault) -> str:
    """The count as `_explain` writes it, or nothing if it writes none."""
    if fault.kind in ("path", "shape", "replaced_positions"):
        return ""
    noun = {_MASK: "cell", _VALUE: "value", _NOT_FINITE: "value"}.get(
        _CODE_AND_REMEDY[fault.kind][0], "position"
    )
    return counted(fault.count, noun)


def _mask_fault(fault: Fault) -> str:
    title, verb, harm = {
        "leak": ("Leak between branches", "attend to", "Their log-probabilities depend on another sample."),
        "future": (
            "Tokens attend to later tokens of their own path",
            "attend to",
            "They can see the answer.",
        ),
        "padding": ("The mask is true in padding", "attend to", "No sequence contains padding."),
        "missing": (
            "Missing edge",
            "cannot see",
            "They are scored on a shorter context than they were sampled with.",
        ),
    }[fault.kind]
    # Only one run is named. A verdict cuts the middle out of a long message, which would mix up two.
    run = fault.runs[0]
    viewers, seen = _sequences_named(run.sequences), _sequences_named(run.seen_sequences)
    rest = f"; and {counted(fault.count - run.cells, 'more cell')}" if fault.count > run.cells else ""
    cells = f"tokens of {viewers} {verb} tokens of {seen} at {run.place}{rest}"
    return f"{title}: {cells} ({_figure(fault)} in all). {harm}"


def _value_fault(fault: Fault) -> str:
    name = code(fault.key)
    whose = f" ({_sequences_named(fault.sequences)})" if fault.sequences.count else ""
    places = f"{_figure(fault)}{whose}, first at {fault.example}"
    not_finite = "The loss or its gradient can become NaN, even where `loss_mask` is 0."
    return {
        "value": f"{name} differs from the input in {places}. The loss is computed from the wrong values.",
        "shape": f"{name} has {fault.example}, so its values do not line up with the input's.",
        "not_finite": f"{name} is not finite in {places}. {not_finite}",
        "not_finite_input": f"{name} is already not finite in the input, in {places}. {not_finite}",
    }[fault.kind]


def _explain(fault: Fault) -> str:
    if fault.runs:
        return _mask_fault(fault)
    if _CODE_AND_REMEDY[fault.kind][0] in (_VALUE, _NOT_FINITE):
        return _value_fault(fault)
    whose, at = _sequences_named(fault.sequences), fault.position
    values = "" if fault.found is None else f", which holds {fault.found} instead of {fault.expected}"
    places = f"{_figure(fault)} ({whose}), first at position {at}{values}"
    return {
        "position": f"Position ids are not the tokens' depths at {places}, so the model places them wrongly.",
        "replaced_positions": "The input's own `position_ids` replaced the tree's, because the packer adds every "
        f"key of the input to the micro-batch. They have {fault.example}, and do not follow the packed tokens.",
        "left_padding": "The input has padding on the left, and the packer copies each row as if it were "
        f"padded on the right. The model trains on padding and shifted tokens at {places}.",
        "packed_token": f"The packed `input_ids` differ from the input at {places}, so the model trains on "
        "other text.",
        "trie_token": f"The trie's tokens differ from the input at {places}.",
        "path": f"No tree holds {whose}, so the model learns nothing from that part of the batch."
        if at is None
        else f"The nodes of {whose} do not form one path as long as the input's row, or they lie in two trees. "
        f"This first shows at position {at}.",
    }[fault.kind]
