"""What a document says in a few words. The page, the terminal and every other output share them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from reportgen.core.deltas import movement
from reportgen.core.text import and_more, code, one_line
from reportgen.core.units import counted
from reportgen.judge.baseline import WORK
from reportgen.judge.ranking import (
    NOTABLE_PERCENT,
    Located,
    Moved,
    failing_findings,
    fixed_findings,
    news,
    notable_changes,
    ranked_budgets,
    ranked_changes,
    ranked_findings,
)
from reportgen.judge.rules import read_limit
from reportgen.judge.variants import variant_ids
from reportgen.model import (
    SEVERITIES,
    BudgetResult,
    Change,
    Difference,
    Document,
    Finding,
    Opportunity,
    Section,
    SectionChanges,
)
from reportgen.wording.briefs import Measured, measured
from reportgen.wording.changes import cause_clause, conditions_clause, describe_baseline
from reportgen.wording.variants import conclusions
from reportgen.wording.work import same_work_clause, work_clause

Tone = Literal["error", "warning", "info", "good"]

_MOST_NAMED = 3
_MOST_TO_DO = 4
_MOST_WORDS = 100
"""Of the lead and the list of what to do, so that both can be read in a few seconds."""


class State(NamedTuple):
    """What every output calls a verdict, a budget's result or a finding."""

    word: str
    tone: Tone

    @property
    def sign(self) -> str:
        """What a page puts before the word, for readers who do not see its colour."""
        return {"good": "✓", "error": "✕"}.get(self.tone, "")


FAIL, PASS, MEASURED = State("Fail", "error"), State("Pass", "good"), State("Measured", "info")
BUDGET_STATES = {
    "broken": State("Broken", "error"),
    "unmeasured": State("Unknown", "error"),
    "held": State("Held", "good"),
    "too_noisy": State("Too noisy", "warning"),
    "skipped": State("Skipped", "info"),
}
_SEVERITIES = {
    "error": State("Error", "error"),
    "warning": State("Warning", "warning"),
    "info": State("Note", "info"),
}


class Item(NamedTuple):
    """A budget, a finding, a failed section or something to do, as a list shows it."""

    state: State
    message: str
    remedy: str = ""
    section: str = ""
    source: str = ""
    """The budget's name, or the finding's code."""
    history: str = ""
    accepted_because: str = ""
    line: str = ""
    """The code or command to copy."""
    where: str = ""
    finding: Located | None = None
    """The finding that it tells of, or that is its evidence."""

    @property
    def place(self) -> str:
        """What follows `line` in plain text."""
        return f"({self.where})" if self.where else ""

    @property
    def origin(self) -> str:
        return " · ".join(filter(None, [self.history, self.section, self.source]))


class Summary(NamedTuple):
    """The few lines that every output starts with: the lead, what was measured, and what to do."""

    state: State
    lead: str
    """The one thing to know about the run, with names in backticks."""
    aside: str
    """Why a run does not fail although something got worse."""
    counts: str
    not_compared: str
    """The start of `lead`, for a run that lacks a comparison that it was meant to have."""
    measured: list[Measured]
    to_do: list[Item]

    @property
    def tally(self) -> str:
        """What follows the verdict's word on a terminal's last line."""
        return f"not compared, {self.counts}" if self.not_compared else self.counts


def summarise(document: Document) -> Summary:
    sections, advice = measured(document), _advice(document)
    if document.verdict == "fail":
        state, caveat, aside = FAIL, "", ""
        lead = _failure(document) or _story(document, False)
    else:
        caveat, aside = _not_compared(document), _why_it_passes(document)
        state = PASS if _has_passed(document, sections) else MEASURED
        state = state._replace(tone="warning") if caveat or (aside and state.tone == "info") else state
        lead = _joined(caveat, _story(document, bool(caveat), _answer(document, sections, advice)))
    return Summary(state, lead, aside, headline(document), caveat, sections, _first_to_do(advice, lead))


def main_cause(document: Document) -> str:
    return summarise(document).lead


