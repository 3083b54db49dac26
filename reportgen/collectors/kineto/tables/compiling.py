"""What the events of `torch.compile` say: when it compiled, and where a graph broke."""

import re
from collections.abc import Iterator
from operator import or_

import numpy as np

from reportgen.collectors.kineto.facts import Compilation, GraphBreak
from reportgen.collectors.kineto.model import RankModel, vocabulary
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.vocabulary import does_cpu_work
from reportgen.collectors.kineto.read.arrays import members, pick, us
from reportgen.collectors.kineto.tables.table import Table, summed
from reportgen.collectors.kineto.tables.work import typical_step

_compile_id = re.compile(r"(?:compile_id=|Torch-Compiled Region: )(?:!\d+/)?(\d{1,9}/\d{1,9})").search
_MOST_NAMES = 3


def _compilations(rank: RankModel) -> Iterator[Compilation]:
    run, host = rank.run, rank.trace.host
    rows = np.flatnonzero(run.host_compiling == np.arange(len(host)))
    rows = rows[run.host_step[rows] >= 0]
    named = np.flatnonzero((run.host_compiling >= 0) & run.trace.named(host, _compile_id))
    for step, places in members(run.host_step[rows]):
        own = rows[places]
        inside = named[np.isin(run.host_compiling[named], own)]
        ids = sorted({match[1] for row in inside.tolist() if (match := _compile_id(run.host_name(row)))})
        yield Compilation(
            rank=rank.source.rank,
            step=run.steps.numbers[step] if run.steps.numbers else None,
            time_us=us(host.duration[own].sum()),
            is_repeat=step > 0 or any(not each.endswith("/0") for each in ids),
            function_ids=tuple(ids[:_MOST_NAMES]),
            source=rank.origin.source_of(int(own[0])),
        )


def _graph_breaks(rank: RankModel) -> Iterator[GraphBreak]:
    """After a break, the rest of a function is a region inside the first. Modules compiled apart lie side by side."""
    run = rank.run
    is_region = run.trace.named(run.trace.host, vocabulary.is_compiled_region)
    rows = np.flatnonzero(is_region & (run.host_step == typical_step(rank).position))
    if len(rows) < 2:
        return
    outermost = run.tree.outermost(is_region)[rows]
    resumed, first = rows[outermost != rows], outermost[outermost != rows]
    for _, own in members(pick(run.trace.host.name, first)):
        yield GraphBreak(
            region=run.host_name(int(first[own[0]])).partition(": ")[2],
            breaks=len(own),
            eager=_eager_before(run, int(resumed[own[0]])),
            source=rank.origin.source_of(int(resumed[own[0]])),
        )


def _eager_before(run: Linked, row: int) -> tuple[str, ...]:
    """The operators between the last graph and this region. They lie directly in the interrupted region."""
    parent = int(run.tree.parent[row])
    siblings = parent + 1 + np.flatnonzero(run.tree.parent[parent + 1 : row] == parent)
    names: list[str] = []
    for name in map(run.host_name, siblings[::-1][:200].tolist()):
        if name.startswith(("CompiledFunction", "## Call CompiledFxGraph")):
            return tuple(dict.fromkeys(names))[:_MOST_NAMES]
        if does_cpu_work(name) or name in ("aten::item", "aten::is_nonzero"):
            names.append(name)
    # Without a graph's own range, its operators cannot be told from eager ones.
    return ()


COMPILATIONS = Table(
    "compilations",
    _compilations,
    key="rank step",
    merge=summed("time_us", is_repeat=or_),
    weight=lambda each: (each.is_repeat, each.time_us),
    stored=50,
    per_rank=50,
    arrange=lambda rows: sorted(rows.top(rows.table.stored), key=lambda each: (each.step or 0, each.rank)),
)
GRAPH_BREAKS = Table("graph_breaks", _graph_breaks, key="region", stored=50, per_rank=50)
# Every rank compiles the same code at the same time, so their times do not add up.
COMPILE_CAUSES = Table(
    "compile_causes",
    lambda rank: rank.trace.header.compile_causes or (),
    key="kind topic function place",
    merge={"count": max, "time_us": max, "is_eager": or_},
    weight=lambda each: (each.is_eager, each.count, each.time_us),
    stored=50,
)
