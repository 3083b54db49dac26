"""A ninefold regression that nobody accepted does not pass, whatever happened to the archive in between."""

import math
import random
import shutil
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

import reportgen
from reportgen.archive.baseline import baseline_of
from reportgen.archive.good_runs import in_commit_order
from reportgen.archive.reader import series_catalog
from reportgen.archive.records import Acceptance
from reportgen.core.limits import Limits
from reportgen.core.stored import to_json
from reportgen.errors import UsageError
from reportgen.judge import judge
from reportgen.judge.baseline import Found
from reportgen.judge.rules import BaselineChoice
from reportgen.model import NOT_FINITE, Budget, Input, Metric, Work
from reportgen.pipeline import archiving, pruning
from reportgen.pipeline.baseline import ThisRun, find_baseline, with_overwritten
from reportgen.wording.summary import budget_items
from tests.judge.runs import (
    budget,
    failed_section,
    finding,
    first_line,
    judged,
    parts,
    run,
    section,
    size,
    timed,
)
from tests.support import run_cli, write_config

LIMIT = budget("max_increase", "10%")


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    for name in ("write_pages", "_write_run_pages"):
        monkeypatch.setattr(archiving, name, lambda *_, **__: None)


class Nights:
    """An archive, and the commands of a nightly job."""

    def __init__(self, folder, **choice):
        self.folder, self.choice, self.count = folder / "archive", choice, 0

    def build(self, *sections, budgets=(LIMIT,), commit=None, compared=True):
        self.count += 1
        document = replace(run(*sections, night=self.count), commit=commit or f"c{self.count:05}")
        choice = BaselineChoice(path=str(self.folder), **self.choice)
        found = find_baseline(choice, self.folder.parent, ThisRun.of(document, budgets), Limits())
        return judge(document, found if compared else Found(), budgets)

    def add(self, document):
        (path := self.folder.with_name("night.json")).write_bytes(to_json(document))
        return archiving.add(self.folder, path).run

    def night(self, *sections, **options):
        return self.add(self.build(*sections, **options))

    def accept(self, added, undo=False):
        (now,) = (each for each in series_catalog(self.folder, None).runs if each.id == added.id)
        archiving.accept(self.folder, now, None if undo else Acceptance("2026-01-01"))

    def prune(self, keep=1):
        pruning.prune(self.folder, pruning.Policy(keep=keep, spare_baseline=False))

    def verdicts(self, *values, **options):
        return [self.build(took(value), **options).verdict for value in values]

    def marked(self):
        return baseline_of(series_catalog(self.folder, None)).commit


def took(value, unit="ms", **more):
    if math.isnan(value):
        return section({"other": size(1)}, findings=[finding("time", code=NOT_FINITE)], **more)
    return section({"time": Metric(value, unit, "lower"), "other": size(1)}, **more)


@pytest.fixture
def nights(tmp_path):
    made = Nights(tmp_path)
    made.night(took(100))
    return made


@pytest.mark.parametrize(
    "unrelated",
    [
        section({"loss": size(1)}),
        section({"time": size(1)}, id="b", collector="other"),
        took(900),
        took(900, id="b"),
    ],
    ids=["another metric", "another collector", "the same name", "another id"],
)
def test_an_unrelated_report_is_no_baseline(nights, unrelated):
    nights.night(unrelated, budgets=())
    assert nights.verdicts(900, 100) == ["fail", "pass"]
    assert nights.marked() == "c00001"


def test_a_run_that_was_built_without_its_baseline_is_no_baseline(nights):
    assert nights.night(took(900), compared=False).id and nights.verdicts(900, 100) == ["fail", "pass"]


def test_a_budget_that_is_new_starts_from_the_last_run(tmp_path):
    nights = Nights(tmp_path)
    for value in (100, 900):
        nights.night(took(value), budgets=())
    assert nights.verdicts(900, 1000) == ["pass", "fail"]


def test_a_unit_of_the_same_kind_is_converted(nights):
    assert [nights.build(took(value, "s")).verdict for value in (0.9, 0.105)] == ["fail", "pass"]


def test_a_unit_of_another_kind_fails_until_it_is_accepted(nights):
    for _ in range(2):
        document = nights.build(took(900, "ticks"))
        assert "its unit is ticks, and in the baseline ms" in first_line(document) and document.exit_code == 1
        last = nights.add(document)
    nights.accept(last)
    assert [nights.build(took(value, "ticks")).verdict for value in (900, 9000)] == ["pass", "fail"]


