"""The result files of pytest-benchmark, Google Benchmark, hyperfine and lm-evaluation-harness."""

from collections import Counter
from dataclasses import replace
from itertools import product
from typing import Any, TypeGuard

from reportgen.collector import Sampled
from reportgen.collectors.metrics.names import direction_of, joined
from reportgen.collectors.metrics.reading.nested import read_nested, read_records
from reportgen.collectors.metrics.reading.readings import Reading, Readings, are_finite, is_finite, single
from reportgen.core.text import code, one_line
from reportgen.core.units import counted
from reportgen.model import Better

_US_PER_SECOND = 1e6
_QUARTILES_APART = 1.349
"""In standard deviations, for normal noise."""
_GOOGLE_BOOKKEEPING = {
    *("family_index", "per_family_instance_index", "run_name", "run_type", "repetitions", "threads"),
    *("aggregate_name", "aggregate_unit", "label", "big_o"),
}
_HYPERFINE_TIMES = ("mean", "median", "min", "max", "user", "system", "stddev", "times")
_DIRECTIONS: dict[object, Better] = {True: "higher", False: "lower"}
_LM_EVAL_COUNTS = ("samples", "sample_len")


def read_data(data: Any, found: Readings) -> None:
    """Parsed JSON, or the same from Python."""
    for tool, is_its_file, read in (
        ("pytest-benchmark", _is_pytest_benchmark, _read_pytest_benchmark),
        ("lm-evaluation-harness", _is_lm_eval, _read_lm_eval),
        ("Google Benchmark", _is_google_benchmark, _read_google_benchmark),
        ("hyperfine", _is_hyperfine, _read_hyperfine),
    ):
        if is_its_file(data):
            found.format = tool
            return read(data, found)
    return read_nested(data, found)


def _is_pytest_benchmark(data: Any) -> bool:
    return isinstance(_at(data, "benchmarks"), list) and isinstance(_at(data, "machine_info"), dict)


def _read_pytest_benchmark(data: dict[str, Any], found: Readings) -> None:
    uses = Counter(str(_at(each, "name")) for each in data["benchmarks"])
    for benchmark in data["benchmarks"]:
        # Tests of the same name in two files differ in their full names.
        name = joined(_at(benchmark, "fullname" if uses[str(_at(benchmark, "name"))] > 1 else "name"))
        rounds = _at(benchmark, "stats", "rounds")
        repeats = rounds if _is_count(rounds) else None
        for statistic in ("median", "mean", "min"):
            if not _is_number(seconds := _at(benchmark, "stats", statistic)):
                raise found.error(f'the benchmark "{one_line(name, 80)}" has no {statistic}; run it again')
            spread = _spread_of_rounds(_at(benchmark, "stats"), statistic) if repeats else None
            reading = Reading(
                single(_microseconds(seconds)),
                unit="us",
                better="lower",
                spread=spread and _microseconds(spread),
                repeats=None if spread is None else repeats,
                is_median=statistic == "median",
                method=f"{statistic} of {counted(repeats or 1, 'round')}",
                prominence=1 if statistic == "median" else -1,
            )
            found.add(joined(name, statistic), reading)
        read_nested(_at(benchmark, "extra_info") or {}, found, joined(name, "extra_info"))
    _note(found, "processor", _at(data, "machine_info", "cpu", "brand_raw"))
    _note(found, "Python", _at(data, "machine_info", "python_version"))


def _spread_of_rounds(stats: dict[str, Any], statistic: str) -> float | None:
    """One slow round must not widen the noise of a median."""
    rounds, quartiles, deviation = stats.get("data"), stats.get("iqr"), stats.get("stddev")
    if statistic == "median" and isinstance(rounds, list) and rounds and all(map(_is_sound, rounds)):
        return Sampled.median_of(rounds).spread
    if statistic == "median" and _is_sound(quartiles):
        return quartiles / _QUARTILES_APART
    return deviation if statistic != "min" and _is_sound(deviation) else None


def _microseconds(seconds: float) -> float:
    return seconds * _US_PER_SECOND if is_finite(seconds) else seconds


def _is_google_benchmark(data: Any) -> bool:
    rows = _at(data, "benchmarks")
    is_table = isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
    return is_table and isinstance(_at(data, "context"), dict) and any("time_unit" in row for row in rows)


