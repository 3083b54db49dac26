"""Names what the tests measured, and joins it into the sections of one report."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import replace

from reportgen.api.inputs import with_free_ids
from reportgen.api.live import numbers_outcome
from reportgen.collectors.metrics.names import joined
from reportgen.core.redaction import redacted_text
from reportgen.core.text import code, one_line
from reportgen.errors import UsageError
from reportgen.model import Budget
from reportgen.pipeline.collect import Outcome
from reportgen.pytest_plugin.recorder import Measured, NamedSection, Numbers

_LONGEST_ID = 60


def outcomes_of(tests: Mapping[str, Measured], taken: set[str]) -> tuple[list[Outcome], list[Budget]]:
    """`tests` is by pytest's node id. They are sorted, so that the order in which they ran does not matter."""
    names = _test_names(sorted(tests))
    numbers = [(each.name or names[test], each) for test in names for each in tests[test].numbers]
    added = [(each.name or names[test], each) for test in names for each in tests[test].sections]
    first = with_free_ids([_numbers_outcome(numbers)] if numbers else [], taken)
    others = [with_free_ids([_named(each, redacted_text(name))], taken)[0] for name, each in added]
    budgets = [
        replace(budget, section=outcome.section.id)
        for outcome, (_, each) in zip(others, added, strict=True)
        for budget in each.budgets
    ]
    return [*first, *others], budgets


def _named(added: NamedSection, name: str) -> Outcome:
    title = one_line(f"{added.section.title}: {name}")
    return Outcome(replace(added.section, id=_section_id(name), title=title, pair_by="id"), added.versions)


def _test_names(node_ids: list[str]) -> dict[str, str]:
    """`test_step[fp16]`, or with its file and class if another test has the same name."""

    def choices(node_id: str) -> tuple[str, ...]:
        place, bracket, parameters = node_id.partition("[")
        file, *inner = place.split("::")
        path = PurePosixPath(file)
        prefixes = (
            inner[-1:],
            [path.stem, *inner],
            [*path.with_suffix("").parts, *inner] if path.name else inner,
        )
        return tuple(".".join(parts) + bracket + parameters for parts in prefixes)

    uses = Counter(name for node_id in node_ids for name in set(choices(node_id)))
    return {
        node_id: next((name for name in choices(node_id) if uses[name] == 1), node_id) for node_id in node_ids
    }


def _section_id(name: str) -> str:
    plain = re.sub(r"\W+", "-", name).lstrip("-_").rstrip("-") or "test"
    if len(plain) <= _LONGEST_ID:
        return plain
    return f"{plain[: _LONGEST_ID - 9].rstrip('-')}-{sha256(plain.encode()).hexdigest()[:8]}"


def _numbers_outcome(recorded: list[tuple[str, Numbers]]) -> Outcome:
    data: dict[str, dict[str, Any]] = {}
    described: dict[str, dict[str, Numbers]] = {}
    for name, numbers in recorded:
        own = data.setdefault(name, {})
        for key, value in numbers.values.items():
            if key in own:
                raise UsageError(
                    f"{code(f'{name}.{key}')} was recorded twice; record repeats as one list, or use another name"
                )
            own[key] = value
            if numbers.unit or numbers.better:
                described.setdefault(name, {})[joined(key)] = numbers
    rules = [rule for name, by_key in described.items() for rule in _rules(name, data[name], by_key)]
    return numbers_outcome(data, rules, "the tests")


def _rules(name: str, values: dict[str, Any], by_key: Mapping[str, Numbers]) -> Iterator[dict[str, Any]]:
    """A key can give several metrics, or none, like the steps of a curve. So this asks which there are."""
    for metric in numbers_outcome({name: values}, (), "the tests").section.metrics:
        inner = metric.removeprefix(joined(name))
        # A key leads the names of what it holds, and ends the name of a table's cell.
        keys = [key for key in by_key if f"{inner}.".startswith(f".{key}.")] or [
            key for key in by_key if inner.endswith(f".{key}") and inner.split(".")[1] not in values
        ]
        for key in keys[:1]:
            yield {"name": metric, "unit": by_key[key].unit, "better": by_key[key].better}
