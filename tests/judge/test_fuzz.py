"""A stored report can hold any numbers. None may crash a comparison or an output, or be lost on the way."""

import fnmatch
import random
from xml.etree import ElementTree

import msgspec

import reportgen
from reportgen.cli.verdict import print_comparison, print_verdict
from reportgen.core.stored import decode_document, to_json
from reportgen.core.text import matches
from reportgen.judge import judge, judge_again
from reportgen.judge.median import median_section
from reportgen.judge.rules import BOUNDS
from reportgen.model import Breakdown, Metric
from reportgen.outputs.junit import to_junit
from reportgen.outputs.markdown import to_markdown
from reportgen.wording.summary import Summary
from tests.judge.runs import as_baseline, budget, failed_section, finding, run, section

NUMBERS = (
    0,
    0.0,
    1,
    -1,
    3,
    1000,
    1001,
    0.1,
    1e-9,
    5e-324,
    2**62,
    2**62 + 1,
    10**30,
    1e300,
    1.7e308,
    -1.7e308,
)
UNITS = ("us", "bytes", "percent", "count", "ratio", "address", "index", "")
NAMES = ("x", "", "`", "l.1", "l.2", "l.3", "l.4")


def random_section(rng, unit):
    def steps():
        return rng.choice([None, 0, -1, 1, 3, 3, 5])

    def numbers():
        return {name: rng.choice(NUMBERS) for name in NAMES if rng.random() < 0.7}

    metrics = {
        name: Metric(
            value,
            unit,
            rng.choice(["lower", "higher", None]),
            spread=rng.choice([None, None, float(rng.choice(NUMBERS))]),
            steps=steps(),
            total=rng.random() < 0.5,
        )
        for name, value in numbers().items()
    }
    spreads = {name: float(value) for name, value in numbers().items()} if rng.random() < 0.5 else {}
    breakdown = Breakdown("", unit, numbers(), spreads, steps(), rng.random() < 0.5, NAMES)
    made = section(metrics, breakdowns={"ops": breakdown}, findings=[finding(rng.choice(NAMES), "warning")])
    return made if rng.random() < 0.95 else failed_section()


def test_any_two_stored_runs_compare_and_draw(fuzz_seeds):
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        unit = rng.choice(UNITS)
        nights = [random_section(rng, unit) for _ in range(rng.choice([1, 1, 2, 3]))]
        baseline = as_baseline(median_section(nights) if nights[1:] else nights[0])
        budgets = [
            budget(
                rng.choice(BOUNDS),
                rng.choice(["5%", "0", "1e300"]),
                metric,
                part=part,
                per_step=seed % 2 == 0,
            )
            for metric, part in [("x", None), ("l.1", None), ("ops", "l.*"), ("ops", "x")]
        ]
        document = judge(run(random_section(rng, unit)), baseline, budgets)
        stored = decode_document(to_json(document), f"seed {seed}")
        assert stored == document, seed
        assert msgspec.json.encode(judge_again(stored, baseline)) == msgspec.json.encode(document), seed
        ElementTree.fromstring(to_junit(Summary(stored)))
        assert to_markdown(Summary(stored)) and "report.not_drawn" not in reportgen.Report(stored).html()
        print_comparison(Summary(stored))
        print_verdict(Summary(stored), None, 0)


def test_patterns_agree_with_fnmatch(fuzz_seeds):
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        for _ in range(20):
            pattern, name = ("".join(rng.choices(letters, k=rng.randrange(6))) for letters in ("ab*", "ab"))
            assert matches(pattern, name) == fnmatch.fnmatchcase(name, pattern), (pattern, name)