def first_line(document: Document, limit: int = 700) -> str:
    """The banner as one line of plain text."""
    summary = summarise(document)
    return one_line(f"{summary.state.word.upper()}: {summary.lead.replace('`', '')}", limit)


def leading_section(document: Document) -> Section | None:
    """The one that the first thing to do is about, or else the first. Variants have pictures of their own."""
    own = [each for each in document.sections if each.metrics and each.id not in variant_ids(document)]
    return next(iter(_by_urgency(own, _advice(document))), None)


def _by_urgency(sections: Sequence[Section], advice: Sequence[Item]) -> list[Section]:
    places = {item.section: place for place, item in reversed(list(enumerate(advice)))}
    return sorted(sections, key=lambda section: places.get(section.id, len(advice)))


def _has_passed(document: Document, sections: Sequence[Measured]) -> bool:
    """Whether a budget, the baseline or a check of correctness gives a reason to say "Pass"."""
    if any(result.status == "held" for result in document.budgets):
        return True
    if any(
        each.finding.severity == "error" and each.finding.ignored is None
        for each in ranked_findings(document)
    ):
        return False
    if document.comparison:
        is_worse = any(moved.change.outcome == "worse" for moved in notable_changes(document))
        if is_worse or news(document):
            return False
        if any(change.outcome != "unknown" for change in _metric_changes(document)):
            return True
    # One section's check says nothing about the others.
    return 0 < sum(each.brief.is_correct for each in sections) == len(document.sections)


def _advice(document: Document) -> list[Item]:
    """Errors and new warnings, then the largest gains, and then the warnings that no gain answers."""
    open_ = [each for each in ranked_findings(document) if each.finding.ignored is None]
    gains = sorted(_opportunities(document), key=lambda pair: -pair[1].percent)
    priced = {(section.id, gain.code) for section, gain in gains if gain.percent > 0}
    urgent, others = list[Item](), list[Item]()
    for item in map(_finding_item, open_):
        assert item.finding
        finding = item.finding.finding
        if finding.severity == "error":
            urgent.append(item)
        elif finding.severity == "warning" and (item.section, item.source) not in priced:
            if finding.history == "new":
                urgent.append(item)
            elif not finding.stands_apart:
                others.append(item)
    offers = [
        Item(
            State("Try", "info"),
            gain.sentence,
            section=section.id,
            line=gain.line,
            where=gain.where,
            finding=next(
                (each for each in open_ if each.section is section and each.finding.code == gain.code), None
            ),
        )
        for section, gain in gains
        if gain.percent > 0
    ]
    return [*urgent, *offers, *others]


def _opportunities(document: Document) -> Iterator[tuple[Section, Opportunity]]:
    for section in document.sections:
        accepted = {each.code for each in section.findings if each.ignored is not None}
        yield from ((section, each) for each in section.opportunities if each.code not in accepted)


def _first_to_do(advice: Sequence[Item], lead: str) -> list[Item]:
    """As many as a reader takes in at a glance. The first entry and the largest gain are always among them."""
    entries = list(_said_once(advice, lead))
    gains = [item for item in advice if not item.source]
    chosen = {0, next((place for place, item in enumerate(entries) if item in gains), 0)}
    for place in range(len(entries)):
        texts = (
            f"{each.message} {each.remedy} {each.line} {each.where}"
            for each in _at(entries, {*chosen, place})
        )
        if place not in chosen and (
            len(chosen) == _MOST_TO_DO or len(" ".join([lead, *texts]).split()) > _MOST_WORDS
        ):
            break
        chosen.add(place)
    return _at(entries, chosen)


def _at(items: Sequence[Item], places: set[int]) -> list[Item]:
    return [item for place, item in enumerate(items) if place in places]


def _said_once(advice: Sequence[Item], lead: str) -> Iterator[Item]:
    """Neither a remedy nor what the lead has said is said again."""
    remedies = set[str]()
    for item in advice:
        if item.remedy in remedies:
            continue
        remedies |= {item.remedy} - {""}
        if not (item.source and item.message in lead):
            yield item
        elif item.remedy:
            yield Item(State("Try", "info"), item.remedy, section=item.section, finding=item.finding)


