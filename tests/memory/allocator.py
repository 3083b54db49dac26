"""A small model of torch's caching allocator, which writes snapshots and keeps its own counters."""

import pickle
from dataclasses import dataclass, field

from reportgen.collector import Job
from reportgen.collectors.memory.collect import collect
from reportgen.collectors.memory.options import MemoryOptions

MIB, GIB = 1 << 20, 1 << 30
PAGE = 2 * MIB


class OutOfMemoryError(Exception):
    pass


def at(line, name="main", filename="/job/train.py"):
    return [{"filename": filename, "line": line, "name": name}]


def _rounded(size, unit):
    return -(-size // unit) * unit


@dataclass(eq=False)
class Block:
    address: int
    size: int
    requested: int
    frames: list
    segment: "Segment"


@dataclass(eq=False)
class Segment:
    address: int
    size: int
    kind: tuple
    """Whether it is for small blocks, its stream, and its pool."""
    blocks: list = field(default_factory=list)
    pages: set = field(default_factory=set)
    """The mapped ones, if it is expandable."""

    def gaps(self):
        blocks = sorted(self.blocks, key=lambda block: block.address)
        starts = [self.address, *(block.address + block.size for block in blocks)]
        ends = [*(block.address for block in blocks), self.address + self.size]
        return [(end - start, start) for start, end in zip(starts, ends, strict=True) if end > start]


def _page_runs(pages):
    starts = sorted(page for page in pages if page - PAGE not in pages)
    lasts = sorted(page for page in pages if page + PAGE not in pages)
    return [(start, last + PAGE - start) for start, last in zip(starts, lasts, strict=True)]


def _pages(address, size):
    return set(range(address // PAGE * PAGE, address + size, PAGE))


class Allocator:
    """`others` is what other processes hold of the `capacity`, and `limit` is this process's own."""

    def __init__(self, capacity=80 * GIB, others=0, limit=None, expandable=False):
        self.capacity, self.others, self.limit, self.expandable = capacity, others, limit, expandable
        self.segments, self.events, self.annotations = [], [], []
        self.live = self.reserved = self.peak = self.peak_reserved = self.clock = 0
        self.next_address = 1 << 40

    def log(self, action, frames=(), stream=0, **fields):
        self.clock += 2
        self.events.append(
            {"action": action, **fields, "stream": stream, "time_us": self.clock, "frames": list(frames)}
        )

    def annotate(self, name, stage):
        self.clock += 2
        self.annotations.append({"name": name, "stage": stage, "device": 0, "time_us": self.clock})

    def start_history(self):
        self.events.clear()
        self.annotations.clear()
        self.peak, self.peak_reserved = self.live, self.reserved

    def malloc(self, requested, frames=(), stream=0, pool=(0, 0)):
        size = _rounded(requested, 512)
        kind = (size <= MIB, stream, pool)
        found = self._place(size, kind, frames) or (self.empty_cache() or self._place(size, kind, frames))
        if not found:
            self.log(
                "oom", frames, stream, size=size, device_free=self.capacity - self.others - self.reserved
            )
            raise OutOfMemoryError
        room, address, segment = found
        keeps_rest = not self.expandable and not kind[0] and room - size <= MIB
        block = Block(address, room if keeps_rest else size, requested, list(frames), segment)
        segment.blocks.append(block)
        self.live += requested
        self.peak = max(self.peak, self.live)
        self.log("alloc", frames, stream, addr=address, size=requested)
        return block

    def free(self, *blocks):
        for block in blocks:
            block.segment.blocks.remove(block)
            self.live -= block.requested
            for action in ("free_requested", "free_completed"):
                self.log(action, (), block.segment.kind[1], addr=block.address, size=block.requested)

    def _place(self, size, kind, frames):
        fits = [
            (*gap, each)
            for each in self.segments
            if each.kind == kind
            for gap in each.gaps()
            if gap[0] >= size
        ]
        if not self.expandable:
            whole = PAGE if kind[0] else 20 * MIB if size < 10 * MIB else _rounded(size, PAGE)
            if not fits and self._reserve("segment_alloc", [(self.next_address, whole)], kind, frames):
                fits = [self._new_segment(whole, kind)]
            return min(fits, default=None, key=lambda fit: fit[:2])
        _, address, segment = fit = min(fits or [self._new_segment(1 << 38, kind)], key=lambda fit: fit[:2])
        missing = _pages(address, size) - segment.pages
        if not self._reserve("segment_map", _page_runs(missing), kind, frames):
            return None
        segment.pages |= missing
        return fit

    def _new_segment(self, size, kind):
        self.segments.append(segment := Segment(self.next_address, size, kind))
        self.next_address += size
        return size, segment.address, segment

    def _reserve(self, action, ranges, kind, frames):
        wanted = self.reserved + sum(size for _, size in ranges)
        if wanted > (self.limit or self.capacity - self.others):
            return False
        for address, size in ranges:
            self.log(action, frames, kind[1], addr=address, size=size)
        self.reserved, self.peak_reserved = wanted, max(self.peak_reserved, wanted)
        return True

    def empty_cache(self):
        for segment in [each for each in self.segments if not any(each.kind[2])]:
            if self.expandable:
                unused = segment.pages.difference(
                    *(_pages(each.address, each.size) for each in segment.blocks)
                )
                segment.pages -= unused
                action, ranges = "segment_unmap", _page_runs(unused)
            elif segment.blocks:
                continue
            else:
                self.segments.remove(segment)
                action, ranges = "segment_free", [(segment.address, segment.size)]
            for address, size in ranges:
                self.reserved -= size
                self.log(action, (), segment.kind[1], addr=address, size=size)

    def state(self, device):
        for segment in self.segments:
            for address, size in (
                _page_runs(segment.pages) if self.expandable else [(segment.address, segment.size)]
            ):
                yield {
                    "device": device,
                    "address": address,
                    "total_size": size,
                    "stream": segment.kind[1],
                    "segment_type": "small" if segment.kind[0] else "large",
                    "segment_pool_id": segment.kind[2],
                    "is_expandable": self.expandable,
                    "blocks": [
                        {
                            "address": each.address,
                            "size": each.size,
                            "requested_size": each.requested,
                            "state": "active_allocated",
                            "frames": each.frames,
                        }
                        for each in segment.blocks
                        if address <= each.address < address + size
                    ],
                }


def snapshot_of(*devices):
    return {
        "segments": [segment for index, device in enumerate(devices) for segment in device.state(index)],
        "device_traces": [list(device.events) for device in devices],
        "allocator_settings": {"expandable_segments": devices[0].expandable},
        "external_annotations": list(devices[0].annotations),
    }


def save(path, snapshot):
    path.write_bytes(pickle.dumps(snapshot_of(snapshot) if isinstance(snapshot, Allocator) else snapshot))
    return path


def read(*paths, **options):
    return collect(MemoryOptions(path=("",), **options), Job(paths[0].parent, paths))


def codes(result):
    return [finding.code.removeprefix("memory.") for finding in result.findings]