def _read_google_benchmark(data: dict[str, Any], found: Readings) -> None:
    """Its rows of deviations are no times, and become the spread of its rows of means and medians."""
    rows = []
    for number, row in enumerate(data["benchmarks"], 1):
        if row.get("error_occurred"):
            message = f"The benchmark {code(str(row.get('name')))} failed: {code(str(row.get('error_message')), 200)}."
            found.report("error", "unreadable", message, "Correct the benchmark, or filter it out.")
        elif row.get("aggregate_name") not in ("stddev", "cv") and not row.get("skipped"):
            rows.append(
                (number, {key: value for key, value in row.items() if key not in _GOOGLE_BOOKKEEPING})
            )
    read_records(rows, found, "benchmarks")
    for row in data["benchmarks"]:
        repeats = row.get("repetitions")
        if row.get("aggregate_name") == "stddev" and _is_count(repeats):
            for statistic, key in product(("mean", "median"), row.keys() - {"iterations"}):
                name = joined("benchmarks", f"{row.get('run_name')}_{statistic}", key)
                if name in found.by_name and _is_sound(row[key]):
                    found.by_name[name] = replace(found.by_name[name], spread=row[key], repeats=repeats)
    _note(found, "processors", _at(data, "context", "num_cpus"))
    _note(found, "build type", _at(data, "context", "library_build_type"))


def _is_hyperfine(data: Any) -> bool:
    rows = _at(data, "results")
    return (
        isinstance(rows, list) and bool(rows) and all(_at(row, "command") and "system" in row for row in rows)
    )


def _read_hyperfine(data: dict[str, Any], found: Readings) -> None:
    """It is a plain table, but does not say that its times are in seconds."""
    read_nested(data, found)
    for name, reading in list(found.by_name.items()):
        command, _, statistic = name.rpartition(".")
        if statistic not in _HYPERFINE_TIMES:
            continue
        timed = replace(reading, unit="s", better=None if statistic == "stddev" else "lower")
        runs = found.by_name.get(f"{command}.times") if statistic in ("mean", "median") else None
        if runs and len(times := runs.runs[0].values) > 1 and are_finite(times).all():
            is_median = statistic == "median"
            spread = Sampled.median_of(times.tolist()).spread if is_median else float(times.std(ddof=1))
            method = f"{statistic} of {counted(len(times), 'run')}"
            timed = replace(
                timed, spread=spread, repeats=len(times), is_median=is_median, method=method, prominence=1
            )
        found.by_name[name] = timed


def _is_lm_eval(data: Any) -> bool:
    """Current versions write keys such as `acc,none`. Those before 0.4 write `acc`, and list `versions`."""
    results = _at(data, "results")
    if not isinstance(results, dict) or not all(isinstance(task, dict) for task in results.values()):
        return False
    has_filters = any("," in str(key) for task in results.values() for key in task)
    return has_filters or (isinstance(data.get("versions"), dict) and "config" in data)


def _read_lm_eval(data: dict[str, Any], found: Readings) -> None:
    groups = data.get("group_subtasks")
    lists = groups.values() if isinstance(groups, dict) else ()
    subtasks = {str(task) for tasks in lists if isinstance(tasks, list) for task in tasks}
    for task, results in data["results"].items():
        for key, value in results.items():
            metric, comma, answer_filter = str(key).partition(",")
            if metric.endswith("_stderr") or metric in _LM_EVAL_COUNTS:
                continue
            name = joined(task, metric, "" if answer_filter == "none" else answer_filter)
            if not _is_number(value):
                if comma:
                    read_nested(value, found, name)
                continue
            error = results.get(f"{metric}_stderr{comma}{answer_filter}")
            samples = _at(data, "n-samples", task, "effective")
            is_higher = _at(data, "higher_is_better", task, metric)
            reading = Reading(
                single(value),
                better=_DIRECTIONS[is_higher] if isinstance(is_higher, bool) else direction_of(metric),
                spread=error if _is_sound(error) else None,
                method=f"over {counted(samples, 'sample')}" if isinstance(samples, int) else "",
                prominence=-1 if task in subtasks else 1,
            )
            found.add(name, reading)
        if task not in subtasks:
            _note(found, f"examples in the prompt of {task}", _at(data, "n-shot", task))
            _note(found, f"version of {task}", _at(data, "versions", task))
    _note(found, "limit on samples", str(_at(data, "config", "limit") or "none"))


def _at(data: Any, *keys: Any) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_sound(value: Any) -> TypeGuard[float]:
    return _is_number(value) and is_finite(value)


def _is_count(repeats: Any) -> bool:
    return isinstance(repeats, int) and 1 < repeats < 2**53


def _note(found: Readings, condition: str, value: Any) -> None:
    if value is not None:
        found.conditions[one_line(condition, 100)] = one_line(str(value), 200)
