"""What is computed from each rank and merged over the ranks. A diagnosis may declare further tables of its own."""

from typing import Any

from reportgen.collectors.kineto.tables import (
    breakdowns,
    code,
    collectives,
    compiling,
    memory,
    operators,
    recording,
    rooflines,
    work,
)
from reportgen.collectors.kineto.tables.table import Table

TABLES: tuple[Table[Any], ...] = (
    operators.OPS, operators.ANNOTATIONS, operators.KERNELS,
    operators.SHAPES, operators.PRODUCTS,
    code.MODULES, code.FLAME,
    collectives.COLLECTIVES, collectives.COLLECTIVE_TOTALS,
    rooflines.ROOFLINE, rooflines.KINDS, rooflines.UNCOSTED, rooflines.USAGE, rooflines.GRAPHS,
    memory.PEAK, memory.GROWTH,
    compiling.COMPILATIONS, compiling.GRAPH_BREAKS, compiling.COMPILE_CAUSES,
    work.WORK, work.OPERATIONS,
    recording.RECORDING, recording.COUNTERS, recording.ARGUMENTS,
    *breakdowns.BREAKDOWNS.values(),
)  # fmt: skip
