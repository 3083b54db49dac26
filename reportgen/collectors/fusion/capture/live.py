"""Captures an object of the running program, for the Python interface."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from reportgen.collectors.fusion.capture.decode import decode_example
from reportgen.collectors.fusion.capture.exported import read_program
from reportgen.collectors.fusion.capture.model import capture, fit_batch
from reportgen.collectors.fusion.eager.fake_copy import Example, Subject
from reportgen.collectors.fusion.eager.tensors import known
from reportgen.collectors.fusion.options import LIVE, FusionOptions
from reportgen.collectors.fusion.trace import Trace
from reportgen.errors import UsageError


def trace_live_model(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: FusionOptions = LIVE
) -> Trace:
    if isinstance(model, ExportedProgram):
        if given := options.needing_code:
            raise UsageError(f"an exported program is fixed, so {given} cannot apply; pass the module")
        if not args and not kwargs:
            return read_program(model)
        model = model.module()
    if isinstance(model, fx.Graph):
        owner = model.owning_module
        model = owner if owner is not None and owner.graph is model else _standalone(model)
    if not isinstance(model, nn.Module):
        raise UsageError(
            f"partition takes a module, an FX graph or an exported program, not a {type(model).__name__}"
        )
    if isinstance(model, fx.GraphModule) and not args and not kwargs:
        args = [_recorded_input(node) for node in model.graph.find_nodes(op="placeholder")]
    if options.decode and (args or kwargs):
        raise UsageError("`decode` makes its own inputs; pass the model alone")
    name_file = attrgetter("name")
    example = decode_example(model, options, name_file) if options.decode else Example(args, kwargs)
    subject = Subject(model, example, options, name_file)
    trace = capture(subject)
    fit_batch(trace, subject)
    return trace


def _standalone(graph: fx.Graph) -> fx.GraphModule:
    if any(node.op in ("call_module", "get_attr") for node in graph.nodes):
        raise UsageError(
            "this FX graph refers to a module that it does not hold; pass fx.GraphModule(module, graph)"
        )
    copy = fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    return fx.GraphModule(nn.Module(), copy)


def _recorded_input(node: fx.Node) -> torch.Tensor:
    """As `ShapeProp`, `make_fx` or `torch.export` noted it."""
    noted = next(
        (node.meta[key] for key in ("val", "example_value", "tensor_meta") if key in node.meta), None
    )
    if noted is None or not hasattr(noted, "shape"):
        raise UsageError(
            f"the graph does not record the shape of `{node.name}`; pass example inputs after it"
        )
    return torch.empty([known(size) for size in noted.shape], dtype=noted.dtype, device="meta")
