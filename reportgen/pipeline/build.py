"""Collects the sections of a config and judges them. Drawing comes afterwards."""

from collections.abc import Sequence

from reportgen.config import Config
from reportgen.core.redaction import redacted
from reportgen.core.text import one_line, printable
from reportgen.core.version import __version__
from reportgen.judge import judge
from reportgen.judge.baseline import Found
from reportgen.judge.variants import with_variants
from reportgen.model import FORMAT, Document, Variants
from reportgen.pipeline import provenance
from reportgen.pipeline.baseline import ThisRun, find_baseline
from reportgen.pipeline.cache import user_cache
from reportgen.pipeline.collect import HeadStart, Outcome, Progress, available_cores, collect_sections


def collected(
    config: Config,
    *,
    jobs: int | None = None,
    cache: bool = True,
    progress: Progress | None = None,
    head_start: HeadStart | None = None,
) -> list[Outcome]:
    if not config.sections:
        return []
    return collect_sections(
        config, jobs or available_cores(), user_cache() if cache else None, progress or Progress(), head_start
    )


def judged_document(
    config: Config, outcomes: Sequence[Outcome], created: str, baseline: Found | None = None
) -> Document:
    """`baseline` replaces the one in the config."""
    settings = config.settings
    versions = {name: version for outcome in outcomes for name, version in outcome.versions.items()}
    document = Document(
        format=FORMAT,
        title=one_line(settings.title),
        generator=f"reportgen {__version__}",
        created=created,
        series=settings.series and one_line(settings.series),
        commit=provenance.commit(),
        verdict="pass",
        sections=tuple(outcome.section for outcome in outcomes),
        fail_on=settings.fail_on,
        note=printable(settings.note),
        provenance=provenance.provenance(versions),
        branding=config.branding,
        findings=config.findings,
    )
    # In one call, so that a budget and its metric get the same name.
    document, budgets, ignores = redacted((document, config.budgets, settings.ignore))
    this = ThisRun.of(document, budgets)
    baseline = redacted(baseline or find_baseline(config.baseline, config.base, this, config.limits))
    groups = [Variants(f"Comparison of {', '.join(ids)}", ids, ids) for ids in settings.compare]
    return with_variants(judge(document, baseline, budgets, ignores), groups)
