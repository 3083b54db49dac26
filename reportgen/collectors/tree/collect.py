"""Checks every dump, and keeps the detail of those that matter most."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from msgspec.structs import replace

from reportgen.collector import Collected, Job
from reportgen.collectors.tree import metrics
from reportgen.collectors.tree.advice import waste_findings
from reportgen.collectors.tree.audit import MAX_KEYS, Audit
from reportgen.collectors.tree.calls import Call, between_ranks, grand_totals, rank_loads, what_if
from reportgen.collectors.tree.facts import CHECK_NAMES, DumpDetail, DumpFault, TreeFacts, Unreadable
from reportgen.collectors.tree.findings import correctness_findings
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.replicas import is_exact_copy
from reportgen.collectors.tree.sources import Source, find_sources, missing_dumps, tokenizer_file
from reportgen.collectors.tree.trim import Allowance, TokenDisplay, load_decoder, trimmed
from reportgen.core.text import and_more, one_line
from reportgen.errors import InputError

_MAX_DUMP_ROWS = 1000
_MAX_FAULT_ROWS = 50
_MAX_FAULTS_OF_A_KIND = 20
_MAX_RANK_ROWS = 64
_LINGERING = 0.5
"""Waste above this part of its threshold has not gone."""
_MAX_THREADS = 4
"""More threads would only wait for the interpreter, each with a dump in memory."""


def collect(options: TreeOptions, job: Job, allowance: Allowance | None = None) -> Collected[TreeFacts]:
    tokenizer = tokenizer_file(options, job.base)
    shown_tokens = options.max_tokens_display if options.show_tokens else 0
    display = TokenDisplay(shown_tokens, load_decoder(tokenizer, job) if tokenizer else None)
    run = _Run(options, job)
    audits = [audit for call in run.calls for audit in call.listed]
    faulty_first = sorted(audits, key=lambda audit: not audit.row.faulty)
    drawn = [(replace(audit.detail, row=audit.row), audit.tries) for audit in faulty_first if audit.detail]
    share = allowance or Allowance.share(len(drawn) or 1)
    facts = _facts(run, audits, [trimmed(detail, tries, share, display) for detail, tries in drawn], options)
    return Collected(
        facts,
        metrics.metrics(run.calls, facts.incomplete),
        [*correctness_findings(run.calls, run.unreadable, run.missing, facts), *waste_findings(facts)],
        metrics.breakdowns(run.calls, facts),
        metrics.conditions(run.calls),
        lingering=[finding.code for finding in waste_findings(facts, leeway=_LINGERING)],
    )


class _Run:
    """Audits the dumps call by call, so that only one call's tokens are in memory."""

    def __init__(self, options: TreeOptions, job: Job) -> None:
        self._job, self._most_drawn = job, options.max_detailed
        self._drawn: list[Audit] = []
        self.calls: list[Call] = []
        self.failures: dict[Source, InputError] = {}
        self.missing: list[str] = []
        self.lacking: list[str] = []
        """The missing and unreadable dumps that the totals lack. A replica would have added nothing."""
        by_step: dict[object, list[Source]] = {}
        hashed = set(job.files)
        for source in find_sources(options, job.base):
            # Training may have written more dumps since the inputs were listed and hashed.
            if not hashed or not hashed.isdisjoint((source.tensors, source.tries)):
                by_step.setdefault(source.step, []).append(source)
        sources = [source for each in by_step.values() for source in each]
        outcomes, missing = _outcomes(sources, options, job), missing_dumps(sources)
        for step, of_step in by_step.items():
            call = self._call(zip(of_step, outcomes, strict=False))
            self.calls += [call] if call.listed else []
            lacking = [*(each.name for each in of_step if each in self.failures), *missing.get(step, ())]
            if len(lacking) > call.vacancies:
                self.lacking += lacking
                self.missing += missing.get(step, ())
        if not self.calls:
            error, count = next(iter(self.failures.values())), len(self.failures)
            raise type(error)(f"none of the {count:,} dumps can be read; {error}") if count > 1 else error
        self.unreadable = [Unreadable(source.name, str(error)) for source, error in self.failures.items()]

    def _call(self, outcomes: Iterable[tuple[Source, Audit | InputError]]) -> Call:
        audits: list[Audit] = []
        rows: dict[bytes, list[bytes]] = {}
        free_bytes = self._job.limits.loaded_bytes
        for source, audit in outcomes:
            if isinstance(audit, InputError):
                self.failures[source] = audit
                continue
            if audit.batch not in rows:  # Replicas share theirs.
                free_bytes -= sum(map(len, audit.rows))
                rows[audit.batch] = audit.rows if free_bytes >= 0 else []
            audit.rows = []
            if any(is_exact_copy(audit, other) for other in audits):
                audit.detail = audit.tries = None
            elif free_bytes < 0:  # The tries of so large a call cannot all wait for its end either.
                self._choose_drawn([*audits, audit])
            audits.append(audit)
        call = Call(audits, rows if free_bytes >= 0 else None)
        # Only now is it known which replicas differ, and so are faulty.
        self._choose_drawn(call.listed)
        return call

    def _choose_drawn(self, audits: Sequence[Audit]) -> None:
        candidates = dict.fromkeys(audit for audit in [*self._drawn, *audits] if audit.detail)
        self._drawn = sorted(candidates, key=lambda audit: audit.priority)
        for audit in self._drawn[self._most_drawn :]:
            audit.detail = audit.tries = None


