"""An archive's runs and the history of its metrics, as flat records. They come from the catalogs alone."""

from collections.abc import Sequence

from reportgen.archive.records import Catalog, Run
from reportgen.views.records import Records, Value, records

_RUN_COLUMNS = ("series", "run", "created", "commit", "verdict")


def history_records(catalogs: Sequence[Catalog]) -> Records:
    """One row for each value that a run measured, oldest run first."""
    return records(
        (*_RUN_COLUMNS, "metric", "value", "unit", "per_step", "better", "revision", "only"),
        (
            (
                *_described(catalog, run),
                trend.name,
                trend.values[index],
                trend.unit,
                trend.per_step,
                trend.better,
                trend.revision,
                trend.only,
            )
            for catalog in catalogs
            for index, run in enumerate(catalog.runs)
            for trend in catalog.trends.values()
            if trend.values[index] is not None
        ),
    )


def run_records(catalogs: Sequence[Catalog]) -> Records:
    return records(
        (*_RUN_COLUMNS, "accepted", "headline"),
        (
            (*_described(catalog, run), run.accepted is not None, run.headline)
            for catalog in catalogs
            for run in catalog.runs
        ),
    )


def _described(catalog: Catalog, run: Run) -> tuple[Value, ...]:
    return catalog.series, run.id, run.created, run.commit, run.verdict
