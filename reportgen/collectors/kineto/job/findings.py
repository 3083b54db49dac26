"""Detects every diagnosis, prices the cures, and then words each finding once."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collectors.kineto.actions import ACTIONS
from reportgen.collectors.kineto.diagnoses import DIAGNOSES, Diagnosis
from reportgen.collectors.kineto.diagnoses.evidence import MENTIONED_SHARE, WARNED_SHARE, Evidence, Symptom
from reportgen.collectors.kineto.diagnoses.recording import file_faults, lacks_many_kernels
from reportgen.collectors.kineto.diagnoses.warm_up import WARM_UP
from reportgen.collectors.kineto.facts import FileFaults, Gain, KinetoFacts, Outlook
from reportgen.collectors.kineto.job.pricing import Predictor
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.tables.files import File, Merged
from reportgen.core.text import code, shorten
from reportgen.core.units import human
from reportgen.model import SEVERITIES, Finding, Opportunity

_LINGERS = 1 / 3
"""A cause is taken to be gone only under this part of its threshold."""
_NEEDS_EVIDENCE = 0.05
"""An action that gains this much is advised even if its diagnosis alone would be too small to report."""
_MUCH_UNKNOWN = 0.25
_MOST_FAULTS = 100
_OF_IDLE_TIME = ("host_bound", "host_sync", "launch_bound", "input_stall")


Found = tuple[Diagnosis, Symptom]


class Price(NamedTuple):
    """Of the best cure of a diagnosis."""

    outlook: Outlook
    gain: Gain | None
    """None where it gains too little to be listed."""
    is_lead: bool = False
    """The diagnosis is the action's main evidence."""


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
    present = {
        each.code for each, sign in symptoms if sign.share is None or sign.share > sign.threshold * _LINGERS
    }
    found = _reported([each for each in symptoms if _can_be_judged(*each, merged)], merged, predictor)
    names = [diagnosis.name for diagnosis, _ in found]
    outlook = predictor.outlook(names) if predictor else None
    leads = {each.name: next((cure for cure in each.cures.split() if cure in names), "") for each in ACTIONS}
    worded = [
        _worded(diagnosis, symptom, _price(diagnosis, predictor, outlook, leads), facts)
        for diagnosis, symptom in found
    ]
    findings = [finding for _, finding in sorted(worded, key=itemgetter(0))]
    faults = _faults(merged, findings)
    facts = replace(
        facts,
        efficiency=replace(facts.efficiency, outlook=outlook),
        faults=faults[:_MOST_FAULTS],
        left_out=facts.left_out
        | ({"faults": len(faults) - _MOST_FAULTS} if len(faults) > _MOST_FAULTS else {}),
    )
    lingering = sorted(present - {each.code for each in findings})
    return Concluded(facts, findings, _opportunities(outlook, facts, leads) if outlook else [], lingering)


def looks_idle(file: File) -> bool:
    """So many of its kernels are missing that its device's idle time means nothing."""
    return lacks_many_kernels(file) and file.row.launches is not None


def _can_be_judged(diagnosis: Diagnosis, symptom: Symptom, merged: Merged) -> bool:
    if symptom.is_faint or (diagnosis.name in _OF_IDLE_TIME and any(map(looks_idle, merged.files))):
        return False
    is_cold = any(not each.has_warm_part for each in merged[WARM_UP])
    return not is_cold or symptom.share is None or symptom.completeness


def _reported(detected: Sequence[Found], merged: Merged, predictor: Predictor | None) -> list[Found]:
    """Those that are large and whose cure gains enough, and the best evidence for each action that gains much."""
    kept = [each for each in detected if each[1].share is None or each[1].share >= each[1].threshold]
    if predictor is None:
        return kept
    # The profiler and first calls make a device idle too. The replay knows the step without them.
    doubtful = _OF_IDLE_TIME if predictor.is_timed or len(merged[WARM_UP]) else ()

    def gains_enough(diagnosis: Diagnosis, symptom: Symptom) -> bool:
        best = next(map(predictor.gain, predictor.cures(diagnosis.name)), None)
        if diagnosis.name in doubtful:
            return (best or 0) >= MENTIONED_SHARE
        return best is None or not symptom.least_gain or best >= symptom.least_gain

    kept = [each for each in kept if gains_enough(*each)]
    for action in filter(predictor.is_firm, predictor.actions):
        evidence = [
            each for each in detected if each[0].name in action.cures.split() and (each[1].share or 0) > 0
        ]
        if evidence and not any(each in kept for each in evidence):
            largest = max(evidence, key=lambda each: each[1].share or 0)
            if predictor.gain(action) >= max(_NEEDS_EVIDENCE, largest[1].least_gain):
                kept.append(largest)
    return [each for each in detected if each in kept]


