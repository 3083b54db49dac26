"""A summary in GitHub's Markdown, for a job summary or a pull request comment."""

import re
from collections.abc import Iterator, Sequence

from reportgen.core.deltas import a_step, amount, brief, copies, from_to, presence
from reportgen.core.text import code, one_line
from reportgen.judge.ranking import changed_work
from reportgen.model import Document, Explanation
from reportgen.wording.changes import cause_cell, describe_baseline, none_moved
from reportgen.wording.summary import Item, State, Summary, budget_items
from reportgen.wording.variants import reasons, text_table

LARGEST_BYTES = 64_000
"""GitHub refuses a comment over 65,536 characters. This leaves room for a line of the job's own."""

_ROW_LIMITS = (30, 15, 8, 4, 2, 1)
_MOST_CHANGES = 12
_MOST_PARTS = 6
_LONGEST_SENTENCE = 500
_LONGEST_LEAD = 900
_LONGEST_NAME = 120
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$]")
# What GitHub or GitLab would turn into a mention, a reference, an emoji or a link.
_ACTIVE = re.compile(r"[@#!](?=\w)|:(?=//|[a-zA-Z0-9+\\_-]+:)|(?<=www)(?=\.)", re.IGNORECASE)
_WORD_JOINER = "\u2060"
_MARKS = {"error": "❌", "warning": "⚠️", "info": "ℹ️", "good": "✅"}
_OUTCOME_MARKS = {"worse": "🔺 worse", "better": "🟢 better"}


def to_markdown(summary: Summary) -> bytes:
    for most in _ROW_LIMITS:
        content = ("\n\n".join(_blocks(summary, most)) + "\n").encode("utf-8")
        if len(content) <= LARGEST_BYTES:
            break
    return content


def _blocks(summary: Summary, most: int) -> Iterator[str]:
    document = summary.document
    verdict = _marked(summary.state) + (", not compared" if summary.not_compared else "")
    yield f"## {verdict}: {_text(document.title, 200)}"
    yield f"**Summary:** {_prose(summary.lead, _LONGEST_LEAD)} {summary.aside}".rstrip()
    yield from _capped(
        [f"- {code(each.section.id)}: {_text(each.line, _LONGEST_LEAD)}" for each in summary.measured], most
    )
    yield " · ".join([f"Found: {summary.counts}", *_byline(document)])
    if document.budgets:
        yield "### Budgets"
        yield from _capped([_item(item._replace(source="")) for item in budget_items(document)], most)
    yield from _changes(summary, most)
    yield from _variants(summary, most)
    yield from _to_do_and_findings(summary, most)


def _byline(document: Document) -> Iterator[str]:
    if document.series:
        yield f"series {code(document.series)}"
    if document.commit:
        yield f"commit {code(document.commit[:12])}"
    if re.fullmatch(r"https?://[\w.:/%~+-]{1,500}", url := document.provenance.ci_url or "", re.ASCII):
        yield f"[CI run]({url})"


def _marked(state: State) -> str:
    return f"{_MARKS[state.tone]} {state.word}"


def _item(item: Item) -> str:
    history = f", {item.history}" if item.history else ""
    where = f" in {code(item.section)}" if item.section else ""
    source = f" ({code(item.source)})" if item.source else ""
    after = {"What to do": item.remedy, "Accepted because": item.accepted_because}
    closing = "".join(f"\n  *{lead}:* {_prose(text)}" for lead, text in after.items() if text)
    if item.line:
        closing += f"\n  *Write:* {code(item.line, _LONGEST_SENTENCE)} {_prose(item.place)}".rstrip()
    return (
        f"- **{_marked(item.state)}{history}**{where}: {_prose(item.message, _LONGEST_LEAD)}{source}{closing}"
    )