def _answer(document: Document, sections: Sequence[Measured], advice: Sequence[Item]) -> str:
    """That of the section which needs attention most. It is left to a comparison to say what changed."""
    if document.comparison:
        return ""
    answers = {each.section.id: each.brief.answer for each in sections}
    for section, gain in sorted(_opportunities(document), key=lambda pair: -pair[1].percent):
        # That little is left to gain is part of the answer, because no list shows it.
        if not (gain.percent and answers.get(section.id)):
            answers[section.id] = _joined(answers.get(section.id, ""), gain.sentence)
    for section in _by_urgency(document.sections, advice):
        if answer := answers.get(section.id):
            return answer if len(document.sections) == 1 else f"In {code(section.id)}: {answer}"
    return ""


def budget_items(document: Document) -> list[Item]:
    return [
        Item(
            BUDGET_STATES[result.state],
            _joined(result.message, other_baseline(result), budget_cause(document, result)),
            result.remedy,
            source=result.budget.name,
        )
        for result in ranked_budgets(document)
    ]


def finding_state(finding: Finding) -> State:
    return _SEVERITIES[finding.severity] if finding.ignored is None else State("Accepted", "info")


def finding_items(document: Document) -> Iterator[Item]:
    """Failed sections first, and then the findings by rank."""
    for section in document.sections:
        if section.status == "failed":
            message = f"{code(section.id)} could not be collected: {section.error or ''}"
            yield Item(State("Failed", "error"), message)
    yield from map(_finding_item, ranked_findings(document))


def _finding_item(located: Located) -> Item:
    owner, finding = located
    return Item(
        finding_state(finding),
        finding.message,
        finding.remedy if finding.ignored is None else "",
        section=owner.id if owner else "",
        source=finding.code,
        history=finding.history or "",
        accepted_because=finding.ignored or "",
        finding=located,
    )


def other_findings(document: Document, summary: Summary) -> list[Item]:
    """For an output that has listed what to do, and has no fold to repeat it in."""
    return [item for item in finding_items(document) if item not in summary.to_do]


def fixed_items(document: Document) -> list[Item]:
    return [
        Item(State("Fixed", "good"), each.message, section=owner.id if owner else "", source=each.code)
        for owner, each in fixed_findings(document)
    ]


def headline(document: Document) -> str:
    """`1 section could not be collected, 1 budget broken, 2 errors, 1 warning`."""
    failed = sum(section.status == "failed" for section in document.sections)
    findings = [located.finding for located in ranked_findings(document)]
    parts = [f"{counted(failed, 'section')} could not be collected"] if failed else []
    for status in ("broken", "unmeasured"):
        if count := sum(result.status == status for result in document.budgets):
            parts.append(f"{counted(count, 'budget')} {BUDGET_STATES[status].word.lower()}")
    for severity, noun in zip(SEVERITIES, ("error", "warning", "note"), strict=True):
        open_ = [each for each in findings if each.severity == severity and each.ignored is None]
        if count := _number(open_):
            new = _number([each for each in open_ if each.history == "new"])
            parts.append(
                counted(count, f"new {noun}")
                if new == count
                else counted(count, noun) + (f" ({new:,} new)" if new else "")
            )
    if accepted := _number([each for each in findings if each.ignored is not None]):
        parts.append(counted(accepted, "accepted finding"))
    if fixed := _number([located.finding for located in fixed_findings(document)]):
        parts.append(f"{counted(fixed, 'finding')} fixed")
    return ", ".join(parts) or "no findings"


def _number(findings: Sequence[Finding]) -> int:
    return sum(finding.stands_for or 1 for finding in findings)


