"""From a trace to the facts of a strategy."""

from collections.abc import Sequence
from functools import cache, partial
from math import inf

from msgspec.structs import replace

from reportgen.collectors.fusion import balance
from reportgen.collectors.fusion.dataflow import Group, grouped, owners
from reportgen.collectors.fusion.edits import apply_edits
from reportgen.collectors.fusion.facts import (
    STRATEGIES,
    Capture,
    FusionFacts,
    Hardware,
    Prediction,
    Strategy,
    Subgraph,
    Totals,
)
from reportgen.collectors.fusion.hardware import achieved_us, hardware_for, precisions_of, work_of
from reportgen.collectors.fusion.lower import lower, unknown_operators
from reportgen.collectors.fusion.memory import memory_of
from reportgen.collectors.fusion.options import LIVE, FusionOptions
from reportgen.collectors.fusion.prediction import groups_of, predict
from reportgen.collectors.fusion.strategies import held_bytes, partition
from reportgen.collectors.fusion.trace import Trace
from reportgen.core.text import stored_name
from reportgen.roofline.hardware import PRESETS

TRAFFIC_PATTERNS = 12
LISTED_INPUTS = 16
LISTED_DECISIONS = 40
LISTED_SUBGRAPHS = 120
LISTED_GAINS = 6


class Analysis:
    """One captured model, to be partitioned by any strategy."""

    def __init__(self, model: str, trace: Trace, options: FusionOptions = LIVE) -> None:
        self._model, self.trace, self._options = model, trace, options
        flow = self.flow = lower(trace, options)
        self.kernels = predict(flow, options.backend)
        """Those that `torch.compile` is predicted to launch."""
        self._compiled = groups_of(flow, self.kernels)
        self._precisions = precisions_of(flow.graph)
        self._hardware = hardware_for(options, self._precisions)
        self._work = list(map(partial(work_of, trace), flow.operators, flow.calls))
        self._most_held_bytes = max((held_bytes(flow, *edge) for edge in flow.edges()), default=0)
        # The totals are wanted on every preset, and most presets give the same partition.
        self._partition = cache(partial(partition, flow))
        self._alike: dict[int, list[list[Group]]] = {}

    def facts(self, strategy: Strategy) -> FusionFacts:
        """The facts of the whole graph, before any of it is trimmed."""
        flow, hardware, options = self.flow, self._hardware, self._options
        unedited = self.groups(strategy)
        groups = apply_edits(flow, unedited, options)
        subgraphs = tuple(flow.subgraph(group, hardware) for group in groups)
        alike, unknown = balance.alike_subgraphs(flow, subgraphs), unknown_operators(flow)
        traffic = sorted(balance.patterns_of(subgraphs), key=lambda each: -each.unfused_bytes)
        presets = [hardware_for(replace(LIVE, hardware=name), self._precisions) for name in PRESETS]
        return FusionFacts(
            capture=self._capture(),
            hardware=hardware,
            strategy=strategy,
            operator_count=len(flow.operators),
            graph=flow.graph,
            subgraphs=subgraphs,
            unedited=tuple(position for _, position in sorted(owners(unedited).items())),
            edited=groups != unedited,
            totals=self._with_rates(_totals(subgraphs, strategy, hardware), groups),
            strategies=tuple(
                self._with_rates(self._totals(each, hardware), self.groups(each)) for each in STRATEGIES
            ),
            targets=tuple((preset, self._totals(strategy, preset)) for preset in presets),
            traffic=tuple(traffic[:TRAFFIC_PATTERNS]),
            costliest=tuple(alike[:LISTED_SUBGRAPHS]),
            alike_count=len(alike),
            balance=balance.balance_of(
                subgraphs, balance.missed_fusions(flow, subgraphs, hardware, self._compiled)
            ),
            unknown=unknown,
            memory=memory_of(self.trace, flow, hardware, options)
            if all(each.sized for each in unknown)
            else None,
            prediction=self._prediction(),
            measured_from=options.measured_from,
        )

    def groups(self, strategy: Strategy, hardware: Hardware | None = None) -> list[Group]:
        """Without edits. By default on the section's hardware."""
        if strategy == "compile":
            return self._compiled
        limit = (hardware or self._hardware).on_chip_bytes if strategy == "epilogue" else None
        return self._partition(strategy, min(inf if limit is None else limit, self._most_held_bytes))

    def _capture(self) -> Capture:
        trace, options = self.trace, self._options
        return Capture(
            model=stored_name(self._model),
            method=trace.method,
            inputs=tuple(map(str, trace.inputs[:LISTED_INPUTS])),
            parameters=trace.parameters,
            fallback_reason=trace.fallback_reason,
            mode=options.mode,
            optimizer=f"fused {options.optimizer}" if options.fused_optimizer else options.optimizer,
            decisions=tuple(
                sorted(trace.decisions, key=lambda each: each.grounds != "assumed")[:LISTED_DECISIONS]
            ),
            caveats=tuple(trace.caveats),
        )

    def _prediction(self) -> Prediction:
        flow, hardware = self.flow, self._hardware
        subgraphs = [flow.subgraph(group, hardware) for group in self._compiled]
        missed = balance.missed_fusions(flow, subgraphs, hardware, self._compiled)
        return Prediction(
            kernels=len(self.kernels),
            library_calls=sum(kernel.library for kernel in self.kernels),
            free=tuple(balance.fusion_gains(flow, subgraphs, hardware)[:LISTED_GAINS]),
            by_hand=tuple(each.gain for each in missed[:LISTED_GAINS] if each.gain.saved_us),
            backend=self._options.backend,
        )

    def _with_rates(self, totals: Totals, groups: Sequence[Group]) -> Totals:
        if not self._options.has_gpu_preset:
            return totals
        time_us = achieved_us(
            self.flow, self._work, groups, self._hardware, is_compiled=totals.strategy == "compile"
        )
        return replace(totals, achieved_us=time_us)

    def _totals(self, strategy: Strategy, hardware: Hardware) -> Totals:
        groups = self.groups(strategy, hardware)
        if id(groups) not in self._alike:
            self._alike[id(groups)] = list(grouped(groups, self.flow.cost_key).values())
        costed = ([self.flow.subgraph(same[0], hardware)] * len(same) for same in self._alike[id(groups)])
        return _totals([each for same in costed for each in same], strategy, hardware)


def _totals(subgraphs: Sequence[Subgraph], strategy: Strategy, hardware: Hardware) -> Totals:
    memory_bound = [subgraph for subgraph in subgraphs if subgraph.bound == "memory"]
    return Totals(
        strategy=strategy,
        hardware=hardware.name,
        subgraphs=len(subgraphs),
        macs=sum(subgraph.macs for subgraph in subgraphs),
        flops=sum(subgraph.flops for subgraph in subgraphs),
        external_bytes=sum(subgraph.external_bytes for subgraph in subgraphs),
        time_us=sum(subgraph.time_us for subgraph in subgraphs),
        memory_bound_subgraphs=len(memory_bound),
        memory_bound_us=sum(subgraph.time_us for subgraph in memory_bound),
    )
