"""Two runs against each other, and variants side by side."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from reportgen.api.inputs import as_baseline, as_report, free_id, renamed
from reportgen.api.live import Rules, live_outcomes
from reportgen.api.report import Report
from reportgen.archive.reader import holds_an_archive
from reportgen.config import config_from_mapping
from reportgen.core.redaction import redacted, redacted_text
from reportgen.core.registry import working_collectors
from reportgen.core.text import one_line, shared_parts
from reportgen.errors import InputError, UsageError
from reportgen.files import display_name
from reportgen.judge import judge_again
from reportgen.judge.pairing import pair_sections
from reportgen.judge.throughput import with_throughput
from reportgen.judge.variants import MOST_VARIANTS, with_variants
from reportgen.model import Document, Section, Variants
from reportgen.pipeline import provenance
from reportgen.pipeline.baseline import baseline_of_stored
from reportgen.pipeline.build import judged_document
from reportgen.pipeline.collect import Outcome

Amounts = float | Sequence[float] | None
"""One number for all variants, or one for each."""

_ENDINGS = re.compile(r"(?<=.)([._]final|\.pt\.trace)?(\.(json|jsonl|html|mlir|pt2?|csv|ya?ml))?(\.gz)?$")


def diff(old: object, new: object, *, metrics: Rules = ()) -> Report:
    """The report of `new`, with `old` as its baseline.

    Each is a `Report`, the path of a stored report, or an input of `quick`. `old` can also be an archive.
    """
    report = _collected(new, metrics)
    document, files = redacted(report.document), report.files
    path = Path(old).expanduser() if isinstance(old, str | os.PathLike) else None
    if path and path.is_dir() and holds_an_archive(path):
        found, stored_at = baseline_of_stored(document, report.data_digest, path), None
    else:
        earlier = _collected(old, metrics)
        found = as_baseline(earlier, display_name(path.absolute(), Path.cwd()) if path else "", alone=True)
        # A stored report may be replaced by its successor.
        files += () if earlier.is_stored else earlier.files
        stored_at = (path or earlier.loaded_from) if earlier.is_stored else None
    return Report(
        judge_again(document, redacted(found)), is_stored=True, files=files, baseline_path=stored_at
    )


def _collected(source: object, metrics: Rules) -> Report:
    """A stored report may have failed sections. An input that cannot be read now leaves nothing to compare."""
    report = as_report(source, metrics)
    if report is not source and not report.is_stored and all(each.error for each in report.sections):
        raise InputError(report.sections[0].error)
    return report


def compare(
    *variants: object,
    names: Sequence[str] = (),
    samples_per_step: Amounts = None,
    tokens_per_step: Amounts = None,
    metrics: Rules = (),
    title: str = "",
) -> Report:
    """The variants side by side, with ratios to the first. Each is an input of `quick`, or a stored report.

    `names` labels them. `samples_per_step` or `tokens_per_step` adds the throughput.
    """
    if not 2 <= len(variants) <= MOST_VARIANTS:
        raise UsageError(f"a comparison takes 2 to {MOST_VARIANTS} variants, and got {len(variants)}")
    if names and (len(names) != len(variants) or len(set(names)) < len(names)):
        raise UsageError(f"give {len(variants)} different names, one for each variant")
    per_step = _per_step(len(variants), samples=samples_per_step, tokens=tokens_per_step)
    reports = [as_report(variant, metrics) for variant in variants]
    documents = [report.document for report in reports]
    labels = [one_line(redacted_text(name), 80) for name in names] or _labels(variants, documents)
    groups = _groups(documents, labels)
    taken: set[str] = set()
    new_ids = [_new_ids(document, label, taken) for document, label in zip(documents, labels, strict=True)]
    collectors = working_collectors({each.collector for document in documents for each in document.sections})
    outcomes = []
    for report, ids, label, amounts in zip(reports, new_ids, labels, per_step, strict=True):
        for outcome in live_outcomes(report):
            own = outcome.section.title or outcome.section.id
            section = renamed(outcome, ids, f"{label}: {own}" if len(ids) > 1 else label).section
            step_times = collector.step_times if (collector := collectors.get(section.collector)) else ()
            outcomes.append(Outcome(with_throughput(section, amounts, step_times), outcome.versions))
    if any(per_step) and not any(
        name.endswith("_per_second") for o in outcomes for name in o.section.metrics
    ):
        raise UsageError(
            "no variant has a step time, so there is no throughput; leave out the amount per step"
        )
    config = config_from_mapping({"title": title or _title(labels)}, Path.cwd(), {})
    described = [
        Variants(
            title="Comparison" if len(groups) == 1 else f"Comparison of {group[0].id}",
            sections=tuple(new_ids[place][section.id] for place, section in group.items()),
            labels=tuple(labels[place] for place in group),
            broken={
                new_ids[place][section.id]: result.message
                for place, section in group.items()
                for result in reversed(documents[place].budgets)
                if result.failed and result.budget.section == section.id
            },
        )
        for group in groups
    ]
    document = with_variants(judged_document(config, outcomes, provenance.created()), redacted(described))
    return Report(document, is_stored=True, files=tuple(path for each in reports for path in each.files))


def _title(labels: Sequence[str]) -> str:
    first, *others = labels
    return f"{first} against {' and '.join(others) if len(others) < 3 else f'{len(others)} other variants'}"


def _per_step(variants: int, **amounts: Amounts) -> list[dict[str, float]]:
    found: list[dict[str, float]] = [{} for _ in range(variants)]
    for item, given in amounts.items():
        numbers = [] if given is None else list(given) if isinstance(given, Sequence) else [given]
        if len(numbers) not in (0, 1, variants) or not all(0 < number < 1e18 for number in numbers):
            raise UsageError(
                f"{item} per step: give one number above 0 for all variants, or one for each of the {variants}"
            )
        for own, number in zip(found, numbers * variants, strict=False):
            own[item] = number
    return found


def _groups(documents: Sequence[Document], labels: Sequence[str]) -> list[dict[int, Section]]:
    """For each section of the first variant, its counterparts, by the place of their variant."""
    first, *others = (document.sections for document in documents)
    groups = {section.id: {0: section} for section in first}
    for place, sections in enumerate(others, 1):
        before = pair_sections(sections, first).before
        if not before:
            raise UsageError(
                f'"{labels[place]}" ({_kinds(sections)}) has nothing to compare with "{labels[0]}" ({_kinds(first)}); '
                "give inputs of one kind, with one model or job in each"
            )
        for section in sections:
            if section.id in before:
                groups[before[section.id].id].setdefault(place, section)
    return [group for group in groups.values() if len(group) > 1]


def _kinds(sections: Sequence[Section]) -> str:
    return ", ".join([section.collector for section in sections][:5])


def _new_ids(document: Document, label: str, taken: set[str]) -> dict[str, str]:
    """Ids that name a variant, by the old ids of its sections."""
    ids = {}
    for section in document.sections:
        name = f"{label} {section.id}" if document.sections[1:] else label
        words = "-".join(re.findall(r"[A-Za-z0-9]\w*", name, re.ASCII))
        ids[section.id] = free_id(words[:56].rstrip("-") or "variant", taken)
    return ids


def _labels(variants: Sequence[object], documents: Sequence[Document]) -> list[str]:
    """Paths are named by the parts in which they differ, reports by their titles, and the rest by letters."""
    if all(isinstance(variant, str | os.PathLike) for variant in variants):
        paths = [
            [*path.parts[1:-1], _ENDINGS.sub("", path.name)]
            for path in (Path(str(each)).resolve() for each in variants)
        ]
        start, end = shared_parts(paths), shared_parts(parts[::-1] for parts in paths)
        labels = ["/".join(parts[start : len(parts) - end][-2:]) or parts[-1] for parts in paths]
    else:
        labels = [document.title for document in documents]
    if len(set(labels)) < len(labels):
        return [chr(ord("A") + place) for place in range(len(variants))]
    return [one_line(label, 80) for label in labels]