def _outcomes(sources: Sequence[Source], options: TreeOptions, job: Job) -> Iterator[Audit | InputError]:
    def attempt(source: Source) -> Audit | InputError:
        try:
            return Audit(source, options, job)
        except InputError as error:
            # A new error, because the traceback of this one holds the dump's arrays.
            return type(error)(str(error))

    threads = min(job.cores, _MAX_THREADS, len(sources))
    with ThreadPoolExecutor(threads) as pool:
        # `pool.map` would run far ahead, and keep every finished dump in memory.
        started = (pool.submit(attempt, source) for source in sources)
        running = deque(islice(started, threads if threads > 1 else 0))
        for done in range(1, len(sources) + 1):
            running += islice(started, 1)
            outcome = running.popleft().result()
            job.progress(f"checked {done:,} of {len(sources):,} dumps")
            yield outcome


def _first_of_each_kind(faults: Sequence[DumpFault]) -> tuple[DumpFault, ...]:
    """A common kind of fault must not hide a rare one."""
    seen: Counter[str] = Counter()
    kept = []
    for each in faults:
        seen[each.fault.kind] += 1
        if seen[each.fault.kind] <= _MAX_FAULTS_OF_A_KIND:
            kept.append(each)
    return tuple(kept)


def _facts(
    run: _Run, audits: Sequence[Audit], details: Sequence[DumpDetail], options: TreeOptions
) -> TreeFacts:
    listed = set(sorted(audits, key=lambda audit: audit.priority)[:_MAX_DUMP_ROWS])
    faults = [DumpFault(audit.row.name, fault.without_crop()) for audit in audits for fault in audit.faults]
    problems = [
        *run.unreadable,
        *(Unreadable(audit.row.name, audit.problem) for audit in audits if audit.problem),
    ]
    differences = [audit.difference for audit in audits if audit.difference]
    ranks, imbalance = rank_loads(run.calls)
    busiest = sorted(ranks, key=lambda load: (-load.busiest_calls, -load.packed_tokens))[:_MAX_RANK_ROWS]
    lacking = and_more([one_line(name, 80) for name in run.lacking], 3)
    return TreeFacts(
        dump_count=len(audits),
        faulty_count=sum(audit.row.faulty for audit in audits),
        totals=grand_totals(run.calls),
        checked={check: sum(check not in a.row.unchecked_names for a in audits) for check in CHECK_NAMES},
        dumps=tuple(audit.row for audit in audits if audit in listed),
        details=tuple(details),
        faults=_first_of_each_kind(faults),
        fault_count=len(faults),
        unreadable=tuple(problems[:_MAX_FAULT_ROWS]),
        unreadable_count=len(problems),
        ranks=tuple(sorted(busiest, key=lambda load: load.rank)),
        rank_count=len(ranks),
        rank_imbalance=imbalance,
        what_if=what_if(run.calls, options),
        tokens_shown=options.show_tokens,
        replica_count=sum(call.replica_count for call in run.calls),
        differences=tuple(differences[:_MAX_FAULT_ROWS]),
        difference_count=len(differences),
        between_ranks=between_ranks(run.calls),
        checked_keys=tuple(sorted({one_line(key, 80) for a in audits for key in a.checked_keys})[:MAX_KEYS]),
        incomplete=f"the totals lack {lacking}" if lacking else "",
    )
