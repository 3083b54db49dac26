"""What `build`, `quick` and `diff` share: writing a document to its files."""

import gc
from pathlib import Path
from typing import NamedTuple, NoReturn

import click

from reportgen.cli.progress import show_progress
from reportgen.cli.verdict import print_verdict
from reportgen.collector import lazy
from reportgen.config import Config
from reportgen.core.stored import file_content, to_json
from reportgen.core.text import one_line
from reportgen.files import check_targets, resolve, write_all_atomically
from reportgen.pipeline import provenance
from reportgen.pipeline.baseline import refuse_typo, with_overwritten
from reportgen.pipeline.build import collected, judged_document
from reportgen.pipeline.collect import HeadStart, files_read
from reportgen.pipeline.head_start import prepare_drawing
from reportgen.pipeline.process import Worker
from reportgen.wording.summary import Summary


class Extras(NamedTuple):
    """The paths for the other forms of a report, if the user asked for them."""

    json: Path | None
    markdown: Path | None
    junit: Path | None


def deliver(
    config: Config,
    worker: Worker | None,
    *,
    output: Path | None,
    baseline: str | None,
    archive: str | None,
    jobs: int | None,
    no_cache: bool,
    **extra_paths: Path | None,
) -> NoReturn:
    extras, created = Extras(**extra_paths), provenance.created()
    config, output = checked(config, output, extras, baseline, archive)
    chores = prepare_drawing([section.collector for section in config.sections], config.templates)
    with show_progress() as progress:
        head_start = HeadStart(worker, chores)
        outcomes = collected(config, jobs=jobs, cache=not no_cache, progress=progress, head_start=head_start)
    document = with_overwritten(
        judged_document(config, outcomes, created), config.baseline_path, [output, extras.json]
    )
    # The chores have imported this while the workers ran.
    from reportgen.pipeline.draw import draw_within

    # What the imports made stays to the end, so the garbage collector need not search it while drawing.
    gc.freeze()
    drawn = draw_within(document, config.settings.max_size, config.templates)
    print_verdict(drawn.summary, output, write_report(drawn.summary, output, extras, drawn.html))
    if config.archive:
        from reportgen.pipeline.archiving import add_page

        click.echo(
            f"Archive: {one_line(str(config.archive / add_page(config.archive, drawn.html).run.path))}"
        )
    raise SystemExit(drawn.document.exit_code)


def checked(
    config: Config, output: Path | None, extras: Extras, baseline: str | None, archive: str | None
) -> tuple[Config, Path]:
    """The config with the command's options, and the report's path. It runs before any slow work."""
    output = output or resolve(config.base, config.settings.output)
    if archive:
        config = config.with_archive(archive, "--archive")
    if baseline:
        config = config.with_baseline(baseline, "--baseline")
    # The report and its JSON may replace the baseline, which makes each passing run the next one's baseline.
    check_targets([output, *extras], files_read(config))
    if config.baseline_path:
        check_targets([extras.markdown, extras.junit], {config.baseline_path: "the baseline"})
    refuse_typo(config.baseline, config.base, config.settings.series)
    return config, output


def write_report(summary: Summary, output: Path | None, extras: Extras, page: str = "") -> int:
    """Returns the size of `output`. Without `page`, the document is drawn as a stored one."""
    document, contents = summary.document, {}
    if output:
        draw_again = lazy("reportgen.pipeline.draw:draw_again")
        contents[output] = file_content(output, document, lambda: page or draw_again(document))
    if extras.json:
        contents[extras.json] = to_json(document)
    if extras.markdown:
        contents[extras.markdown] = lazy("reportgen.outputs.markdown:to_markdown")(summary)
    if extras.junit:
        contents[extras.junit] = lazy("reportgen.outputs.junit:to_junit")(summary)
    write_all_atomically(contents)
    return len(contents[output]) if output else 0
