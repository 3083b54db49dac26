"""Outputs that lie on an input because `model_deploy` got `--same_addr`. The file does not record that."""

from collections.abc import Sequence
from typing import NamedTuple

from reportgen.collectors.mlir.in_place import safely_overwritten
from reportgen.collectors.mlir.options import MlirOptions, parse_pairs
from reportgen.collectors.mlir.program import Program, Span, Tensor
from reportgen.core.text import matches, one_line
from reportgen.errors import InputError, did_you_mean

# It shifts a state along and appends to it, and is made to do so in place.
_UPDATES_STATE = "tpu.ConcatSlice"


class SameAddress(NamedTuple):
    input_number: int
    output_number: int
    source: Tensor
    output: Tensor


def same_addresses(program: Program, declared: Sequence[tuple[int, int]] | None) -> list[SameAddress]:
    """The declared pairs, or else those that look like it: an output of an input's size at its address.

    An input that is still needed when the output is written really is harmed, so it makes no pair.
    """
    if declared is None:
        at_address = {source.address: number for number, source in enumerate(program.inputs) if source}
        candidates = [
            (at_address[output.address], number)
            for number, output in enumerate(program.outputs)
            if output and output.address in at_address
        ]
    else:
        candidates = [(i, o) for i, o in declared if i < len(program.inputs) and o < len(program.outputs)]
    pairs = []
    for input_number, output_number in candidates:
        source, output = program.inputs[input_number], program.outputs[output_number]
        if source and output and _replaces(output, source, is_declared=declared is not None):
            pairs.append(SameAddress(input_number, output_number, source, output))
    return pairs


def check_option(options: MlirOptions, nets: Sequence[tuple[str, Program]]) -> None:
    """Each pattern must match a net, and each of its pairs must exist in one of those."""
    for pattern, text in options.same_addr_by_net.items():
        programs = [program for name, program in nets if matches(pattern, name)]
        if not programs:
            hint = did_you_mean(pattern, [name for name, _ in nets]) or "; correct it"
            raise InputError(f'same_addr: no net is named "{one_line(pattern, 80)}"{hint}')
        for source, output in parse_pairs(text):
            if not any(source < len(each.inputs) and output < len(each.outputs) for each in programs):
                raise InputError(
                    f"same_addr: the net has no input {source} or no output {output}; both count from 0"
                )


def end_replaced_inputs(pairs: Sequence[SameAddress]) -> None:
    """Such an input is live until its output is written, and not to the end."""
    for pair in pairs:
        pair.source.last_step = min(pair.source.last_step, pair.output.first_step)
        pair.source.live = [Span(0, pair.source.last_step)]


def _replaces(output: Tensor, source: Tensor, *, is_declared: bool) -> bool:
    is_view = output.may_alias and source in output.operands
    if output.role != "output" or output.address != source.address or is_view:
        return False
    last_read = max([source.kept_through, *source.read_at])
    if is_declared:
        return last_read <= output.first_step
    in_place = output.producer.name == _UPDATES_STATE or source in safely_overwritten(output)
    done_with = last_read < output.first_step or (last_read == output.first_step and in_place)
    return done_with and output.size_bytes == source.size_bytes and source.last_step >= output.first_step