def test_accepting_a_run_without_the_value_keeps_the_value_s_baseline(nights):
    nights.accept(nights.night(took(math.nan)))
    assert nights.verdicts(900, 100) == ["fail", "pass"]


def test_each_budget_names_its_own_baseline_if_that_is_an_older_run(nights):
    both = (LIMIT, budget("max_increase", "0", "other"))
    nights.accept(nights.night(took(math.nan), budgets=both))
    broken, held = budget_items(nights.build(took(900), budgets=both))
    assert "the last good run that has it" in broken.message and "c00001" in broken.message
    assert "Its baseline" not in held.message


@pytest.mark.parametrize("pruned", [False, True])
def test_undoing_an_acceptance_also_takes_back_the_runs_that_rest_on_it(nights, pruned):
    nights.accept(worse := nights.night(took(900)))
    nights.night(took(900))
    if pruned:
        nights.prune()
    assert nights.verdicts(900) == ["pass"]
    nights.accept(worse, undo=True)
    assert nights.verdicts(900, 100) == ["fail", "pass"]


def test_undoing_an_acceptance_works_after_a_page_replaced_the_json(nights):
    nights.accept(nights.add(worse := nights.build(took(900))))
    nights.night(took(900))
    page = reportgen.Report(worse, is_stored=True).save(nights.folder.with_name("night.html"))
    nights.accept(archiving.add(nights.folder, page).run, undo=True)
    assert nights.verdicts(900, 100) == ["fail", "pass"]


def test_a_report_of_another_version_is_not_its_own_baseline(nights):
    stored = to_json(nights.build(took(105))).replace(b"{", b'{"dropped_since": 1,', 1)
    (path := nights.folder.with_name("earlier.json")).write_bytes(stored)
    archiving.add(nights.folder, path)
    for new in (path, reportgen.load(path)):
        assert reportgen.diff(nights.folder, new).document.changes("a").metrics["time"].old == 100


def test_a_gain_after_an_acceptance_that_was_undone_still_counts(nights):
    nights.accept(worse := nights.night(took(900)))
    nights.night(took(50))
    nights.accept(worse, undo=True)
    assert nights.verdicts(100, 50) == ["fail", "pass"]


def test_an_old_commit_is_still_compared_after_its_report_was_pruned(nights):
    nights.night(took(100))
    nights.prune()
    assert nights.verdicts(900, 100, commit="c00001") == ["fail", "pass"]


def test_a_metric_that_came_while_the_series_failed_is_held_to_its_first_value(nights):
    new = budget("max_increase", "10%", "new")
    nights.night(section({"time": Metric(900, "ms", "lower"), "new": size(100)}), budgets=(LIMIT, new))
    fixed = section({"time": Metric(100, "ms", "lower"), "new": size(900)})
    assert [each.status for each in nights.build(fixed, budgets=(LIMIT, new)).budgets] == ["held", "broken"]


def test_a_rise_that_only_the_noise_excused_is_no_baseline(tmp_path):
    nights, noisy = Nights(tmp_path), [budget("max_increase", "5%", allow_noise=True)]
    states = []
    for value in (100, 120, 140, 160):
        document = nights.build(section({"time": timed(value, 12)}), budgets=noisy)
        states.append(document.budgets[0].state)
        nights.add(document)
    assert states == ["skipped", "too_noisy", "broken", "broken"]


def renamed(ids, values, paths):
    return [
        replace(took(value, id=name), inputs=(Input(path, 1, f"{path}{value}{name}"),))
        for name, value, path in zip(ids, values, paths, strict=True)
    ]


@pytest.mark.parametrize(("paths", "status"), [("xy", "broken"), ("vw", "unmeasured")])
def test_two_renamed_sections_keep_failing(tmp_path, paths, status):
    nights = Nights(tmp_path)
    nights.night(*renamed("ab", (100, 5), "xy"))
    limit = [replace(LIMIT, section="c")]
    for _ in range(2):
        document = nights.build(*renamed("cd", (900, 5), paths), budgets=limit)
        assert document.budgets[0].status == status
        last = nights.add(document)
    nights.accept(last)
    assert nights.build(*renamed("cd", (900, 5), paths), budgets=limit).budgets[0].status == "held"


def test_a_new_section_beside_the_old_ones_is_a_first_night(nights):
    document = nights.build(took(100), took(900, id="b"), budgets=[replace(LIMIT, section="b")])
    assert first_line(document).startswith("PASS: Not compared. The budget on b.time was not checked")


