"""Reads `budgets:`, `ignore:` and `compare:`, and checks them against what the sections' collectors declare."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec
from yaml import Node, ScalarNode, SequenceNode

from reportgen.config.reader import INVALID, Entry, Reader
from reportgen.config.sections import Declared
from reportgen.core.registry import working_collectors
from reportgen.core.units import SCALES, SUFFIXES, WHOLE_UNITS, exact
from reportgen.errors import did_you_mean
from reportgen.judge.baseline import WORK
from reportgen.judge.rules import BOUNDS, RELATIVE, RUN_FINDINGS, BudgetRule, IgnoreRule, read_limit
from reportgen.judge.throughput import ITEMS, metric_name
from reportgen.judge.variants import MOST_VARIANTS
from reportgen.model import Bound, Budget

_EXAMPLES = {
    "budgets": "{metric: step.step_median_us, max_increase: 5%}",
    "ignore": "{code: kineto.repaired, reason: Known fault of this torch version}",
}
_GROUP = msgspec.inspect.type_info(tuple[str, ...])


def read_budgets(reader: Reader, entry: Entry | None, declared: Declared) -> tuple[Budget, ...]:
    """One for each limit."""
    budgets = []
    for rule, node, entries in _rules(reader, entry, "budgets", BudgetRule):
        limits = {bound: text for bound in BOUNDS if (text := getattr(rule, bound)) is not None}
        if not (limits or rule.unchanged):
            choices = ", ".join([*BOUNDS, "unchanged"])
            reader.mistake(node, f"the budget on {rule.metric} has no limit; add one of {choices}")
        section, _, metric = rule.metric.strip().partition(".")
        try:
            unit = _unit(rule, section, metric, declared)
        except ValueError as error:
            reader.mistake(entries["metric"].value, str(error))
            continue
        if rule.unchanged:
            budgets.append(Budget(section, metric, "unchanged", "true", rule.name, rule.per_step))
        problems = {
            bound: _limit_problem(text, bound, unit, _own_units(rule, text))
            or _share_problem(rule, bound, unit)
            for bound, text in limits.items()
        }
        for bound, text in limits.items():
            if problems[bound]:
                reader.mistake(entries[bound].value, f"{bound}: {problems[bound]}")
            budgets.append(
                Budget(section, metric, bound, text.strip(), rule.name, rule.per_step, rule.allow_noise)
            )
        if unit is not None and not any(problems.values()) and _is_impossible(rule, unit):
            reader.mistake(node, f"min is above max, so no value can meet the budget on {rule.metric}")
    return tuple(dict.fromkeys(budgets))


def read_ignores(reader: Reader, entry: Entry | None, declared: Declared) -> tuple[IgnoreRule, ...]:
    rules = []
    # The code of any installed collector is accepted, so that several configs can share one list.
    collectors = working_collectors().values() if entry else []
    codes = [*RUN_FINDINGS, *(code for each in collectors for code in each.findings)]
    for rule, _, entries in _rules(reader, entry, "ignore", IgnoreRule):
        rules.append(rule)
        if rule.code not in codes:
            hint = did_you_mean(rule.code, codes) or "; the report shows the code under each finding"
            reader.mistake(entries["code"].value, f'no finding has the code "{rule.code}"{hint}')
        if rule.section is not None and declared and rule.section not in declared:
            reader.mistake(entries["section"].value, _no_section(rule.section, declared))
    return tuple(rules)


def read_groups(reader: Reader, entry: Entry | None, declared: Declared) -> tuple[tuple[str, ...], ...]:
    if entry is None or reader.is_blank(entry.value):
        return ()
    nodes = entry.value.value if isinstance(entry.value, SequenceNode) else [entry.value]
    # `compare: [eager, compiled]` is one group.
    nodes = [entry.value] if nodes and all(isinstance(node, ScalarNode) for node in nodes) else nodes
    groups = []
    for node in nodes:
        if (group := reader.read(node, _GROUP, "compare")) is not INVALID:
            if problem := _group_problem(group, declared):
                reader.mistake(node, f"compare: {problem}")
            groups.append(group)
    return tuple(groups)


def _group_problem(group: Sequence[str], declared: Declared) -> str | None:
    if not 2 <= len(set(group)) == len(group) <= MOST_VARIANTS:
        return f"a group lists 2 to {MOST_VARIANTS} different section ids, such as [eager, compiled]"
    if unknown := [section_id for section_id in group if declared and section_id not in declared]:
        return _no_section(unknown[0], declared)
    if len({id(collector) for each in group if (collector := declared.get(each))}) > 1:
        return f"{', '.join(group)} have different collectors; a group compares sections of one collector"
    return None


def _rules(
    reader: Reader, entry: Entry | None, key: str, struct: type
) -> Iterator[tuple[Any, Node, dict[str, Entry]]]:
    if entry is None or entry.value.tag.endswith(":null"):
        return
    for node in entry.value.value if isinstance(entry.value, SequenceNode) else [entry.value]:
        if isinstance(node, ScalarNode | SequenceNode):
            reader.mistake(node, f"an entry of {key} must be like {_EXAMPLES[key]}")
        elif (entries := reader.entries(node, f"an entry of {key}")) is not None:
            rule = reader.struct(node, entries, struct)
            if rule is INVALID:
                continue
            # Elsewhere a blank means the default. Here that would drop a limit, or accept more findings.
            blank = [name for name in entries if getattr(rule, name, "") is None]
            for name in blank:
                reader.mistake(entries[name].key, f'"{name}" has no value; give it one, or remove it')
            if not blank:
                yield rule, node, entries


def _unit(rule: BudgetRule, section: str, metric: str, declared: Declared) -> str | None:
    """That of the budget's metric, where it is declared. Raises ValueError if there is no such metric."""
    if not declared or (section in declared and declared[section] is None):
        return None
    if not metric or not (collector := declared.get(section)):
        raise ValueError(_no_such_metric(rule, declared))
    if metric in (collector.metrics if rule.name is None else collector.breakdowns):
        return collector.metrics[metric].unit if rule.name is None else None
    if metric == WORK and collector.has_work:
        if rule.name is not None or any(getattr(rule, bound) is not None for bound in BOUNDS):
            raise ValueError(
                f'"{rule.metric}" is no number; write {{metric: {rule.metric}, unchanged: true}}'
            )
        return None
    if rule.name is not None:
        listed = ", ".join(f"{section}.{key}" for key in collector.breakdowns)
        hint = f"with `name`, the metric is one of {listed}" if listed else "remove `name`"
        raise ValueError(f'"{rule.metric}" has no named parts; {hint}')
    if metric in collector.breakdowns:
        raise ValueError(
            f'"{rule.metric}" has many parts; add `name:` to say which one, or `name: "*"` for all'
        )
    if collector.step_times and metric in map(metric_name, ITEMS):
        return metric.replace("_per_second", "/s")
    if not collector.names_from_input:
        raise ValueError(_no_such_metric(rule, declared))
    return None