def _changes(summary: Summary, most: int) -> Iterator[str]:
    document = summary.document
    if not document.comparison:
        return
    yield "### What changed"
    steady = "" if summary.moved else f" {none_moved(document)}"
    yield f"Against {_prose(describe_baseline(document.comparison.baseline))}.{steady}"
    yield from _capped(
        [
            f"- {code(section.id)}: {_prose(sentence)}"
            for section, work in changed_work(document)
            for sentence in work.sentences
        ],
        most,
    )
    rows = [
        [
            code(each.section.id),
            _text(each.change.label + a_step(each.change)),
            *map(_text, from_to(each.change)),
            f"{_text(brief(each.change))} {_OUTCOME_MARKS.get(each.change.outcome, '')}",
            _prose(cause_cell(each.changes, each.name)),
        ]
        for each in summary.moved
    ]
    yield from _table(
        ["Section", "Metric", ">Baseline", ">This run", ">Change", "Largest cause"],
        rows,
        min(most, _MOST_CHANGES),
    )
    explained = [
        (section_id, explanation)
        for section_id, changes in document.comparison.sections.items()
        for explanation in changes.explanations.values()
    ]
    if explained:
        yield "<details><summary>The parts that moved</summary>"
        for section_id, explanation in explained[:most]:
            yield f"In {code(section_id)}: {_text(explanation.label)}"
            yield from _parts(explanation, min(most, _MOST_PARTS))
        yield from _left_out(len(explained) - most)
        yield "</details>"


def _variants(summary: Summary, most: int) -> Iterator[str]:
    yield from (_prose(each, _LONGEST_LEAD) for each in summary.other_conclusions[:most])
    for group in summary.groups[:most]:
        header, *rows = ([_text(cell) for cell in row] for row in text_table(group))
        yield f"### {_text(group.title)}"
        yield from _table([header[0], *(f">{label}" for label in header[1:])], rows, most)
        yield from _capped([f"- {code(label)}: {_prose(why)}" for label, why in reasons(group)], most)


def _parts(explanation: Explanation, most: int) -> Iterator[str]:
    rows = [
        [
            code(part.label, _LONGEST_NAME) + copies(part),
            *map(_text, from_to(part)),
            _text(f"{'at least ' if part.at_least else ''}{amount(part)}{a_step(part)} {presence(part)}"),
        ]
        for part in explanation.parts[:most]
    ]
    yield from _table(["Name", ">Baseline", ">This run", ">Change"], rows, most)
    yield from _left_out(explanation.moved - len(rows))


def _to_do_and_findings(summary: Summary, most: int) -> Iterator[str]:
    """Each action is followed by the finding that is its reason, which then needs no remedy of its own."""
    others, entries = summary.other_findings, []
    for item in summary.to_do:
        causes = [
            each for each in others if each.finding == item.finding and each.message not in summary.lead
        ]
        others = [each for each in others if each not in causes]
        entries.append("\n  ".join([_item(item), *(_item(each._replace(remedy="")) for each in causes)]))
    if entries:
        yield "### What to do"
        yield from _capped(entries, most)
    rows, fixed = [*map(_item, others)], [*map(_item, summary.fixed)]
    if rows or fixed:
        yield "### Findings"
        yield from _capped(rows, most)
        yield from _capped(fixed, most)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]], most: int) -> Iterator[str]:
    """A header that starts with > is aligned right."""
    if not rows:
        return
    lines = [
        [header.lstrip(">") for header in headers],
        ["--:" if header.startswith(">") else "---" for header in headers],
        # In a table a bar ends the cell even inside code. Outside code it is escaped already.
        *([_escape_bars_in_code(cell).strip() for cell in row] for row in rows[:most]),
    ]
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    yield from _left_out(len(rows) - most)


def _escape_bars_in_code(cell: str) -> str:
    return re.sub(
        r"\\.|`[^`]*`", lambda found: found[0] if found[0][0] == "\\" else found[0].replace("|", "\\|"), cell
    )


def _capped(lines: Sequence[str], most: int) -> Iterator[str]:
    if lines:
        yield "\n".join(lines[:most])
    yield from _left_out(len(lines) - most)


def _left_out(number: int) -> Iterator[str]:
    if number > 0:
        yield f"*And {number:,} more.*"


def _prose(message: str, limit: int = _LONGEST_SENTENCE) -> str:
    """A message in which `this` is code, and nothing else is markup."""
    pieces = one_line(message, limit).split("`")
    if len(pieces) % 2 == 0:
        return _text("`".join(pieces), limit)
    # Two spans that touch would be read as one with a longer fence, so an invisible character separates them.
    return "".join(
        code(piece, limit)
        if index % 2
        else _text(piece, limit) or _WORD_JOINER * (0 < index < len(pieces) - 1)
        for index, piece in enumerate(pieces)
    )


def _text(text: str, limit: int = _LONGEST_NAME) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", one_line(text, limit))
    return _ACTIVE.sub(rf"\g<0>{_WORD_JOINER}", escaped)
