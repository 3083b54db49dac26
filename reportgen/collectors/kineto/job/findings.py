"""Detects every diagnosis, prices the cures, and then words each finding once."""

from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collectors.kineto.actions import ACTIONS
from reportgen.collectors.kineto.diagnoses import DIAGNOSES
from reportgen.collectors.kineto.diagnoses.evidence import MENTIONED_SHARE, WARNED_SHARE, Evidence, Symptom
from reportgen.collectors.kineto.diagnoses.outlier_step import OUTLIERS
from reportgen.collectors.kineto.diagnoses.recording import file_faults, looks_idle
from reportgen.collectors.kineto.diagnoses.warm_up import WARM_UP
from reportgen.collectors.kineto.facts import KinetoFacts, Outlook
from reportgen.collectors.kineto.job.pricing import Predictor
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.tables.files import Merged
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.model import SEVERITIES, Finding, Opportunity

_LINGERS = 1 / 3
"""A cause is taken to be gone only under this part of its threshold."""
_NEEDS_EVIDENCE = 0.05
"""An action that gains this much is advised even if its diagnosis alone would be too small to report."""
_MUCH_UNKNOWN = 0.25
_MOST_FAULTS = 100
_CURES = {action.name: action.cures.split() for action in ACTIONS}


class Concluded(NamedTuple):
    facts: KinetoFacts
    """With the outlook, and the files that have faults."""
    findings: list[Finding]
    opportunities: list[Opportunity]
    lingering: list[str]


def conclude(
    facts: KinetoFacts, merged: Merged, options: KinetoOptions, predictor: Predictor | None
) -> Concluded:
    step_us, places = (predictor.step_us, predictor.places) if predictor else (None, {})
    symptoms = [
        symptom
        for each in DIAGNOSES
        for symptom in each.detect(
            Evidence(facts, merged, options, step_us, each.name, places.get(each.name, ()))
        )
    ]
    found = _reported(_can_be_judged(symptoms, merged), merged, predictor)
    names, advice = [each.name for each in found], []
    if predictor:
        outlook = predictor.outlook(names)
        facts = replace(facts, efficiency=replace(facts.efficiency, outlook=outlook))
        advice = _opportunities(outlook, facts, names)
    worded = [_worded(symptom, advice, predictor, facts) for symptom in found]
    findings = [finding for _, finding in sorted(worded, key=itemgetter(0))]
    # A fault in steps that were not replayed has no price, and is still worth fixing.
    has_warning = any(each.severity == "warning" and not each.completeness for each in findings)
    if predictor and facts.device_kind == "gpu" and not (advice or has_warning):
        advice = [Opportunity(_nothing_to_gain(outlook, facts), 0)]
    faults = file_faults(merged, (each.subject for each in findings if each.completeness))
    left_out = {"faults": len(faults) - _MOST_FAULTS} if len(faults) > _MOST_FAULTS else {}
    facts = replace(facts, faults=faults[:_MOST_FAULTS], left_out=facts.left_out | left_out)
    present = {each.code for each in symptoms if each.share is None or each.share > each.threshold * _LINGERS}
    return Concluded(facts, findings, advice, sorted(present - {each.code for each in found}))


def _can_be_judged(symptoms: Sequence[Symptom], merged: Merged) -> list[Symptom]:
    lacks_kernels = any(map(looks_idle, merged.files))
    is_cold = any(not each.has_warm_part for each in merged[WARM_UP])
    return [
        each
        for each in symptoms
        if not (each.is_faint or (each.is_idle_time and lacks_kernels))
        and (not is_cold or each.share is None or each.completeness)
    ]


def _reported(detected: Sequence[Symptom], merged: Merged, predictor: Predictor | None) -> list[Symptom]:
    """Those that are large and whose cure gains enough, and the best evidence for each action that gains much."""
    kept = [each for each in detected if each.share is None or each.share >= each.threshold]
    if predictor is None:
        return kept

    # The replay knows the typical step: without the profiler, first calls and slow steps.
    is_distorted = (
        predictor.is_timed or len(merged[WARM_UP]) or any(each.is_clear for each in merged[OUTLIERS])
    )

    def gains_enough(symptom: Symptom) -> bool:
        best = next(map(predictor.gain, predictor.cures(symptom.name)), None)
        if symptom.is_idle_time and is_distorted:
            return (best or 0) >= MENTIONED_SHARE
        return best is None or not symptom.least_gain or best >= symptom.least_gain

    kept = list(filter(gains_enough, kept))
    for action in filter(predictor.is_firm, predictor.actions):
        evidence = [each for each in detected if each.name in _CURES[action.name] and (each.share or 0) > 0]
        if evidence and not any(each in kept for each in evidence):
            largest = max(evidence, key=lambda each: each.share or 0)
            if predictor.gain(action) >= max(_NEEDS_EVIDENCE, largest.least_gain):
                kept.append(largest)
    return [each for each in detected if each in kept]