def test_a_new_revision_starts_afresh_once(nights):
    def revised(value):
        return section({"time": Metric(value, "ms", "lower", revision=2)})

    document = nights.build(revised(900))
    assert first_line(document).startswith("MEASURED: Not compared.") and "differently" in first_line(
        document
    )
    nights.add(document)
    assert [nights.build(revised(value)).budgets[0].status for value in (900, 2000)] == ["held", "broken"]


@pytest.mark.parametrize("choice", [{"median_of": 5}, {"run": "c00002"}, {"run": "latest"}], ids=str)
def test_pruning_changes_no_verdict(tmp_path, choice):
    budgets = [
        budget("max_increase", "10%", allow_noise=True),
        budget("max_increase", "10%", "ops", part="mm*"),
        Budget("a", "work", "unchanged", "true"),
    ]

    def traced(value, digest="same"):
        work = Work(digest, digest, (), {"mm": 1}, steps=(1, 1))
        return section(
            {"time": timed(value, 4)}, breakdowns={"ops": parts({"mm1": value, "mm2": 1})}, work=work
        )

    def results():
        tonight = (traced(value, digest) for value in (104, 111, 113, 125) for digest in ("same", "other"))
        built = (nights.build(each, budgets=budgets) for each in tonight)
        return [[(result.state, result.change) for result in each.budgets] for each in built]

    nights = Nights(tmp_path)
    for value in (100, 101, 99, 100, 108):
        nights.night(traced(value), budgets=budgets)
    nights.choice = choice
    before = results()
    nights.prune(keep=1)
    assert results() == before and {state for each in before for state, _ in each} >= {"held", "broken"}


def test_a_run_that_an_earlier_release_pruned_is_still_a_baseline(nights):
    nights.night(took(900))
    nights.prune()
    (kept,) = nights.folder.glob("runs/*/*.pruned")
    kept.write_bytes(kept.read_bytes().partition(b',"sections":')[0] + b"}")
    assert nights.verdicts(900, 100) == ["fail", "pass"]


def _own_baseline(folder, **more):
    limit = {"metric": "m.latency_ms", "max_increase": "10%", **more}
    write_config(
        folder, {"id": "m", "collector": "metrics", "path": "m.json"}, baseline="r.html", budgets=[limit]
    )


def test_a_report_that_is_its_own_baseline_fails_again_until_it_is_accepted(tmp_path):
    def build(value, output="r.html"):
        (tmp_path / "m.json").write_text(f'{{"latency_ms": {value}}}', encoding="utf-8")
        return run_cli("build", "config.yaml", "-o", output, cwd=tmp_path).returncode

    _own_baseline(tmp_path)
    assert [build(value) for value in (100, 900, 900, "NaN", 900, 100)] == [0, 1, 1, 1, 1, 0]
    assert build(900, "new.html") == 1
    shutil.copy(tmp_path / "new.html", tmp_path / "r.html")
    assert build(900) == 0


def test_a_report_hands_on_the_value_that_only_the_noise_let_it_exceed(tmp_path):
    noisy, states = [budget("max_increase", "5%", allow_noise=True)], []
    for value in (100, 120, 140):
        found = find_baseline(BaselineChoice(path="last.json"), tmp_path, ThisRun(None), Limits())
        document = judge(run(section({"time": timed(value, 12)})), found, noisy)
        states.append(document.budgets[0].state)
        (tmp_path / "last.json").write_bytes(to_json(document))
    assert states == ["skipped", "too_noisy", "broken"]
    assert reportgen.load(tmp_path / "last.json").document.budgets[0].change.old == 100


class Model:
    """The rule in plain words: a value is normal if it came first, was accepted, or is no worse than the normal."""

    def __init__(self):
        self.runs = []

    def normal(self, commit=None):
        commits = [each["commit"] for each in self.runs]
        end = max((place + 1 for place, own in enumerate(commits) if own == commit), default=None)
        normal = None
        for each in self.runs[:end]:
            value = each["value"]
            if value and (normal is None or each["accepted"] or (each["checked"] and value <= normal)):
                normal = value
        return normal


