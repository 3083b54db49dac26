"""Diagnoses. Each is a function from an analysed module to findings."""

from collections.abc import Iterator, Sequence

from reportgen.collectors.mlir.facts import DeviceMemory, Fit
from reportgen.collectors.mlir.findings import layout, size
from reportgen.collectors.mlir.findings.case import Case
from reportgen.core.text import and_more, code
from reportgen.core.units import human
from reportgen.errors import InputError
from reportgen.model import Finding, Severity

__all__ = [
    "Case",
    "build_findings",
    "fit_findings",
    "human",
    "missing_finding",
    "unreadable_file",
    "unusable_log",
]

_CHECKS = (
    layout.overlaps,
    layout.misplaced_views,
    layout.strays,
    size.capacity,
    layout.harmless_overlaps,
    layout.unknown_sizes,
)
_ADVICE = (size.waste, size.io_at_peak)


def build_findings(cases: Sequence[Case]) -> Iterator[Finding]:
    largest = max(case.analysis.needed_bytes for case in cases)
    for case in cases:
        # The nets of an LLM share one activation region, so only the largest can make it smaller.
        sets_size = not case.analysis.module.is_llm or case.analysis.needed_bytes == largest
        for check in (*_CHECKS, *(_ADVICE if sets_size and not case.net.is_folded else ())):
            yield from check(case)
    yield from layout.assumed_same_addr(cases)


def unreadable_file(name: str, error: InputError) -> Finding:
    remedy = "Replace the file, or narrow the section's path. The figures leave it out."
    return Finding("error", "mlir.unreadable", name, str(error), remedy, "left-out")


def unusable_log(name: str, why: str) -> Finding:
    message = (
        f"{code(name)} does not describe these nets: {why}. So the exact size of the weights is unknown."
    )
    remedy = "Give the section every net of the build, and the log of the same run of `llm_convert`."
    return Finding("warning", "mlir.model_log", "model.log", message, remedy, "left-out")


def missing_finding(missing: Sequence[str]) -> Iterator[Finding]:
    if missing:
        message = f"The build lacks {and_more(missing, 6)}, so the device needs more than these nets show."
        remedy = "Give the section the whole folder that `llm_convert` made, after it has finished."
        yield Finding("warning", "mlir.missing_net", "nets", message, remedy, "total")


def fit_findings(fits: Sequence[Fit], device: DeviceMemory) -> Iterator[Finding]:
    for fit in fits:
        if fit.fits is False:
            remedy = "Quantise the weights further, or use shorter sequences, smaller inputs or more devices."
            # The user has not asked for a check against a size that only the file states.
            severity: Severity = "warning" if fit.is_from_file else "error"
            yield Finding(severity, "mlir.does_not_fit", fit.memory, fit.sentence, remedy, "total")
        elif fit.fits is None:
            why = device.incomplete or "the files do not show which weights the nets share"
            message = f"{fit.sentence} The exact size is unknown, because {why}."
            remedy = "Give the section every net of the build, and the `model.log` of the same run."
            yield Finding("warning", "mlir.may_not_fit", fit.memory, message, remedy, "total")
