"""Detects every diagnosis, prices the cures, and then words each finding once."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collectors.kineto.diagnoses import DIAGNOSES, Diagnosis
from reportgen.collectors.kineto.diagnoses.evidence import WARNED_SHARE, Evidence, Symptom
from reportgen.collectors.kineto.diagnoses.recording import file_faults, lacks_many_kernels
from reportgen.collectors.kineto.facts import FileFaults, Gain, KinetoFacts, Outlook
from reportgen.collectors.kineto.job.pricing import Predictor, effect_of, opportunities
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.tables.files import File, Merged
from reportgen.model import SEVERITIES, Finding, Opportunity

_NO_GAIN_PERCENT = 1
_LINGERS = 1 / 3
"""A cause is taken to be gone only under this part of its threshold."""
_MOST_FAULTS = 100
_OF_IDLE_TIME = ("host_bound", "host_sync", "launch_bound", "input_stall")


class Concluded(NamedTuple):
    facts: KinetoFacts
    """With the outlook, and the files that have faults."""
    findings: list[Finding]
    opportunities: list[Opportunity]
    lingering: list[str]


def conclude(
    facts: KinetoFacts, merged: Merged, options: KinetoOptions, predictor: Predictor | None
) -> Concluded:
    evidence = Evidence(
        facts,
        merged,
        options,
        predictor.step_us if predictor else None,
        predictor.places if predictor else {},
    )
    symptoms = [(diagnosis, symptom) for diagnosis in DIAGNOSES for symptom in diagnosis.detect(evidence)]
    found = [each for each in symptoms if not _is_vetoed(*each, merged, predictor)]
    present = {
        each.code for each, sign in symptoms if sign.share is None or sign.share > sign.threshold * _LINGERS
    }
    outlook = predictor.outlook({diagnosis.name for diagnosis, _ in found}) if predictor else None
    unit = "a step" if facts.step_count else "the traced work"
    worded = []
    for diagnosis, symptom in found:
        action = predictor.best_cure(diagnosis.name) if predictor else None
        priced = (outlook, gain) if outlook and action and (gain := outlook.gain(action.cures[0])) else None
        worded.append(_worded(diagnosis, symptom, priced, unit))
    findings = [finding for _, finding in sorted(worded, key=itemgetter(0))]
    faults = _faults(merged, findings)
    facts = replace(
        facts,
        efficiency=facts.efficiency and replace(facts.efficiency, outlook=outlook),
        faults=faults[:_MOST_FAULTS],
        left_out=facts.left_out
        | ({"faults": len(faults) - _MOST_FAULTS} if len(faults) > _MOST_FAULTS else {}),
    )
    lingering = sorted(present - {each.code for each in findings})
    return Concluded(facts, findings, opportunities(outlook, facts, unit) if outlook else [], lingering)


def looks_idle(file: File) -> bool:
    """So many of its kernels are missing that its device's idle time means nothing."""
    return lacks_many_kernels(file) and file.row.launches is not None


def _is_vetoed(diagnosis: Diagnosis, symptom: Symptom, merged: Merged, predictor: Predictor | None) -> bool:
    """Every reason not to report a symptom."""
    if symptom.is_faint or (symptom.share is not None and symptom.share < symptom.threshold):
        return True
    if diagnosis.name in _OF_IDLE_TIME and any(map(looks_idle, merged.files)):
        return True
    if symptom.least_gain and predictor and (action := predictor.best_cure(diagnosis.name)):
        return 1 - predictor.alone_us(action) / predictor.step_us < symptom.least_gain
    return False


def _worded(
    diagnosis: Diagnosis, symptom: Symptom, priced: tuple[Outlook, Gain] | None, unit: str
) -> tuple[tuple[float, ...], Finding]:
    """The finding, after the key that orders it: errors, then the largest gains, then the notes on the data."""
    message, remedy, share = symptom.message, symptom.remedy, symptom.share or 0
    percent = -1 if symptom.gain is None else 100 * symptom.gain
    if priced:
        outlook, gain = priced
        percent = outlook.percent(gain.alone_us)
        if percent < _NO_GAIN_PERCENT:
            message += f" Fixing only this would not shorten {unit}, because something else limits it."
        else:
            message += f" Once fixed, {effect_of(gain, outlook, unit)}."
            remedy += f" The predicted gain assumes that {gain.assumes}."
    warns = round(percent / 100 if priced else share, 8) >= WARNED_SHARE
    severity = symptom.severity or ("warning" if warns else "info")
    finding = Finding(
        severity,
        diagnosis.code,
        symptom.subject,
        message,
        remedy,
        symptom.evidence,
        about=symptom.about,
        figure=symptom.figure,
        completeness=symptom.completeness,
    )
    return (severity != "error", SEVERITIES.index(severity) * symptom.completeness, -percent, -share), finding


def _faults(merged: Merged, findings: Sequence[Finding]) -> tuple[FileFaults, ...]:
    """The gravest first."""
    files = {file.row.file: file for file in merged.files}
    named = dict.fromkeys(each.subject for each in findings if each.completeness and each.subject in files)
    return (
        *(FileFaults(name, "left out: unreadable") for name, _ in merged.unreadable),
        *(FileFaults(row.file, "left out: same rank", row.events) for row in merged.duplicates),
        *(file_faults(files[name]) for name in named),
        *(FileFaults(name, f"left out: {role}") for name, role in merged.skipped),
    )
