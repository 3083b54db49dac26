"""The I/O region and L2. Each has a block of its own, as either can be larger than the activations."""

from typing import NamedTuple

from reportgen.collectors.mlir.facts import ModuleFacts, RegionFacts
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kit import Table
from reportgen.views.mlir.maps import l2_over_time
from reportgen.views.mlir.tensors import Keys, label, share_table

_MOST_BARS = 12
_ROLES = {"input": Kind("input", palette.GREEN), "output": Kind("output", palette.ORANGE)}


class RegionBlock(NamedTuple):
    id: str
    number: int
    """Its place among the module's regions."""
    title: str
    lead: str
    chart: Chart | None
    table_title: str
    is_larger: bool
    """Than the activation region."""


def blocks(module: ModuleFacts, keys: Keys) -> list[RegionBlock]:
    return [_block(module, number, keys) for number, region in enumerate(module.regions) if region.shares]


def tables(module: ModuleFacts, keys: Keys) -> dict[str, Table]:
    return {
        "l2-table" if region.kind == "l2" else "io-table": share_table(region.shares, keys)
        for region in module.regions
        if region.shares
    }


def _block(module: ModuleFacts, number: int, keys: Keys) -> RegionBlock:
    region = module.regions[number]
    size = region.declared_bytes or region.used_bytes
    largest = f"{code(label(keys.tensors[region.shares[0].tensor]))}, with {human(region.shares[0].own_bytes, 'bytes')}"
    is_larger = size > module.declared_bytes
    if region.kind == "l2":
        lead = (
            f"Activations use {human(size, 'bytes')} of the chip's own L2 memory. Its peak is "
            f"{human(region.peak_live_bytes, 'bytes')} at step {region.peak_step}, where the largest is {largest}."
        )
        chart = l2_over_time(module, region)
        return RegionBlock("l2", number, "L2", lead, chart, "Live at the peak of L2", is_larger)
    lead = f"Inputs and outputs have {human(size, 'bytes')} of their own. The largest is {largest}."
    return RegionBlock(
        "io", number, "I/O region", lead, _sizes(region, keys), "Inputs and outputs", is_larger
    )


def _sizes(region: RegionFacts, keys: Keys) -> Chart:
    rows = [
        Row(label(tensor), [share.own_bytes * (tensor.role == role) for role in _ROLES])
        for share in region.shares
        if share.own_bytes and (tensor := keys.tensors[share.tensor])
    ]
    return stacked_bars(
        rows, list(_ROLES.values()), "bytes", "The size of each input and output", most_rows=_MOST_BARS
    )