def _no_such_metric(rule: BudgetRule, declared: Declared) -> str:
    known = {
        section: list(collector.metrics if rule.name is None else collector.breakdowns)
        for section, collector in declared.items()
        if collector
    }
    if (first := rule.metric.strip().partition(".")[0]) not in declared:
        open_ended = [section for section, each in declared.items() if each and each.names_from_input]
        if open_ended and not did_you_mean(first, declared.keys() - open_ended):
            hint = (
                did_you_mean(first, open_ended) or f'; did you mean "{open_ended[0]}.{rule.metric.strip()}"?'
            )
            return f'no section has the id "{first}"{hint}'
    section, dot, metric = rule.metric.strip().rpartition(".")
    full = [f"{each}.{name}" for each, names in known.items() for name in names]
    same_ending = [name for name in full if name.endswith(f".{metric}")]
    if hint := did_you_mean(
        rule.metric, same_ending or full, cutoff=0 if same_ending or section in known else 0.5
    ):
        return f'there is no metric "{rule.metric}"{hint}'
    if dot and section not in declared:
        return _no_section(section, declared)
    return (
        f'there is no metric "{rule.metric}"; write SECTION.METRIC, as the report\'s "All metrics" lists them'
    )


def _no_section(section: str, declared: Declared) -> str:
    hint = did_you_mean(section, declared) or f"; the ids are {', '.join(declared)}"
    return f'no section has the id "{section}"{hint}'


def _own_units(rule: BudgetRule, text: str) -> list[str]:
    """A metric that the input names can have any unit, such as the `tokens/s` of `min: 900 tokens/s`."""
    typed = re.fullmatch(r"[^a-zA-Z]*[0-9.]\s*([a-zA-Z].*)", text.strip())
    return ["percent", *(typed.groups() if typed else ())] if rule.name is None else []


def _limit_problem(text: str, bound: Bound, unit: str | None, more_units: list[str]) -> str | None:
    """Without `unit`, which then comes with the input, the limit need only make sense in some unit."""
    problems = []
    for candidate in (
        [unit] if unit is not None else ["us", *SCALES, *SUFFIXES.keys() - {"percent"}, *more_units]
    ):
        try:
            read_limit(text, bound, candidate)
        except ValueError as error:
            problems.append(str(error))
        else:
            return None
    return problems[0]


def _share_problem(rule: BudgetRule, bound: Bound, unit: str | None) -> str | None:
    """`max_increase: 0.5` on bytes allows half a byte, and was most likely meant as 50%."""
    text = getattr(rule, bound).strip()
    if bound not in RELATIVE or not re.fullmatch(r"\+?0?\.[0-9]*[1-9][0-9]*", text):
        return None
    if unit not in (*WHOLE_UNITS, *SCALES) and rule.name is None:
        return None
    percent = f"{Decimal(text).scaleb(2):f}%"
    amount = exact(float(text), unit) if unit else text
    return (
        f'"{text}" allows a change of only {amount}; did you mean {percent}? '
        f"Write {percent}, or an amount with its unit, or 0 to allow no change"
    )


def _is_impossible(rule: BudgetRule, unit: str) -> bool:
    if rule.min is None or rule.max is None:
        return False
    return read_limit(rule.min, "min", unit).number > read_limit(rule.max, "max", unit).number
