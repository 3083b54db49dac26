"""Synthetic runs, so that each test shows the numbers that it is about."""

from datetime import UTC, datetime, timedelta

from reportgen.core.stored import to_json
from reportgen.judge import judge
from reportgen.judge.baseline import BaselineRun, Found
from reportgen.judge.rules import IgnoreRule
from reportgen.model import FORMAT, Baseline, Breakdown, Budget, Document, Finding, Metric, Section
from reportgen.pipeline import archiving
from reportgen.wording.summary import Summary
from tests.support import ROOT

SAMPLES = ROOT / "configs" / "inputs"
SEGMENTER = SAMPLES / "mlir" / "segmenter_final.mlir"
WORSE_SEGMENTER = SAMPLES / "mlir" / "segmenter_worse_final.mlir"


def size(value, better="lower"):
    return Metric(value, "bytes", better, "Size", key=True)


def timed(value, spread=None, steps=4, total=False):
    return Metric(value, "us", "lower", "Step time", spread=spread, steps=steps, total=total, key=True)


def parts(values, unit="us", explains=("time",), **more):
    return Breakdown(
        "Parts", unit, values, explains=explains, **({"steps": 4} if unit == "us" else {}) | more
    )


def finding(subject, severity="error", code="probe.found"):
    return Finding(severity, code, subject, f"Found `{subject}`.", "Look at it.")


def section(metrics=None, *, id="a", collector="made", findings=(), **more):
    return Section(id, collector, "ok", (), metrics or {}, tuple(findings), {}, **more)


def failed_section(id="a"):
    return Section(id, "made", "failed", (), {}, (), {}, error="a.json: it is cut off")


def run(*sections, night=0, verdict="pass", series=None, title="Nightly", **more):
    created = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)).strftime("%Y-%m-%dT%H:%M:%SZ")
    commit = f"c0ffee{night:02}"
    return Document(FORMAT, title, "reportgen", created, series, commit, verdict, sections, **more)


def as_baseline(*sections):
    return Found(BaselineRun(Baseline("old.html", "", "2026-01-01T00:00:00Z"), sections))


def judged(old, new, *budgets, ignores=(), **more):
    """`old` and `new` are sections. Without `old` there is no baseline."""
    return judge(run(new, **more), as_baseline(old) if old else Found(), budgets, ignores)


def budget(bound, limit, metric="time", **more):
    return Budget("a", metric, bound, limit, **more)


def keep(folder, document):
    """Adds a run to the archive in `folder`."""
    path = folder.with_name("night.json")
    path.write_bytes(to_json(document))
    return archiving.add(folder, path).run


def eventful(text="conv1", count=1):
    """A run in which everything happens, with `text` in every field that an input or a config can fill."""

    def side(scale, subject, index):
        return section(
            {
                "time": Metric(1000 * scale, "us", "lower", text, text, key=True),
                text: Metric(scale, text[:40], None),
            },
            id=f"a{index or ''}",
            title=text,
            findings=[
                Finding("error", "probe.found", subject, f"{text} `{text}`", text),
                Finding("warning", text, text, text, text),
            ],
            breakdowns={"ops": Breakdown(text, "us", {text: 900 * scale, subject: 5}, explains=("time",))},
            conditions={text: subject},
        )

    broken = Section("b", "made", "failed", (), {}, (), {}, error=text)
    new = run(*(side(2, f"{text}!", index) for index in range(count)), broken, title=text, series=text)
    old = tuple(side(1, f"{text}?", index) for index in range(count))
    budgets = [
        budget("max_increase", "5%"),
        budget("max", "1 s"),
        budget("max", "1", "ops", part=text),
        budget("max", "1", "ops", part=f"no {text}"),
        budget("max", text, "ops", part=text),
    ]
    baseline = Found(BaselineRun(Baseline(text, "the pinned run", text, text), old))
    return judge(new, baseline, budgets * count, [IgnoreRule(code=text, reason=text)])


def first_line(document):
    return Summary(document).first_line
