import numpy as np
import pytest

from reportgen.archive.steps import Step, find_steps

TRIALS = 200


def starts(values):
    return [step.start for step in find_steps(list(values))]


def share_right(make, expected):
    rng = np.random.default_rng(0)
    return sum(starts(make(rng)) == expected for _ in range(TRIALS)) / TRIALS


def wander(rng, count):
    values = rng.normal(size=count)
    for index in range(1, count):
        values[index] += 0.7 * values[index - 1]
    return values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], []),
        ([None, None], []),
        ([5, 5, 5, 5], []),
        ([5, 5, 5, 6], [3]),
        ([0, 0, 0, 3, 3, 0, 0, 0, 0, 0], [3, 5]),
        ([5, 5, 5, 5, 5, 9, 5, 5, 5, 5], []),
        ([5] * 9 + [9, 5, 9] + [5] * 9, []),
        ([5] * 5 + [6] + [7] * 5, [5, 6]),
        ([10**9] * 4 + [10**9 + 1] * 4, [4]),
        ([-5, -5, None, None, 8, 8], [4]),
        ([5, 5, 9, 5, 5, 5, 7, 7, 7, 7], [6]),
        ([5, 5, 9, 5, 5, 5, 7], [6]),
        ([4, 4, 4, 6, 6, 6, 8, 8, 9, 9], [3, 6, 8]),
        ([4, 5, 4, 4, 5, 5, 4, 5, 4, 4], []),
        ([100, 103, 140, 141], []),
        (list(range(40)), []),
    ],
)
def test_in_an_exact_metric_every_lasting_change_is_a_step(values, expected):
    assert starts(values) == expected


def test_a_step_has_the_medians_of_its_levels():
    values = [100, 101, 99, 100, 102, 100, 99, None, 150, 152, None, 149]
    assert find_steps(values) == [Step(8, 100, 150, 3)]


@pytest.mark.parametrize(
    ("make", "least"),
    [
        *((lambda rng, count=count: rng.normal(100, 2, count), 0.99) for count in (6, 12, 30, 1000)),
        (lambda rng: 100 + 2 * rng.standard_t(3, 30), 0.95),
        (lambda rng: 100 + 2 * wander(rng, 1000), 0.9),
        (lambda rng: rng.normal(100, 1, 30) + np.arange(30), 0.97),
        (lambda rng: rng.normal(100, 1, 200) + np.arange(200) / 5, 0.95),
        (lambda rng: rng.normal(100, 1, 30) + 40 * (np.arange(30) == 12), 0.98),
        (lambda rng: rng.integers(100, 102, 100), 0.99),
    ],
)
def test_noise_drift_and_one_odd_night_are_no_step(make, least):
    assert share_right(make, []) >= least


@pytest.mark.parametrize(
    ("count", "jumps", "least"),
    [
        (30, {18: 5}, 0.95),
        (30, {18: -10}, 0.99),
        (19, {18: 15}, 0.99),
        (30, {10: 8, 20: 8}, 0.97),
        (1000, {500: 10, 505: -10}, 0.97),
    ],
)
def test_a_planted_step_is_placed_on_its_very_night(count, jumps, least):
    level = 100 + sum(jump * (np.arange(count) >= night) for night, jump in jumps.items())
    assert share_right(lambda rng: rng.normal(level, 1), list(jumps)) >= least


def test_a_step_on_top_of_a_drift_is_found():
    level = 100 + np.arange(100) / 5 + 10 * (np.arange(100) >= 60)
    assert share_right(lambda rng: rng.normal(level, 1), [60]) >= 0.95


@pytest.mark.parametrize("first_night", range(3, 8))
def test_ten_noisy_nights_are_enough_to_find_a_fifth_more(first_night):
    level = 100 + 20 * (np.arange(10) >= first_night)
    assert share_right(lambda rng: level * rng.normal(1, 0.03, 10), [first_night]) >= 0.95


def test_ten_noisy_nights_rarely_show_a_step_that_is_not_there():
    rng = np.random.default_rng(1)
    assert sum(bool(starts(rng.normal(100, 3, 10))) for _ in range(1000)) < 10


@pytest.mark.parametrize("count", [10, 15, 30])
def test_a_count_that_is_100_or_101_by_chance_is_no_step(count):
    rng = np.random.default_rng(0)
    found = [find_steps(rng.integers(100, 102, count).tolist(), is_timed=False) for _ in range(1000)]
    assert sum(map(bool, found)) <= 25
