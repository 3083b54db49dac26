"""What a document says in a few words. The page, the terminal and every other output share them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from reportgen.core.text import code, one_line
from reportgen.core.units import counted
from reportgen.judge import ranking
from reportgen.judge.ranking import Located
from reportgen.judge.variants import contests, groups_of, variant_ids
from reportgen.model import SEVERITIES, BudgetResult, Document, Finding, Opportunity, Section
from reportgen.wording.briefs import measured
from reportgen.wording.changes import (
    budget_cause,
    conditions_clause,
    joined,
    news_story,
    other_baseline,
    told,
    work_story,
    worse_story,
)
from reportgen.wording.variants import conclusion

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


class Summary:
    """What every output says of a document. It is made once, and each output picks what it has room for."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.measured = measured(document)
        self.counts = headline(document)
        self.moved = ranking.ranked_changes(document)
        self.notable = [each for each in self.moved if ranking.is_notable(each.change)]
        self.groups = groups_of(document)
        self.conclusions = {contest[0]: conclusion(contest) for contest in contests(self.groups)}
        """One for each set of variants, by its first group."""
        self._advice = _advice(document)
        has_failed = document.verdict == "fail"
        self.not_compared = "" if has_failed else _not_compared(document)
        """The start of `lead`, for a run that lacks a comparison that it was meant to have."""
        self.aside = "" if has_failed else self._why_it_passes()
        """Why a run does not fail although something got worse."""
        self.state = FAIL if has_failed else self._state_without_failure()
        self.lead = (has_failed and _failure(document)) or joined(self.not_compared, self._story())
        """The one thing to know about the run, with names in backticks."""
        self.to_do = _first_to_do(self._advice, self.lead)

    @property
    def first_line(self) -> str:
        """The banner as one line of plain text."""
        return one_line(f"{self.state.word.upper()}: {self.lead.replace('`', '')}", 700)

    @property
    def tally(self) -> str:
        """What follows the verdict's word on a terminal's last line."""
        return f"not compared, {self.counts}" if self.not_compared else self.counts

    @property
    def other_conclusions(self) -> list[str]:
        return [each for each in self.conclusions.values() if each not in self.lead]

    @property
    def other_findings(self) -> list[Item]:
        """For an output that has listed what to do, and has no fold to repeat it in."""
        return [item for item in finding_items(self.document) if item not in self.to_do]

    @property
    def fixed(self) -> list[Item]:
        return [
            Item(State("Fixed", "good"), each.message, section=owner.id if owner else "", source=each.code)
            for owner, each in ranking.fixed_findings(self.document)
        ]

    @property
    def _worst(self) -> ranking.Moved | None:
        return next((each for each in self.notable if each.change.outcome == "worse"), None)

    def _state_without_failure(self) -> State:
        state = PASS if self._has_passed() else MEASURED
        return (
            state._replace(tone="warning") if self.not_compared or (self.aside and state != PASS) else state
        )

    def _has_passed(self) -> bool:
        """Whether a budget, the baseline or a check of correctness gives a reason to say "Pass"."""
        document = self.document
        if any(result.status == "held" for result in document.budgets):
            return True
        if any(item.state.tone == "error" for item in self._advice) or self._worst or ranking.news(document):
            return False
        if any(each.change.outcome != "unknown" for each in ranking.metric_moves(document)):
            return True
        # One section's check says nothing about the others.
        return 0 < sum(each.brief.is_correct for each in self.measured) == len(document.sections)

    def _why_it_passes(self) -> str:
        if not (worst := self._worst):
            return ""
        own = [
            each for each in self.document.budgets if each.budget.key == f"{worst.section.id}.{worst.name}"
        ]
        if any(result.status == "skipped" for result in own):
            return "Its budget could not judge that."
        return "Its budget allows that." if own else "No budget limits it."

    def _story(self) -> str:
        """What there is to say of a run in which nothing failed."""
        document, moved = self.document, next(iter(self.notable), None)
        if self.groups and not document.comparison:
            return joined(*list(self.conclusions.values())[:_MOST_NAMED])
        news = news_story(document)
        if story := work_story(document, moved) or (self._worst and worse_story(document, self._worst)):
            return joined(story, news)
        if noisy := [result for result in document.budgets if result.too_noisy]:
            return joined(max(noisy, key=lambda result: result.over_limit).message, news)
        tally = f"{budget_tally(document.budgets)}." if document.budgets else ""
        if self.not_compared:
            said = joined(news, tally, self._answer())
        else:
            said = joined(news or self._none_worse(), tally, self._answer()) or f"{self.counts.capitalize()}."
        gain = told(moved) if moved and moved.change.outcome == "better" else ""
        return joined(said, gain, conditions_clause(document))

    def _none_worse(self) -> str:
        changes = [each.change for each in ranking.metric_moves(self.document)]
        unknown = [change for change in changes if change.outcome == "unknown"]
        if len(unknown) == len(changes):
            return ""
        if any(change.old is not None and not change.measured_differently for change in unknown):
            return "Some figures are only bounds, so their change is not known."
        some = " that could be compared" * any(change.old is not None for change in unknown)
        slightly = any(moved.change.outcome == "worse" for moved in self.moved)
        return f"No metric{some} got worse{f' by {ranking.NOTABLE_PERCENT}% or more' if slightly else ''}."

    def _answer(self) -> str:
        """That of the section which needs attention most. It is left to a comparison to say what changed."""
        document = self.document
        if document.comparison or document.verdict == "fail":
            return ""
        answers = {each.section.id: each.brief.answer for each in self.measured}
        for section, gain in _opportunities(document):
            # That little is left to gain is part of the answer, because no list shows it.
            if not (gain.percent and answers.get(section.id)):
                answers[section.id] = joined(answers.get(section.id, ""), gain.sentence)
        for section in _by_urgency(document.sections, self._advice):
            if answer := answers.get(section.id):
                return answer if len(document.sections) == 1 else f"In {code(section.id)}: {answer}"
        return ""


