"""Cuts an analysis down to facts of bounded size. Detail goes to faults, then the peak, then the largest."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import accumulate, groupby, pairwise

from msgspec.structs import replace

from reportgen.collectors.mlir import facts
from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.locations import alias_of
from reportgen.collectors.mlir.nets import Net
from reportgen.collectors.mlir.occupancy import Box
from reportgen.collectors.mlir.overlaps import by_victim
from reportgen.collectors.mlir.program import Tensor
from reportgen.collectors.mlir.regions import (
    Region,
    Shares,
    io_shares,
    peak_shares,
    shares_at,
)
from reportgen.core.text import one_line
from reportgen.core.thinning import extremes

_GRID_COLUMNS, _GRID_ROWS = 48, 24
_MOST_SPANS = 16
_LARGEST_AT_A_TIE = 2
_MOST_PLACED = 200_000


@dataclass(frozen=True)
class Room:
    """How many of each the facts of one module may list."""

    tensors: int = 2_500
    name_characters: int = 250_000
    weights: int = 300
    timeline_points: int = 600
    peak_rows: int = 60
    ranked_rows: int = 20
    layer_rows: int = 150
    block_pieces: int = 240
    group_rows: int = 100
    group_charts: int = 64
    local_buffers: int = 1_200

    def shared_by(self, modules: int) -> "Room":
        return Room(*(max(getattr(self, field.name) // modules, 4) for field in fields(self)))


def totals(net: Net) -> facts.ModuleFacts:
    analysis, module = net.analysis, net.analysis.module
    modes = [function.attributes.raw("mode") for function in module.functions.values()]
    return facts.ModuleFacts(
        file=analysis.file,
        name=net.name,
        chip=module.word("chip"),
        mode=module.word("mode"),
        address_mode=module.word("addr_mode"),
        cores=module.number("cores"),
        steps=len(analysis.program.steps),
        subnets=max(len(module.functions) - 1, 1),
        dynamic=any("DYNAMIC" in mode for mode in modes),
        alignment_bytes=module.chip.alignment_bytes,
        local_bytes=module.chip.local_bytes,
        declared_bytes=analysis.declared_bytes,
        weight_bytes=module.number("coeff_size"),
        overlaps=analysis.faults.overlap_count,
        outside=len(analysis.faults.outside),
        allocation=analysis.allocation,
        group_count=len(analysis.groups),
        weighted_layers=len(analysis.layer_weights),
        io_bytes=module.number("io_size") or 0,
        l2_bytes=analysis.l2_bytes,
        harmless_overlaps=analysis.faults.overlap_count - analysis.faults.harmful.count,
        misplaced_views=len(analysis.faults.misplaced_views),
        alike=tuple(each.name for each in net.alike),
        shares_weights=net.shares_weights,
    )


def in_detail(net: Net, room: Room) -> facts.ModuleFacts:
    analysis = net.analysis
    moving = [tensor for region in analysis.regions[:-1] for tensor in region.tensors]
    by_size = sorted(moving, key=lambda tensor: -tensor.size_bytes)
    by_life = sorted(by_size, key=lambda tensor: tensor.first_step - tensor.last_step)
    largest, longest = by_size[: room.ranked_rows], by_life[: room.ranked_rows]
    peak = _peak_facts(analysis, room.peak_rows)
    shares = {region: _region_shares(region)[: room.peak_rows] for region in analysis.regions}
    found = analysis.faults
    clashes = [first for first, *_ in by_victim(found.harmful.pairs or found.harmless)][: room.tensors // 8]
    faults = _faults(analysis)
    listed = {
        *(tensor for clash in clashes for tensor in (clash.victim, clash.writer)),
        *(tensor for tensor, _ in found.outside[: room.tensors // 8]),
        *found.misplaced_views[: room.tensors // 8],
        *list(faults)[: room.tensors // 8],
        *(pair.output for pair in analysis.same_address[:1]),
        *(analysis.program.tensors[each] for each in _tensors_named(peak)),
        *(tensor for each in shares.values() for tensor, _ in each),
        *largest,
        *longest,
    }
    ends = [tensor for tensor in by_size if tensor.role in ("input", "output")][: room.tensors // 4]
    near_peak = sorted(by_size, key=lambda t: analysis.steps_from_peak(t.first_step, t.last_step))
    characters = 0
    for tensor in dict.fromkeys([*ends, *near_peak[: room.tensors // 2], *by_size]):
        characters += len(tensor.name) + len(analysis.family_name(tensor))
        if len(listed) >= room.tensors or characters > room.name_characters:
            break
        listed.add(tensor)
    listed.update(sorted(analysis.regions[-1].tensors, key=lambda tensor: -tensor.size_bytes)[: room.weights])
    regions = (
        replace(
            _region(analysis, region, listed, faults, room),
            clashes=tuple(
                facts.Clash(victim.index, writer.index, step)
                for victim, writer, step in clashes
                if analysis.region_number[writer] == number
            ),
            shares=tuple(facts.PeakShare(tensor.index, own, None) for tensor, own in shares[region]),
        )
        for number, region in enumerate(analysis.regions)
    )
    return replace(
        totals(net),
        regions=tuple(regions),
        timeline=_timeline(analysis.activations, room.timeline_points),
        peak=peak,
        largest=tuple(tensor.index for tensor in largest),
        longest_lived=tuple(tensor.index for tensor in longest),
        replay=_replay_facts(analysis, room.block_pieces),
        not_replayed=_why_not_replayed(analysis),
        weights=tuple(analysis.layer_weights[: room.layer_rows]),
        groups=_groups(analysis, room),
    )


def _faults(analysis: Analysis) -> dict[Tensor, facts.Fault]:
    faults: dict[Tensor, facts.Fault] = {}
    for victim, writer, _ in analysis.faults.harmful.pairs:
        faults.setdefault(victim, "overwritten")
        faults.setdefault(writer, "overwrites")
    for tensor, _ in analysis.faults.outside:
        faults.setdefault(tensor, "outside")
    return faults | dict.fromkeys(analysis.faults.misplaced_views, "misplaced")


def _region_shares(region: Region) -> Shares:
    if region.kind == "l2":
        return peak_shares(region)
    return io_shares(region) if region.is_declared_io else []


def _region(
    analysis: Analysis, region: Region, listed: set[Tensor], faults: Mapping[Tensor, facts.Fault], room: Room
) -> facts.RegionFacts:
    rest = [
        Box(*_steps_shown(tensor), tensor.address - region.start, tensor.end - region.start)
        for tensor in region.tensors
        if tensor not in listed and tensor.size_bytes
    ]
    return facts.RegionFacts(
        kind=region.kind,
        name=region.name,
        start=region.start,
        declared_bytes=region.declared_bytes,
        used_bytes=region.used_bytes,
        peak_live_bytes=region.over_time.peak_bytes,
        peak_step=region.over_time.peak_step,
        tensor_count=len(region.tensors),
        tensors=tuple(_tensor(analysis, t, faults.get(t)) for t in region.tensors if t in listed),
        rest=_patches(rest, region.steps),
        timeline=_timeline(region, room.timeline_points) if region.kind == "l2" else None,
    )


def _steps_shown(tensor: Tensor) -> tuple[int, int]:
    if tensor.role == "weight" and tensor.read_at:
        return tensor.read_at[0], tensor.read_at[-1]
    return tensor.first_step, tensor.last_step


def _tensor(analysis: Analysis, tensor: Tensor, fault: facts.Fault | None) -> facts.TensorFacts:
    steps, families = analysis.program.steps, analysis.families
    first_step, last_step = _steps_shown(tensor)
    return facts.TensorFacts(
        id=tensor.index,
        name=tensor.name,
        value=one_line(tensor.value, 60),
        location=alias_of(tensor.location),
        line=tensor.producer.line,
        op=one_line(tensor.producer.name, 60),
        inner_op=one_line(tensor.inner_op, 60),
        shape=tensor.type.shape_text,
        dtype=tensor.type.dtype,
        address=tensor.address,
        size_bytes=None if tensor.type.size_bytes() is None else tensor.size_bytes,
        first_step=first_step,
        last_step=last_step,
        role=tensor.role,
        family=families.family[tensor.index] if families.shared(tensor) else None,
        operands=tuple(operand.index for operand in tensor.operands[:64]),
        readers=tuple(one_line(steps[step].name or f"step {step}", 80) for step in tensor.read_at[:3]),
        reader_count=len(tensor.read_at),
        fault=fault,
        family_name=analysis.family_name(tensor),
        gaps=tuple(
            (before.last_step + 1, after.first_step - 1)
            for before, after in pairwise(tensor.live[:_MOST_SPANS])
            if before.last_step + 1 < after.first_step
        ),
    )


def _patches(rest: Sequence[Box], steps: int) -> tuple[facts.Patch, ...]:
    """The cells of a coarse grid that the boxes touch, joined where they can be."""
    if not rest:
        return ()
    bottom = min(box.start for box in rest)
    width, height = -(-steps // _GRID_COLUMNS), -(-(max(box.end for box in rest) - bottom) // _GRID_ROWS)
    rows = [0] * _GRID_ROWS
    for box in rest:
        columns = (2 << box.last_step // width) - (1 << box.first_step // width)
        for row in range((box.start - bottom) // height, (box.end - 1 - bottom) // height + 1):
            rows[row] |= columns
    patches = []
    for columns, alike in groupby(range(_GRID_ROWS), key=rows.__getitem__):
        band = list(alike)
        for touched, run in groupby(
            range(_GRID_COLUMNS), key=[columns >> n & 1 for n in range(_GRID_COLUMNS)].__getitem__
        ):
            if touched:
                first, *later = run
                last_step = min((first + len(later) + 1) * width, steps) - 1
                patches.append(
                    facts.Patch(first * width, last_step, bottom + band[0] * height, len(band) * height)
                )
    return tuple(patches)


def _timeline(region: Region, points: int) -> facts.Timeline:
    live, highest = region.over_time
    steps = tuple(sorted({*extremes(live, points), *extremes(highest, points)}))
    return facts.Timeline(steps, tuple(live[step] for step in steps), tuple(highest[step] for step in steps))


def _groups(analysis: Analysis, room: Room) -> tuple[facts.GroupFacts, ...]:
    """Those that move the most bytes, in the order in which they run."""
    busiest = sorted(
        analysis.groups, key=lambda pair: -(pair[0].loaded_bytes or 0) - (pair[0].stored_bytes or 0)
    )
    groups, buffers_left = [], room.local_buffers
    for rank, (summary, group) in enumerate(busiest[: room.group_rows]):
        buffers = group.buffers() if rank < room.group_charts else ()
        if len(buffers) > buffers_left:
            buffers = ()
        buffers_left -= len(buffers)
        groups.append(replace(summary, buffers=buffers))
    return tuple(sorted(groups, key=lambda group: (group.step, group.line)))


def _peak_facts(analysis: Analysis, most_rows: int) -> facts.Peak | None:
    if not analysis.peak_shares:
        return None
    peak = max(analysis.live_bytes)
    tied = [step for step, size in enumerate(analysis.live_bytes) if size == peak]
    ties = tuple(_tied_step(analysis, step) for step in tied[:most_rows])
    first = ties[0]
    return facts.Peak(
        step=first.step,
        layer=first.layer,
        op=first.op,
        line=first.line,
        tensor_count=len(analysis.peak_shares),
        shares=tuple(
            facts.PeakShare(tensor.index, own, _next_read(tensor, first.step), _steps_live(tensor, tied))
            for tensor, own in analysis.peak_shares[:most_rows]
        ),
        tie_count=len(tied),
        ties=ties,
        next_bytes=max((size for size in analysis.live_bytes if size < peak), default=None),
    )


def _tensors_named(peak: facts.Peak | None) -> Iterator[int]:
    if peak:
        yield from (share.tensor for share in peak.shares)
        yield from (tensor for tie in peak.ties for tensor in tie.largest)


def _tied_step(analysis: Analysis, number: int) -> facts.TiedStep:
    step = analysis.program.steps[number]
    largest = shares_at(analysis.activations, number)[:_LARGEST_AT_A_TIE]
    op = one_line(step.operation.name, 60)
    return facts.TiedStep(
        number, step.name, op, step.operation.line, tuple(t.index for t, own in largest if own)
    )


def _next_read(tensor: Tensor, step: int) -> int | None:
    return next(iter(tensor.read_at[bisect_left(tensor.read_at, step) :]), None)


def _steps_live(tensor: Tensor, steps: Sequence[int]) -> int:
    return sum(
        bisect_right(steps, span.last_step) - bisect_left(steps, span.first_step) for span in tensor.live
    )


def _why_not_replayed(analysis: Analysis) -> str:
    if analysis.replayed:
        return ""
    return "too many tensors are live together" if analysis.allocation else "the size of a tensor is unknown"


def _replay_facts(analysis: Analysis, most_pieces: int) -> facts.Replay | None:
    replayed = analysis.replayed
    if not replayed:
        return None
    blocks, members = replayed.blocks, replayed.members
    sized = [index for index, block in enumerate(blocks) if block.size_bytes]
    away = [analysis.steps_from_peak(block.first_step, block.last_step) for block in blocks]
    nearest = sorted(sized, key=lambda index: (away[index], -blocks[index].size_bytes))
    piece_counts = list(accumulate(len(replayed.outlines[index]) for index in nearest))
    count = max(bisect_right(piece_counts, most_pieces), 1)
    shown, window = sorted(nearest[:count], reverse=True), None
    if count < len(nearest):
        peak, reach = analysis.peak_step, max(away[nearest[count]] - 1, 0)
        window = max(peak - reach, 0), min(peak + reach, len(analysis.live_bytes) - 1)
    real = replayed.offsets["real"]
    layouts = [
        facts.Layout(
            strategy,
            analysis.needed_bytes if strategy == "real" else replayed.size_bytes[strategy],
            tuple(offsets[index] for index in shown),
            same_as_real=all(offsets[index] == real[index] for index in sized),
        )
        for strategy, offsets in replayed.offsets.items()
    ]
    moved = replayed.moved
    placement = None
    if analysis.saving_bytes and len(moved) <= _MOST_PLACED:
        placement = facts.Placement(
            replayed.size_bytes["search"],
            lines=tuple(tensor.producer.line for tensor in moved),
            values=tuple(one_line(tensor.value, 60) for tensor in moved),
            addresses=tuple(tensor.address for tensor in moved),
        )
    return facts.Replay(
        reproduced=replayed.compiler_bytes == analysis.declared_bytes,
        block_count=len(sized),
        blocks=tuple(
            facts.BlockFacts(
                analysis.family_name(members[index][0]) or members[index][0].name,
                blocks[index].first_step,
                blocks[index].last_step,
                blocks[index].size_bytes,
                len(members[index]),
                _pieces(replayed.outlines[index]),
            )
            for index in shown
        ),
        layouts=tuple(layouts),
        seed=replayed.seed,
        orders_tried=replayed.orders_tried,
        saving_bytes=analysis.saving_bytes,
        doubt=analysis.doubt,
        placement=placement,
        window=window,
    )


def _pieces(outline: Sequence[Box]) -> tuple[facts.Patch, ...]:
    patches = (facts.Patch(first, last, start, end - start) for first, last, start, end in outline)
    return tuple(patches) if len(outline) > 1 else ()
