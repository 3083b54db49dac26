"""Runs the metrics collector in this process, which is much faster than a worker."""

import json

import yaml

import reportgen
from reportgen.api.inputs import as_baseline
from reportgen.collector import Job
from reportgen.config import config_from_mapping
from reportgen.judge.baseline import Found
from reportgen.pipeline.build import judged_document
from reportgen.pipeline.collect import Outcome, input_files
from reportgen.pipeline.worker import stored_result


def report_of(folder, files, baseline=None, budgets=(), ignore=(), **options):
    """`files` maps names to text or bytes. The section's id is `eval`."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    section = {"id": "eval", "collector": "metrics", "path": list(files), **options}
    rules = {key: value for key, value in {"budgets": budgets, "ignore": ignore}.items() if value}
    config = config_from_mapping({"sections": [section], **rules}, folder)
    (wanted,) = config.sections
    found = wanted.collector.collect(wanted.options, Job(folder, input_files(wanted, folder)))
    outcome = Outcome(stored_result(wanted.collector, found).section("eval", "metrics", wanted.collector), {})
    earlier = as_baseline(baseline) if baseline else Found()
    return reportgen.Report(judged_document(config, [outcome], "2026-01-31T02:00:00Z", earlier))


def values(report):
    return {name: metric.value for name, metric in report.sections[0].metrics.items()}


def codes(report):
    return [
        (finding.code.removeprefix("metrics."), finding.subject) for finding in report.sections[0].findings
    ]


def frame_writers():
    """How pandas saves a table: the file's name, and a function from the DataFrame to its content."""
    return {
        "csv": ("r.csv", lambda frame: frame.to_csv()),
        "csv without index": ("r.csv", lambda frame: frame.to_csv(index=False)),
        "default json": ("r.json", lambda frame: frame.to_json()),
        "split json": ("r.json", lambda frame: frame.to_json(orient="split")),
        "index json": ("r.json", lambda frame: frame.to_json(orient="index")),
        "records": ("r.json", lambda frame: frame.to_json(orient="records")),
        "lines": ("r.jsonl", lambda frame: frame.to_json(orient="records", lines=True)),
        "lists": ("r.json", lambda frame: json.dumps(_lists(frame))),
        "yaml": ("r.yaml", lambda frame: yaml.safe_dump(_lists(frame), sort_keys=False)),
    }


def _lists(frame):
    return {name: list(column.values()) for name, column in json.loads(frame.to_json()).items()}
