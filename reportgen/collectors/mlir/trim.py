"""Cuts an analysis down to facts of bounded size. Detail goes to faults, then the peak, then the largest."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import accumulate, chain, groupby, pairwise

from msgspec.structs import replace

from reportgen.collectors.mlir import facts
from reportgen.collectors.mlir.allocators import Block
from reportgen.collectors.mlir.attributes import alias_of
from reportgen.collectors.mlir.faults import by_victim
from reportgen.collectors.mlir.nets import Net
from reportgen.collectors.mlir.program import Tensor
from reportgen.collectors.mlir.regions import Region, shares_of
from reportgen.collectors.mlir.replay import Replayed
from reportgen.core.text import one_line
from reportgen.core.thinning import extremes

_GRID_COLUMNS, _GRID_ROWS = 48, 24
_MOST_SPANS = 16
_LARGEST_AT_A_TIE, _NAMED_AT_ALL_TIES = 2, 3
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
    module = net.module
    modes = [function.attributes.raw("mode") for function in module.functions.values()]
    return facts.ModuleFacts(
        file=net.file,
        name=net.name,
        chip=module.word("chip"),
        mode=module.word("mode"),
        address_mode=module.address_mode,
        cores=module.number("cores"),
        steps=len(net.program.steps),
        subnets=max(len(module.functions) - 1, 1),
        dynamic=any("DYNAMIC" in mode for mode in modes),
        alignment_bytes=module.chip.alignment_bytes,
        local_bytes=module.chip.local_bytes,
        declared_bytes=net.declared_bytes,
        weight_bytes=module.number("coeff_size"),
        overlaps=net.faults.overlap_count,
        outside=len(net.faults.outside),
        allocation=net.allocation,
        group_count=len(net.groups),
        weighted_layers=len(net.layer_weights),
        io_bytes=module.number("io_size") or 0,
        l2_bytes=net.l2_bytes,
        harmless_overlaps=net.faults.overlap_count - net.faults.harmful_count,
        misplaced_views=len(net.faults.misplaced_views),
        alike=net.alike,
        shares_weights=net.shares_weights,
        unknown_sizes=len(net.program.unsized) + len(net.program.unplaced),
    )


def in_detail(net: Net, room: Room) -> facts.ModuleFacts:
    moving = [tensor for region in net.regions[:-1] for tensor in region.tensors]
    by_size = sorted(moving, key=lambda tensor: -tensor.size_bytes)
    by_life = sorted(by_size, key=lambda t: -t.steps_live)
    largest, longest = by_size[: room.ranked_rows], by_life[: room.ranked_rows]
    peak = _peak_facts(net, room.peak_rows)
    found, few = net.faults, room.tensors // 8
    clashes = [first for first, *_ in by_victim(found.harmful or found.harmless)][:few]
    faults = _faults(net)
    shares = {
        each: each.shares[: room.peak_rows]
        for each in net.regions
        if each.kind == "l2" or each.is_declared_io
    }
    at_peak = [*(share.tensor for share in peak.shares), *peak.common] if peak else []
    listed = {
        *(tensor for clash in clashes for tensor in (clash.victim, clash.writer)),
        *(tensor for tensor, _ in found.outside[:few]),
        *list(found.misplaced_views)[:few],
        *list(faults)[:few],
        *(pair.output for pair in net.same_address[:1]),
        *(net.program.tensors[each] for each in at_peak),
        *(net.program.tensors[each] for tie in (peak.ties if peak else ()) for each in tie.largest),
        *(tensor for each in shares.values() for tensor, _ in each),
        *largest,
        *longest,
    }
    ends = [tensor for tensor in by_size if tensor.role in ("input", "output")][: room.tensors // 4]
    near_peak = sorted(by_size, key=partial(_steps_from, net.activations.peak_steps[0]))
    characters = 0
    for tensor in dict.fromkeys(chain(ends, near_peak[: room.tensors // 2], by_size[: room.tensors])):
        characters += len(tensor.name) + len(tensor.family_name)
        if len(listed) >= room.tensors or characters > room.name_characters:
            break
        listed.add(tensor)
    listed.update(sorted(net.weights.tensors, key=lambda tensor: -tensor.size_bytes)[: room.weights])
    regions = (
        replace(
            _region(net, region, listed, faults, room),
            clashes=tuple(
                facts.Clash(victim.index, writer.index, step)
                for victim, writer, step in clashes
                if net.region_number[writer] == number
            ),
            shares=tuple(facts.PeakShare(tensor.index, own, None) for tensor, own in shares.get(region, ())),
        )
        for number, region in enumerate(net.regions)
    )
    why = "too many tensors are live together" if net.allocation else "the size of a tensor is unknown"
    return replace(
        totals(net),
        regions=tuple(regions),
        timeline=_timeline(net.activations, room.timeline_points),
        peak=peak,
        largest=tuple(tensor.index for tensor in largest),
        longest_lived=tuple(tensor.index for tensor in longest),
        replay=net.replayed and _replay_facts(net, net.replayed, room.block_pieces),
        not_replayed="" if net.replayed else why,
        weights=tuple(net.layer_weights[: room.layer_rows]),
        groups=_groups(net, room),
    )


def _faults(net: Net) -> dict[Tensor, facts.Fault]:
    faults: dict[Tensor, facts.Fault] = {}
    for victim, writer, _ in net.faults.harmful:
        faults.setdefault(victim, "overwritten")
        faults.setdefault(writer, "overwrites")
    for tensor, _ in net.faults.outside:
        faults.setdefault(tensor, "outside")
    return faults | dict.fromkeys(net.faults.misplaced_views, "misplaced")


def _steps_from(step: int, life: Tensor | Block) -> int:
    return life.first_step - step if step < life.first_step else max(step - life.last_step, 0)


def _region(
    net: Net, region: Region, listed: set[Tensor], faults: Mapping[Tensor, facts.Fault], room: Room
) -> facts.RegionFacts:
    return facts.RegionFacts(
        kind=region.kind,
        name=region.name,
        start=region.start,
        declared_bytes=region.declared_bytes,
        used_bytes=region.used_bytes,
        peak_live_bytes=region.peak_bytes,
        peak_step=region.peak_steps[0],
        tensor_count=len(region.tensors),
        tensors=tuple(_tensor(net, t, faults.get(t)) for t in region.tensors if t in listed),
        rest=_patches([t for t in region.tensors if t not in listed and t.size_bytes], region),
        timeline=_timeline(region, room.timeline_points) if region.kind == "l2" else None,
    )


def _steps_shown(tensor: Tensor) -> tuple[int, int]:
    if tensor.role == "weight" and tensor.read_at:
        return tensor.read_at[0], tensor.read_at[-1]
    return tensor.first_step, tensor.last_step


def _tensor(net: Net, tensor: Tensor, fault: facts.Fault | None) -> facts.TensorFacts:
    steps = net.program.steps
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
        size_bytes=None if tensor.type.size_bytes is None else tensor.size_bytes,
        first_step=first_step,
        last_step=last_step,
        role=tensor.role,
        family=tensor.family,
        operands=tuple(operand.index for operand in tensor.operands[:64]),
        readers=tuple(
            one_line(steps[step].operation.layer or f"step {step}", 80) for step in tensor.read_at[:3]
        ),
        reader_count=len(tensor.read_at),
        fault=fault,
        family_name=tensor.family_name,
        gaps=tuple(
            (before.last_step + 1, after.first_step - 1)
            for before, after in pairwise(tensor.live[:_MOST_SPANS])
            if before.last_step + 1 < after.first_step
        ),
    )


def _patches(rest: Sequence[Tensor], region: Region) -> tuple[facts.Patch, ...]:
    """The cells of a coarse grid that these tensors touch, joined where they can be."""
    if not rest:
        return ()
    bottom, top = min(tensor.address for tensor in rest), max(tensor.end for tensor in rest)
    width, height = -(-region.steps // _GRID_COLUMNS), -(-(top - bottom) // _GRID_ROWS)
    rows = [0] * _GRID_ROWS  # A bit for each column.
    for tensor in rest:
        first_step, last_step = _steps_shown(tensor)
        columns = (2 << last_step // width) - (1 << first_step // width)
        for row in range((tensor.address - bottom) // height, (tensor.end - 1 - bottom) // height + 1):
            rows[row] |= columns
    patches, offset = [], bottom - region.start
    for columns, alike in groupby(rows):
        size = len(list(alike)) * height
        for run in re.finditer("1+", f"{columns:b}"[::-1]):
            patches.append(
                facts.Patch(run.start() * width, min(run.end() * width, region.steps) - 1, offset, size)
            )
        offset += size
    return tuple(patches)


def _timeline(region: Region, points: int) -> facts.Timeline:
    live, highest = region.over_time
    steps = tuple(sorted({*extremes(live, points), *extremes(highest, points)}))
    return facts.Timeline(steps, tuple(live[step] for step in steps), tuple(highest[step] for step in steps))


def _groups(net: Net, room: Room) -> tuple[facts.GroupFacts, ...]:
    """Those that move the most bytes, in the order in which they run."""
    busiest = sorted(net.groups, key=lambda group: -(group.loaded_bytes or 0) - (group.stored_bytes or 0))
    groups, buffers_left = [], room.local_buffers
    for rank, group in enumerate(busiest[: room.group_rows]):
        groups.append(group.facts(buffers_left if rank < room.group_charts else 0))
        buffers_left -= len(groups[-1].buffers)
    return tuple(sorted(groups, key=lambda group: (group.step, group.line)))


def _peak_facts(net: Net, most_rows: int) -> facts.Peak | None:
    region = net.activations
    if not region.shares:
        return None
    tied, ties = region.peak_steps, []
    for number, shares in zip(tied, region.shares_at(tied[:most_rows]), strict=False):
        operation = net.program.steps[number].operation
        largest = tuple(tensor.index for tensor, own in shares[:_LARGEST_AT_A_TIE] if own)
        ties.append(
            facts.TiedStep(number, operation.layer, one_line(operation.name, 60), operation.line, largest)
        )
    first = ties[0]
    tied_steps = {tensor: sum(map(len, tensor.live_among(tied))) for tensor, _ in region.shares}
    always = shares_of(tensor for tensor, steps in tied_steps.items() if steps == len(tied) > 1)
    common = [tensor.index for tensor, own in always if own]
    return facts.Peak(
        step=first.step,
        layer=first.layer,
        op=first.op,
        line=first.line,
        tensor_count=len(region.shares),
        shares=tuple(
            facts.PeakShare(tensor.index, own, _next_read(tensor, first.step), tied_steps[tensor])
            for tensor, own in region.shares[:most_rows]
        ),
        tie_count=len(tied),
        ties=tuple(ties),
        next_bytes=max(set(region.over_time.live_bytes) - {region.peak_bytes}, default=None),
        common=tuple(common[:_NAMED_AT_ALL_TIES]),
        common_count=len(common),
        common_bytes=sum(own for _, own in always),
    )


def _next_read(tensor: Tensor, step: int) -> int | None:
    return next(iter(tensor.read_at[bisect_left(tensor.read_at, step) :]), None)


def _replay_facts(net: Net, replayed: Replayed, most_pieces: int) -> facts.Replay:
    blocks, peak = replayed.blocks, net.activations.peak_steps[0]
    sized = [index for index, block in enumerate(blocks) if block.size_bytes]
    nearest = sorted(sized, key=lambda index: (_steps_from(peak, blocks[index]), -blocks[index].size_bytes))
    piece_counts = list(accumulate(len(blocks[index].outline) for index in nearest[:most_pieces]))
    count = max(bisect_right(piece_counts, most_pieces), 1)
    shown, window = sorted(nearest[:count], reverse=True), None
    if count < len(nearest):
        reach = max(_steps_from(peak, blocks[nearest[count]]) - 1, 0)
        window = max(peak - reach, 0), min(peak + reach, net.activations.steps - 1)
    real = replayed.offsets["real"]
    layouts = [
        facts.Layout(
            strategy,
            net.needed_bytes if strategy == "real" else replayed.size_bytes[strategy],
            tuple(offsets[index] for index in shown),
            same_as_real=all(offsets[index] == real[index] for index in sized),
        )
        for strategy, offsets in replayed.offsets.items()
    ]
    placement = None
    if net.saving_bytes and len(moved := replayed.moved) <= _MOST_PLACED:
        placement = facts.Placement(
            replayed.size_bytes["search"],
            lines=tuple(tensor.producer.line for tensor in moved),
            values=tuple(one_line(tensor.value, 60) for tensor in moved),
            addresses=tuple(tensor.address for tensor in moved),
        )
    return facts.Replay(
        reproduced=replayed.compiler_bytes == net.declared_bytes,
        block_count=len(sized),
        blocks=tuple(_block(blocks[index]) for index in shown),
        layouts=tuple(layouts),
        seed=net.options.seed,
        orders_tried=replayed.orders_tried,
        saving_bytes=net.saving_bytes,
        doubt=net.doubt,
        placement=placement,
        window=window,
    )


def _block(block: Block) -> facts.BlockFacts:
    pieces = [
        facts.Patch(box.first_step, box.last_step, box.start, box.end - box.start) for box in block.outline
    ]
    name = block.tensors[0].family_name or block.tensors[0].name
    parts = tuple(pieces) if len(pieces) > 1 else ()
    return facts.BlockFacts(
        name, block.first_step, block.last_step, block.size_bytes, len(block.tensors), parts
    )