def _price(
    diagnosis: Diagnosis, predictor: Predictor | None, outlook: Outlook | None, leads: Mapping[str, str]
) -> Price | None:
    """None where no action with a known gain cures it."""
    cures = predictor.cures(diagnosis.name) if predictor else []
    if not (predictor and outlook and cures):
        return None
    for action in cures:
        if predictor.gain(action) >= MENTIONED_SHARE and action.is_promised:
            return Price(outlook, outlook.gain(action.name), leads[action.name] == diagnosis.name)
    return Price(outlook, None) if cures[0].is_promised else None


def _unit(facts: KinetoFacts) -> str:
    return "a step" if facts.step_count else "the traced work"


def _percent(outlook: Outlook, gain: Gain) -> float:
    return round(sum(outlook.percents(gain)) / 2, 3)


def _promise(outlook: Outlook, gain: Gain, facts: KinetoFacts) -> str:
    (least, most), best = outlook.percents(gain), "at best " * gain.at_best
    if gain.other_percent is not None:
        return f"{gain.label}: {_unit(facts)} is {best}{max(least, 0):.0f} to {most:.0f}% shorter."
    times = (
        f"{human(outlook.step_us, 'us')} → {human(gain.alone_us, 'us')}{' a step' * bool(facts.step_count)}"
    )
    return f"{gain.label}: {best}{times} ({most:.0f}% less)."


def _opportunities(outlook: Outlook, facts: KinetoFacts, leads: Mapping[str, str]) -> list[Opportunity]:
    found = [
        Opportunity(
            _promise(outlook, gain, facts),
            percent,
            f"kineto.{leads[gain.action]}",
            gain.action,
            gain.line,
            gain.where,
        )
        for gain in outlook.gains
        if (percent := _percent(outlook, gain)) >= 100 * MENTIONED_SHARE
    ]
    if found or facts.device_kind != "gpu":
        return found
    sentence = f"No known fix would shorten {_unit(facts)} by {MENTIONED_SHARE:.0%} or more."
    unknown = [each for each in facts.efficiency.uncosted if each.why != "no shapes"]
    if (graphs := facts.efficiency.graphs) and not graphs.given:
        sentence += " Set `graph_capture` to see into its CUDA graphs."
    elif unknown and (share := facts.per_step(unknown[0].time_us) / outlook.step_us) >= _MUCH_UNKNOWN:
        name = code(shorten(unknown[0].name, 60))
        sentence += (
            f" Look next at {name}: it takes {min(share, 1):.0%} of the time, and its roof is not known."
        )
    elif "shapes" not in facts.capture.features:
        sentence += " Record with `record_shapes=True` to measure its kernels against the hardware."
    elif outlook.floor_us:
        sentence += f" The hardware's floor is {human(outlook.floor_us, 'us')}."
    return [Opportunity(sentence, 0)]


def _worded(
    diagnosis: Diagnosis, symptom: Symptom, price: Price | None, facts: KinetoFacts
) -> tuple[tuple[float, ...], Finding]:
    """The finding, after the key that orders it: errors, then the largest gains, then the notes on the data."""
    message, remedy, share = symptom.message, symptom.remedy, symptom.share or 0
    percent, weight = -1 if symptom.gain is None else 100 * symptom.gain, share
    if (
        price
        and price.outlook.traced_us
        and diagnosis.name in _OF_IDLE_TIME
        and price.outlook.traced_us > 1.1 * price.outlook.step_us
    ):
        message = f"Under the profiler, {message[0].lower()}{message[1:]}"
    if price and price.gain:
        # One action makes one warning, unless its further evidence is large by itself.
        percent = _percent(price.outlook, price.gain)
        percent = percent if price.is_lead else min(percent, 100 * share)
        message += f" {_promise(price.outlook, price.gain, facts)}"
        if price.is_lead:
            how = f"Write `{price.gain.line}` {price.gain.where}." * bool(price.gain.line)
            assumes = f"The predicted gain assumes that {price.gain.assumes}."
            remedy = " ".join(filter(None, (how, remedy, assumes)))
        weight = percent / 100
    elif price:
        message += f" Fixing only this would hardly shorten {_unit(facts)}, because something else limits it."
        percent = weight = 0
    warns = round(weight, 8) >= WARNED_SHARE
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