def _unit(facts: KinetoFacts) -> str:
    return "a step" if facts.step_count else "the traced work"


def _opportunities(outlook: Outlook, facts: KinetoFacts, found: Collection[str]) -> list[Opportunity]:
    """Each has the code of the diagnosis that is its main evidence."""
    listed = []
    for gain in outlook.gains:
        (least, most), best = outlook.percents(gain), "at best " * gain.at_best
        if gain.other_percent is None:
            times = f"{human(outlook.step_us, 'us')} → {human(gain.alone_us, 'us')}"
            promise = f"{best}{times}{' a step' * bool(facts.step_count)} ({most:.0f}% less)"
        else:
            promise = f"{_unit(facts)} is {best}{max(least, 0):.0f} to {most:.0f}% shorter"
        if (percent := round((least + most) / 2, 3)) >= 100 * MENTIONED_SHARE:
            lead = next(f"kineto.{name}" for name in _CURES[gain.action] if name in found)
            listed.append(
                Opportunity(f"{gain.label}: {promise}.", percent, lead, gain.action, gain.line, gain.where)
            )
    return listed


def _nothing_to_gain(outlook: Outlook, facts: KinetoFacts) -> str:
    """Says so, and where to look next."""
    sentence = f"No known fix would shorten {_unit(facts)} by {MENTIONED_SHARE:.0%} or more."
    unknown = [each for each in facts.efficiency.uncosted if each.why != "no shapes"]
    if (graphs := facts.efficiency.graphs) and not graphs.given:
        sentence += " Set `graph_capture` to see into its CUDA graphs."
    elif unknown and (share := facts.per_step(unknown[0].time_us) / outlook.step_us) >= _MUCH_UNKNOWN:
        name = code(unknown[0].name, 60)
        sentence += (
            f" Look next at {name}: it takes {min(share, 1):.0%} of the time, and its roof is not known."
        )
    elif "shapes" not in facts.capture.features:
        sentence += " Record with `record_shapes=True` to measure its kernels against the hardware."
    elif outlook.floor_us:
        sentence += f" The hardware's floor is {human(outlook.floor_us, 'us')}."
    return sentence


def _worded(
    symptom: Symptom, advice: Sequence[Opportunity], predictor: Predictor | None, facts: KinetoFacts
) -> tuple[tuple[float, ...], Finding]:
    """The finding, after the key that orders it: errors, then the largest gains, then the notes on the data."""
    message, remedy, share, outlook = (
        symptom.message,
        symptom.remedy,
        symptom.share or 0,
        facts.efficiency.outlook,
    )
    percent, weight = -1 if symptom.gain is None else 100 * symptom.gain, share
    if symptom.is_idle_time and outlook and (outlook.traced_us or 0) > 1.1 * outlook.step_us:
        message = f"Under the profiler, {message[0].lower()}{message[1:]}"
    if cure := next((each for each in advice if symptom.name in _CURES.get(each.action, ())), None):
        message += f" {cure.sentence}"
        # One action makes one warning, unless its further evidence is large by itself.
        percent = min(cure.percent, 100 * share)
        if cure.code == symptom.code and outlook and (gain := outlook.gain(cure.action)):
            how = f"Write `{cure.line}` {cure.where}." * bool(cure.line)
            remedy = " ".join(filter(None, (how, remedy, f"The predicted gain assumes that {gain.assumes}.")))
            percent = cure.percent
        weight = percent / 100
    elif predictor and any(best.is_promised for best in predictor.cures(symptom.name)[:1]):
        message += f" Fixing only this would hardly shorten {_unit(facts)}, because something else limits it."
        percent = weight = 0
    severity = symptom.severity or ("warning" if round(weight, 8) >= WARNED_SHARE else "info")
    finding = Finding(
        severity,
        symptom.code,
        symptom.subject,
        message,
        remedy,
        symptom.evidence,
        about=symptom.about,
        figure=symptom.figure,
        completeness=symptom.completeness,
    )
    return (severity != "error", SEVERITIES.index(severity) * symptom.completeness, -percent, -share), finding