@pytest.mark.parametrize("median_of", [1, 3])
def test_in_random_histories_only_an_accepted_regression_passes(tmp_path, fuzz_seeds, monkeypatch, median_of):
    monkeypatch.setattr("os.fsync", lambda _: None)
    seen = set()
    for seed in fuzz_seeds[: len(fuzz_seeds) // 5]:
        (tmp_path / str(seed)).mkdir()
        rng, nights, model = random.Random(seed), Nights(tmp_path / str(seed), median_of=median_of), Model()
        for action in ["first", *rng.choices(ACTIONS, k=14)]:
            if action in ("accept", "undo"):
                # Nobody needs to accept a gain.
                chosen = rng.choice(
                    [e for e in model.runs if e["accepted"] or (e["value"] or 1e9) >= model.normal()]
                )
                chosen["accepted"] = action == "accept"
                nights.accept(chosen["run"], undo=action == "undo")
            elif action == "prune":
                nights.prune(rng.choice([1, 2]))
            elif action == "rebuild":
                archiving.rebuild(nights.folder)
            else:
                _random_night(rng, action, nights, model)
            normal = model.normal()
            # A median lies among the last good values, and none of those is above the highest that was allowed.
            allowed = max([model.runs[0]["value"], *(e["value"] or 0 for e in model.runs if e["accepted"])])
            if any(run.checks for run in in_commit_order(series_catalog(nights.folder, None).runs)[-1:]):
                assert nights.marked() == nights.build(took(100)).comparison.baseline.commit, seed
            for value in (100, 900, 8100):
                verdict = nights.verdicts(value)[0]
                seen.add((value, verdict))
                if median_of == 1:
                    assert (verdict == "pass") == (value <= normal), (seed, value)
                else:
                    assert verdict == "fail" or value <= allowed, (seed, value)
                    assert verdict == "pass" or value > 100, seed
    assert seen >= {(100, "pass"), (900, "pass"), (900, "fail"), (8100, "fail")}


ACTIONS = ["night"] * 4 + ["accept", "accept", "undo", "prune", "rebuild", "nan", "unrelated", "alone", "old"]


def _random_night(rng, action, nights, model):
    value = rng.choice([100, 900] if action == "first" else [100, 900, 900, 8100])
    unit, scale = rng.choice([("ms", 1), ("s", 1000)])
    if action == "old":
        commit = rng.choice(model.runs)["commit"]
        document = nights.build(took(value / scale, unit), commit=commit)
        assert document.verdict == "fail" or nights.choice["median_of"] > 1 or value <= model.normal(commit)
        if value >= model.normal(commit):
            nights.add(document)
        return
    measured = took(math.nan) if action == "nan" else took(value / scale, unit)
    options = {"unrelated": {"budgets": ()}, "alone": {"compared": False}}.get(action, {})
    document = nights.build(measured, **options)
    model.runs.append(
        {
            "run": nights.add(document),
            "commit": document.commit,
            "value": None if action == "nan" else value,
            "accepted": False,
            "checked": not options and document.verdict == "pass",
        }
    )


@pytest.mark.parametrize("budgets", [(), (LIMIT,)], ids=["without the budget", "with it"])
def test_an_old_commit_that_is_built_again_is_not_the_first_run_of_a_newer_metric(tmp_path, budgets):
    nights = Nights(tmp_path)
    nights.night(section({"other": size(1)}), budgets=())
    nights.night(took(100))
    nights.night(took(900), commit="c00001", budgets=budgets)
    assert nights.verdicts(900, 100) == ["fail", "pass"]


@pytest.mark.parametrize("between", [took(math.nan), failed_section()], ids=["NaN", "not collected"])
def test_a_report_that_lacks_a_value_hands_on_that_of_its_baseline(tmp_path, between):
    states = []
    for measured in (took(100), between, between, took(900)):
        found = find_baseline(BaselineChoice(path="last.json"), tmp_path, ThisRun(None), Limits())
        document = judge(run(measured), found, [LIMIT])
        states.append(document.budgets[0].state)
        (tmp_path / "last.json").write_bytes(to_json(document))
    assert states == ["skipped", "unmeasured", "unmeasured", "broken"]


@pytest.mark.parametrize(
    ("take", "before", "after"),
    [
        (None, {"loss": [2, 1], "val_loss": [2, 1]}, {"loss": [9, 9]}),
        (None, {"loss": [2, 1], "val_loss": [2, 1]}, {"loss": 9, "val_loss": 9}),
        ("mean", {"step": [1, 2], "loss": [1, 1]}, {"loss": [9, 9]}),
    ],
    ids=["no validation", "one row", "no steps"],
)
def test_an_input_that_changes_its_form_keeps_its_baseline(tmp_path, take, before, after):
    def night(numbers):
        limit = {"metric": "metrics.loss", "max_increase": "10%"}
        rules = [{"name": "loss", "take": take}] if take else []
        return reportgen.quick(numbers, metrics=rules, budgets=[limit], archive=tmp_path).exit_code

    assert [night(each) for each in (before, after, after, before)] == [0, 1, 1, 0]


@pytest.mark.parametrize(("old", "new", "verdict"), [(100, 10, "pass"), (0, 0.5, "fail"), (100, 900, "fail")])
def test_a_unit_that_the_name_always_had_is_no_change_of_unit(tmp_path, old, new, verdict):
    nights = Nights(tmp_path)
    nights.night(section({"time": Metric(old, "", "lower", "time_ms")}))
    document = nights.build(section({"time": Metric(new, "ms", "lower", "time_ms")}))
    assert (document.verdict, document.budgets[0].change.old) == (verdict, old)


def test_a_unit_that_does_not_convert_is_said_without_a_budget_too(nights):
    assert "Not compared" in first_line(nights.build(took(900, "ticks"), budgets=()))


@pytest.mark.parametrize(
    ("known", "typed", "is_refused"),
    [
        *(
            ("resnet-main", each, True)
            for each in ("ResNet_main", "resnet-mian", "resnt-main", "resnet-maim")
        ),
        *((*each.split(), False) for each in ("a100 h100", "vit-b vit-l", "t5-xl t5-xxl", "fp16 bf16")),
        ("opt-13b", "opt-1.3b", False),
        ("opt-1.3b", "OPT_1_3B", True),
    ],
)
def test_only_a_slip_in_a_word_makes_a_series_a_typing_mistake(tmp_path, known, typed, is_refused):
    Nights(tmp_path).add(run(took(100), series=known))
    with pytest.raises(UsageError) if is_refused else nullcontext():
        find_baseline(BaselineChoice(path="archive"), tmp_path, ThisRun(typed), Limits())


def _undirected_gain_after_an_undone_acceptance(nights):
    def value(number):
        return section({"time": Metric(number, "ms", None)})

    nights.night(value(100))
    nights.accept(worse := nights.night(value(900)))
    nights.night(value(50))
    nights.accept(worse, undo=True)
    return value(50), [LIMIT], "c00003"


def _new_definition_that_never_passed(nights):
    revised = section({"time": Metric(900, "ms", "lower", revision=2)}, findings=[finding("x")])
    nights.night(took(100))
    nights.night(revised)
    return revised, [LIMIT], "c00002"


def _renamed_section_that_fails(nights):
    limit = [replace(LIMIT, section="b")]
    nights.night(took(100))
    nights.night(took(900, id="b"), budgets=limit)
    return took(900, id="b"), limit, "c00001"


def _budget_that_was_removed(nights):
    for budgets in ([LIMIT], [LIMIT], [], []):
        nights.night(took(100), budgets=budgets)
    return took(100), [], "c00004"


@pytest.mark.parametrize(
    "history",
    [
        _undirected_gain_after_an_undone_acceptance,
        _new_definition_that_never_passed,
        _renamed_section_that_fails,
        _budget_that_was_removed,
    ],
)
def test_the_index_marks_the_run_that_the_next_build_takes(tmp_path, history):
    tonight, budgets, expected = history(nights := Nights(tmp_path))
    assert (nights.marked(), nights.build(tonight, budgets=budgets).comparison.baseline.commit) == (
        expected,
    ) * 2


def test_a_new_budget_on_a_part_is_held_to_the_run_before_the_one_that_the_noise_excused(tmp_path):
    def traced(value):
        return section({"time": timed(100)}, breakdowns={"ops": parts({"mm1": value}, spreads={"mm1": 12})})

    nights, both = (
        Nights(tmp_path),
        [LIMIT, budget("max_increase", "5%", "ops", part="mm*", allow_noise=True)],
    )
    nights.night(traced(100))
    nights.night(traced(120), budgets=both)
    result = nights.build(traced(140), budgets=both).budgets[1]
    assert (result.state, result.change.old) == ("broken", 100)


def test_a_failed_report_carries_its_baseline_under_any_name_of_that_file(tmp_path):
    """A second name by a hard link stands in for another case of the same name, and for a bind mount."""
    (baseline := tmp_path / "last.json").write_bytes(to_json(run(took(100))))
    (other := tmp_path / "other.json").hardlink_to(baseline)
    failed = judged(took(100), took(900), LIMIT)
    assert with_overwritten(failed, baseline, [other]).comparison.overwritten[0].metrics["time"].value == 100
    assert not with_overwritten(failed, baseline, [tmp_path / "new.json"]).comparison.overwritten