def _failure(document: Document) -> str:
    # A crash is why sections and figures are missing.
    for section, finding in failing_findings(document):
        if section and section.covers_run and finding.severity == "error":
            return finding.message
    for section in document.sections:
        if section.status == "failed":
            return f"Section {code(section.id)} could not be collected: {one_line(section.error or '', 400)}"
    if broken := next((result for result in ranked_budgets(document) if result.failed), None):
        is_broken = broken.status == "broken"
        unlike = _conditions(document, broken.budget.section, broken.budget.metric) if is_broken else ""
        return _joined(broken.message, budget_cause(document, broken), unlike)
    failing = next(iter(failing_findings(document)), None)
    # The conclusions say which variant fails, and how the others compare.
    if not failing or (
        failing.section and failing.section.id in variant_ids(document) and not document.comparison
    ):
        return ""
    return failing.finding.message


def _not_compared(document: Document) -> str:
    """What was not compared with a baseline, and why. Empty if all was, or if nothing was meant to be."""
    notes = {each.code: each.message for each in reversed(document.findings) if each.ignored is None}
    skipped = [result for result in document.budgets if result.status == "skipped" and not result.too_noisy]
    if not document.comparison:
        codes = ("baseline.missing", "baseline.damaged", "baseline.later_runs")
        why = next(filter(None, map(notes.get, codes)), "")
    else:
        why = (
            ""
            if skipped
            else notes.get("baseline.measured_differently") or notes.get("baseline.not_compared", "")
        )
    if skipped and not why:
        others = f" {counted(len(skipped) - 1, 'other budget')} too." if skipped[1:] else ""
        why = skipped[0].message + others
    return f"Not compared. {why}" if why else ""


def _story(document: Document, has_caveat: bool, answer: str = "") -> str:
    """What there is to say of a run in which nothing failed."""
    if document.variants and not document.comparison:
        return " ".join(conclusions(document)[:_MOST_NAMED])
    moved = next(iter(notable_changes(document)), None)
    others = _news(document)
    if story := _work_story(document, moved):
        return _joined(story, others)
    noisy = [result for result in document.budgets if result.too_noisy]
    if noisy and not (moved and moved.change.outcome == "worse"):
        return _joined(max(noisy, key=lambda result: result.over_limit).message, others)
    if moved and moved.change.outcome == "worse":
        changes = document.changes(_explaining(document, moved.section, moved.name).id) or moved.changes
        same = same_work_clause(changes, moved.name)
        where_else = _joined(_conditions(document, "" if same else moved.section.id), same)
        return _joined(_movement(moved), cause_clause(changes, moved.name), where_else, others)
    is_told = not moved or moved.change.outcome == "changed"
    lead = others or ("" if has_caveat else _none_worse(document))
    tally = f"{budget_tally(document.budgets)}." if document.budgets else ""
    counts = headline(document)
    said = _joined(lead, tally, answer) or ("" if has_caveat else f"{counts[0].upper()}{counts[1:]}.")
    return _joined(said, "" if is_told or not moved else _movement(moved), _conditions(document))


def _conditions(document: Document, section_id: str = "", besides: str = "") -> str:
    """Those that changed in a section, and in the run of a script, whose settings hold for all sections."""
    run = next((section.id for section in document.sections if section.covers_run), "")
    of_run, own = (
        changes.unlike if (changes := document.changes(each)) else () for each in (run, section_id)
    )
    # A script's option and its log often repeat what the optimiser has told, by moving by the same factor.
    told = [each for each in of_run if not each.name.startswith("-")]
    factors = set(map(_factor, told)) - {None}
    others = [
        each for each in dict.fromkeys([*of_run, *own]) if each not in told and _factor(each) not in factors
    ]
    return conditions_clause(SectionChanges({}, unlike=(*told, *others)), besides)


def _factor(difference: Difference) -> float | None:
    with suppress(ValueError, ZeroDivisionError):
        return float(f"{float(difference.new) / float(difference.old):.4g}")
    return None


def _explaining(document: Document, section: Section, name: str) -> Section:
    """The step time of a whole run has no parts. The trace of the same run has them."""
    traces = (each for each in document.sections if each.breakdowns and name in each.metrics)
    return next(traces, section) if section.covers_run else section