def leading_section(document: Document) -> Section | None:
    """The one that the first thing to do is about, or else the first. Variants have pictures of their own."""
    own = [each for each in document.sections if each.metrics and each.id not in variant_ids(document)]
    return next(iter(_by_urgency(own, _advice(document))), None)


def _by_urgency(sections: Sequence[Section], advice: Sequence[Item]) -> list[Section]:
    places = {item.section: place for place, item in reversed(list(enumerate(advice)))}
    return sorted(sections, key=lambda section: places.get(section.id, len(advice)))


def _advice(document: Document) -> list[Item]:
    """Errors and new warnings, then the largest gains, and then the warnings that no gain answers."""
    open_ = [each for each in ranking.ranked_findings(document) if each.finding.ignored is None]
    gains = [(section, gain) for section, gain in _opportunities(document) if gain.percent > 0]
    priced = {(section.id, gain.code) for section, gain in gains}
    urgent, others = list[Item](), list[Item]()
    for located in open_:
        item, finding = _finding_item(located), located.finding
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
    ]
    return [*urgent, *offers, *others]


def _opportunities(document: Document) -> list[tuple[Section, Opportunity]]:
    """The largest first."""
    found: list[tuple[Section, Opportunity]] = []
    for section in document.sections:
        accepted = {each.code for each in section.findings if each.ignored is not None}
        found += [(section, each) for each in section.opportunities if each.code not in accepted]
    return sorted(found, key=lambda pair: -pair[1].percent)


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


def budget_items(document: Document) -> list[Item]:
    return [
        Item(
            BUDGET_STATES[result.state],
            joined(result.message, other_baseline(result), budget_cause(document, result)),
            result.remedy,
            source=result.budget.name,
        )
        for result in ranking.ranked_budgets(document)
    ]


def finding_state(finding: Finding) -> State:
    return _SEVERITIES[finding.severity] if finding.ignored is None else State("Accepted", "info")


def finding_items(document: Document) -> Iterator[Item]:
    """Failed sections first, and then the findings by rank."""
    for section in document.sections:
        if section.status == "failed":
            message = f"{code(section.id)} could not be collected: {section.error or ''}"
            yield Item(State("Failed", "error"), message)
    yield from map(_finding_item, ranking.ranked_findings(document))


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


def headline(document: Document) -> str:
    """`1 section could not be collected, 1 budget broken, 2 errors, 1 warning`."""
    failed = sum(section.status == "failed" for section in document.sections)
    findings = [located.finding for located in ranking.ranked_findings(document)]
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
    if fixed := _number([located.finding for located in ranking.fixed_findings(document)]):
        parts.append(f"{counted(fixed, 'finding')} fixed")
    return ", ".join(parts) or "no findings"


def _number(findings: Sequence[Finding]) -> int:
    return sum(finding.stands_for or 1 for finding in findings)


def _failure(document: Document) -> str:
    # A crash is why sections and figures are missing.
    for section, finding in ranking.failing_findings(document):
        if section and section.covers_run and finding.severity == "error":
            return finding.message
    for section in document.sections:
        if section.status == "failed":
            return f"Section {code(section.id)} could not be collected: {one_line(section.error or '', 400)}"
    if broken := next((result for result in ranking.ranked_budgets(document) if result.failed), None):
        is_broken = broken.status == "broken"
        unlike = conditions_clause(document, broken.budget.section, broken.budget.metric) if is_broken else ""
        return joined(broken.message, budget_cause(document, broken), unlike)
    failing = next(iter(ranking.failing_findings(document)), None)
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


def budget_tally(results: Sequence[BudgetResult]) -> str:
    """`1 budget broken, 3 held, 1 skipped`."""
    counts: Counter[str] = Counter(result.state for result in results)
    present = [(counts[name], state.word.lower()) for name, state in BUDGET_STATES.items() if counts[name]]
    return ", ".join(
        f"{f'{count:,}' if index else counted(count, 'budget')} {words}"
        for index, (count, words) in enumerate(present)
    )
