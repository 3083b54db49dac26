"""From a graph of operators to the facts of one strategy on one piece of hardware."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from reportgen.collectors.fusion.balance import alike_subgraphs, balance_of, missed_fusions, patterns_of
from reportgen.collectors.fusion.dataflow import Dataflow, Group, owners, totals_of
from reportgen.collectors.fusion.edits import OperatorNames, apply_edits
from reportgen.collectors.fusion.facts import (
    STRATEGIES,
    Capture,
    FusionFacts,
    Hardware,
    Prediction,
    Strategy,
    Totals,
)
from reportgen.collectors.fusion.hardware import hardware_for, is_gpu, precisions_of
from reportgen.collectors.fusion.lower import lower
from reportgen.collectors.fusion.memory import memory_of
from reportgen.collectors.fusion.options import LIVE, FusionOptions
from reportgen.collectors.fusion.prediction.groups import predict, prediction_of
from reportgen.collectors.fusion.realistic import Work, achieved_us, work_of
from reportgen.collectors.fusion.strategies import held_bytes, partition
from reportgen.collectors.fusion.trace import Trace
from reportgen.core.text import one_line, stored_name
from reportgen.errors import InputError, did_you_mean
from reportgen.roofline.declared import OwnCost, operator_name
from reportgen.roofline.hardware import PRESETS, OwnHardware, PresetName

TRAFFIC_PATTERNS = 12
LISTED_INPUTS = 16
LISTED_DECISIONS = 40
LISTED_SUBGRAPHS = 120


class Analysis:
    """One captured model, to be partitioned in any number of ways."""

    def __init__(self, model: str, trace: Trace, options: FusionOptions = LIVE) -> None:
        self.trace = trace
        self._options = options
        self.lowered = lower(trace, _own_costs(trace, options), options.tf32)
        if not self.lowered.graph.operators:
            raise InputError("the model computes nothing on these inputs, so there is nothing to fuse")
        self.flow = Dataflow(self.lowered.graph)
        self.predicted = predict(self.flow, self.lowered.operands, options.backend)
        inputs = tuple(map(str, trace.inputs[:LISTED_INPUTS]))
        self._capture = Capture(
            model=stored_name(model),
            method=trace.method,
            inputs=inputs,
            parameters=trace.parameters,
            fallback_reason=trace.fallback_reason,
            mode=options.mode,
            optimizer=f"fused {options.optimizer}" if options.fused_optimizer else options.optimizer,
            decisions=tuple(
                sorted(trace.decisions, key=lambda each: each.grounds != "assumed")[:LISTED_DECISIONS]
            ),
            caveats=tuple(trace.caveats),
        )
        self._partitions: dict[tuple[Strategy, int | None], list[Group]] = {}
        self._alike: dict[int, list[tuple[Group, int]]] = {}

    def facts(
        self,
        strategy: Strategy,
        chosen: PresetName | OwnHardware | None,
        split_after: Sequence[str] = (),
        fuse: Sequence[Sequence[str]] = (),
    ) -> FusionFacts:
        """The facts of the whole graph, before any of it is trimmed."""
        graph = self.lowered.graph
        precisions = precisions_of(graph)
        hardware = hardware_for(chosen, precisions, self._options)
        unedited = self.groups(strategy, hardware)
        groups = apply_edits(self.flow, OperatorNames(graph), unedited, split_after, fuse)
        subgraphs = tuple(self.flow.subgraph(group, hardware) for group in groups)
        owner = owners(unedited)
        alike = alike_subgraphs(self.flow, subgraphs)
        missed = missed_fusions(self.flow, subgraphs, hardware, self.predicted.groups)
        presets = [hardware_for(name, precisions) for name in PRESETS]
        return FusionFacts(
            capture=self._capture,
            hardware=hardware,
            strategy=strategy,
            operator_count=len(graph.operators),
            graph=graph,
            subgraphs=subgraphs,
            unedited=tuple(owner[index] for index in range(len(graph.operators))),
            edited=groups != unedited,
            totals=self._with_rates(totals_of(subgraphs, strategy, hardware), groups, hardware),
            strategies=tuple(
                self._with_rates(self._totals(each, hardware), self.groups(each, hardware), hardware)
                for each in STRATEGIES
            ),
            targets=tuple((preset, self._totals(strategy, preset)) for preset in presets),
            traffic=tuple(
                sorted(patterns_of(subgraphs), key=lambda each: -each.unfused_bytes)[:TRAFFIC_PATTERNS]
            ),
            costliest=tuple(alike[:LISTED_SUBGRAPHS]),
            alike_count=len(alike),
            balance=balance_of(subgraphs, missed),
            unknown=self.lowered.unknown,
            memory=memory_of(self.trace, self.lowered, hardware, self._options),
            prediction=self._prediction(hardware),
        )

    def _prediction(self, hardware: Hardware) -> Prediction:
        groups = self.predicted.groups
        subgraphs = [self.flow.subgraph(group, hardware) for group in groups]
        missed = missed_fusions(self.flow, subgraphs, hardware, groups)
        return prediction_of(self.flow, self.predicted, subgraphs, missed, hardware)

    def groups(self, strategy: Strategy, hardware: Hardware) -> list[Group]:
        if strategy == "compile":
            return self.predicted.groups
        limit = hardware.on_chip_bytes
        binding = strategy == "epilogue" and limit is not None and limit < self._most_held_bytes
        key = strategy, limit if binding else None
        if key not in self._partitions:
            self._partitions[key] = partition(self.flow, strategy, key[1])
        return self._partitions[key]

    @cached_property
    def _most_held_bytes(self) -> int:
        operators = self.flow.operators
        edges = (
            (each, operators[user])
            for each, users in zip(operators, self.flow.users, strict=True)
            for user in users
        )
        return max((held_bytes(*edge) for edge in edges), default=0)

    def _with_rates(self, totals: Totals, groups: Sequence[Group], hardware: Hardware) -> Totals:
        if not is_gpu(hardware):
            return totals
        work = [each.compiled() for each in self._work] if totals.strategy == "compile" else self._work
        return replace(totals, achieved_us=achieved_us(self.flow, work, groups, hardware))

    @cached_property
    def _work(self) -> list[Work]:
        pairs = zip(self.flow.operators, self.lowered.operands, strict=True)
        return [work_of(operator, call, self.trace) for operator, (call, _) in pairs]

    def _totals(self, strategy: Strategy, hardware: Hardware) -> Totals:
        groups = self.groups(strategy, hardware)
        if id(groups) not in self._alike:
            self._alike[id(groups)] = self.flow.alike(groups)
        costed = [(self.flow.subgraph(group, hardware), count) for group, count in self._alike[id(groups)]]
        return totals_of([each for each, count in costed for _ in range(count)], strategy, hardware)


def _own_costs(trace: Trace, options: FusionOptions) -> dict[str, OwnCost]:
    called = {operator_name(call.target) for call in trace.calls} if options.costs else set()
    for typed in options.costs:
        if operator_name(typed) not in called:
            hint = did_you_mean(operator_name(typed), called) or "; the report lists its unknown operators"
            raise InputError(one_line(f'costs: the model calls no operator "{one_line(typed, 200)}"{hint}'))
    return {operator_name(typed): cost for typed, cost in options.costs.items()}