def _movement(moved: Moved) -> str:
    return f"{moved.change.label} in {code(moved.section.id)} {movement(moved.change)}."


def _news(document: Document) -> str:
    """The first metric that is gone, and the largest change that has no known direction."""
    found = news(document)
    told = [
        *[each for each in found if each.change.new is None][:1],
        *[each for each in found if each.change.moved][:1],
    ]
    rest = [each.change.label for each in found if each not in told]
    return _joined(*map(_movement, told), f"Also changed: {and_more(rest, _MOST_NAMED)}." if rest else "")


def _work_story(document: Document, moved: Moved | None) -> str:
    """A change of the work comes before the times, unless something else got worse in another section."""
    is_worse = moved is not None and moved.change.outcome == "worse"
    own = moved and _explaining(document, moved.section, moved.name)
    for section in [own] if own and is_worse else document.sections:
        if clause := work_clause(document.changes(section.id)):
            is_own = moved and own is section and moved.change.outcome != "changed"
            effect = f"{moved.change.label} {movement(moved.change)}." if moved and is_own else ""
            # The clause has told of the shapes, but other hardware also explains a time.
            unlike = _conditions(document, section.id if effect else "", besides="shapes")
            return _joined(f"The work of {code(section.id)} changed.", clause, effect, unlike)
    return ""


def _why_it_passes(document: Document) -> str:
    """For a pass whose main cause is a change for the worse."""
    moved = next(iter(notable_changes(document)), None)
    if moved is None or moved.change.outcome != "worse":
        return ""
    own = [each for each in document.budgets if each.budget.key == f"{moved.section.id}.{moved.name}"]
    if any(result.status == "skipped" for result in own):
        return "Its budget could not judge that."
    return "Its budget allows that." if own else "No budget limits it."


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def limit_of(result: BudgetResult) -> float | None:
    """Of a judged `max` or `min`. Its value needs enough digits to be told from that."""
    with suppress(ValueError):
        return (
            read_limit(result.budget.limit, result.budget.bound, result.change.unit).number
            if result.change
            else None
        )
    return None


def other_baseline(result: BudgetResult) -> str:
    return f"Its baseline is {describe_baseline(result.baseline)}." if result.baseline else ""


def budget_cause(document: Document, result: BudgetResult) -> str:
    """A sentence on the parts behind a broken budget, or nothing."""
    changes = document.changes(result.budget.section)
    if not changes or result.status != "broken" or result.budget.metric == WORK:
        return ""
    if result.budget.part is not None:
        return work_clause(changes, 1)
    change = changes.metrics.get(result.budget.metric)
    upper = result.budget.bound in ("max", "max_increase")
    if not change or ((change.delta > 0) != upper and result.budget.bound != "unchanged"):
        return ""
    name = result.budget.metric
    if section := document.section(result.budget.section):
        changes = document.changes(_explaining(document, section, name).id) or changes
    return _joined(work_clause(changes, 1), cause_clause(changes, name), same_work_clause(changes, name))


def budget_tally(results: Sequence[BudgetResult]) -> str:
    """`1 budget broken, 3 held, 1 skipped`."""
    counts: Counter[str] = Counter(result.state for result in results)
    present = [(counts[name], state.word.lower()) for name, state in BUDGET_STATES.items() if counts[name]]
    return ", ".join(
        f"{f'{count:,}' if index else counted(count, 'budget')} {words}"
        for index, (count, words) in enumerate(present)
    )


def _metric_changes(document: Document) -> list[Change]:
    compared = document.comparison.sections.values() if document.comparison else ()
    return [change for each in compared for change in each.metrics.values()]


def _none_worse(document: Document) -> str:
    changes = _metric_changes(document)
    if all(change.outcome == "unknown" for change in changes):
        return ""
    if any(change.outcome == "unknown" and change.old is not None for change in changes):
        return "Some figures are only bounds, so their change is not known."
    slightly = any(moved.change.outcome == "worse" for moved in ranked_changes(document))
    return f"No metric got worse{f' by {NOTABLE_PERCENT}% or more' if slightly else ''}."
