"""What a run is compared with. Each value comes from the last good run that has it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.judge.noise import comparable, for_ranks, ranks_of
from reportgen.judge.pairing import Pairing, pair_sections
from reportgen.model import Baseline, Document, Finding, Section

WORK = "work"
"""What a budget names in place of a metric, to hold the work of a step."""


class BaselineRun(NamedTuple):
    identity: Baseline
    sections: tuple[Section, ...]
    pairing: Pairing | None = None
    """Given where the sections come from several runs, and are paired already."""
    origins: Mapping[str, Baseline] = {}
    """By a budget's `key`, the run that its value comes from."""
    report: Callable[[], Document] | None = None
    """Opens the whole report of its newest run. `sections` have no facts."""


class Found(NamedTuple):
    run: BaselineRun | None = None
    findings: tuple[Finding, ...] = ()
    """Why there is no run, or why it is not the one that was asked for."""

    def paired_with(self, sections: Sequence[Section]) -> Pairing | None:
        return self.run and (self.run.pairing or pair_sections(sections, self.run.sections))


def has_value(section: Section, name: str) -> bool:
    return name in section.metrics or name in section.breakdowns or bool(name == WORK and section.work)


def with_values(section: Section, source: Section, names: Collection[str]) -> Section:
    """`section` with the metrics, breakdowns or work of `source` that have these names."""
    source = comparable(source)
    metrics = section.metrics | {name: each for name, each in source.metrics.items() if name in names}
    # A breakdown does not know its ranks, so it must fit those of the section that it joins.
    breakdowns = for_ranks(source, ranks_of(replace(section, metrics=metrics)))
    return replace(
        section,
        status="ok",
        metrics=metrics,
        breakdowns=section.breakdowns | {key: each for key, each in breakdowns.items() if key in names},
        work=source.work if WORK in names and source.work else section.work,
    )


def bare(section: Section) -> Section:
    """Without any value, for `with_values` to fill."""
    return Section(section.id, section.collector, "ok", section.inputs, {}, (), {}, pair_by=section.pair_by)


def as_next_baseline(document: Document) -> tuple[Section, ...]:
    """The sections of a stored report, without their facts, and with the values that it kept from its own baseline."""
    kept = {section.id: section for section in document.comparison.kept} if document.comparison else {}
    return tuple(
        with_values(section, own, [*own.metrics, *own.breakdowns, WORK])
        if (own := kept.get(section.id))
        else section
        for section in (replace(each, data={}) for each in document.sections)
    )


def for_verdicts(section: Section) -> Section:
    """All that a later verdict can depend on, in a few kilobytes."""
    work = section.work and replace(section.work, operations=(), calls={}, complete=False)
    return replace(
        section,
        data={},
        curves={},
        opportunities=(),
        metrics={name: replace(metric, help="") for name, metric in section.metrics.items()},
        findings=tuple(replace(each, remedy="", about=()) for each in section.findings),
        breakdowns={
            key: replace(
                each,
                values={},
                spreads={name: spread for name, spread in each.spreads.items() if name in each.sums},
                complete=False,
            )
            for key, each in section.breakdowns.items()
            if each.sums
        },
        work=work,
    )
