"""Checks every dump, and keeps the detail of those that matter most."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import get_args

from reportgen.collector import Collected, Job
from reportgen.collectors.tree import metrics, waste
from reportgen.collectors.tree.advice import waste_findings
from reportgen.collectors.tree.audit import MAX_KEYS, Audit, Evidence, audit_dump
from reportgen.collectors.tree.facts import Check, DumpDetail, DumpFault, TreeFacts, Unreadable
from reportgen.collectors.tree.findings import correctness_findings
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.replicas import Ranks, is_exact_copy, separate_replicas
from reportgen.collectors.tree.shape import TokenDisplay, load_decoder
from reportgen.collectors.tree.sources import Source, find_sources, missing_dumps, tokenizer_file
from reportgen.collectors.tree.totals import grand_totals
from reportgen.collectors.tree.trim import Allowance, dump_detail, priority
from reportgen.collectors.tree.waste import CallRows, CallSharing, summed_sharing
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

Outcome = tuple[Audit, Evidence, list[bytes]] | InputError


@dataclass
class _Results:
    ranks: Ranks = field(default_factory=Ranks)
    sharing: dict[object, CallSharing | None] = field(default_factory=dict)
    """By step, for the calls with several ranks."""
    drawn: list[tuple[Audit, Evidence]] = field(default_factory=list)
    failures: list[tuple[Source, InputError]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)
    """The missing and unreadable dumps that the totals lack. A replica would have added nothing."""


def collect(options: TreeOptions, job: Job, allowance: Allowance | None = None) -> Collected[TreeFacts]:
    display = _token_display(options, job)
    results = _audit_all(options, job)
    ranks = results.ranks
    unreadable = [Unreadable(source.name, str(error)) for source, error in results.failures]
    share = allowance or Allowance.share(len(results.drawn) or 1)
    details = [dump_detail(audit, evidence, share, display) for audit, evidence in results.drawn]
    facts = _facts(results, details, unreadable, options)
    return Collected(
        facts,
        metrics.metrics(ranks, results.sharing, facts.incomplete),
        [*correctness_findings(ranks, unreadable, results.missing, facts), *waste_findings(facts)],
        metrics.breakdowns(ranks, facts.incomplete),
        metrics.conditions(ranks.counted),
        lingering=[finding.code for finding in waste_findings(facts, leeway=_LINGERING)],
    )


def _token_display(options: TreeOptions, job: Job) -> TokenDisplay:
    path = tokenizer_file(options, job.base)
    count = options.max_tokens_display if options.show_tokens else 0
    return TokenDisplay(count, load_decoder(path, job) if path else None)


def _audit_all(options: TreeOptions, job: Job) -> _Results:
    """Works call by call, so that only one call's tokens are in memory."""
    calls: dict[object, list[Source]] = {}
    hashed = set(job.files)
    for source in find_sources(options, job.base):
        # Training may have written more dumps since the inputs were listed and hashed.
        if not hashed or not hashed.isdisjoint((source.tensors, source.tries)):
            calls.setdefault(source.step, []).append(source)
    sources = [source for call in calls.values() for source in call]
    outcomes = enumerate(zip(sources, _outcomes(sources, options, job), strict=True), 1)
    results, missing = _Results(), missing_dumps(sources)
    for step, call in calls.items():
        audits: list[Audit] = []
        rows = CallRows(job.limits.loaded_bytes)
        for done, (source, outcome) in islice(outcomes, len(call)):
            job.progress(f"checked {done:,} of {len(sources):,} dumps")
            if isinstance(outcome, InputError):
                results.failures.append((source, outcome))
                continue
            audit, evidence, sequences = outcome
            if not any(is_exact_copy(audit, other) for other in audits):
                candidates = sorted([*results.drawn, (audit, evidence)], key=lambda each: priority(each[0]))
                results.drawn = candidates[: options.max_detailed]
            rows.add(audit, sequences)
            audits.append(audit)
        ranks = separate_replicas(audits)
        results.ranks.extend(ranks)
        read = {audit.source for audit in audits}
        lacking = [*(source.name for source in call if source not in read), *missing.get(step, ())]
        if len(lacking) > ranks.vacancies:
            results.lacking += lacking
            results.missing += missing.get(step, ())
        if len(ranks.counted) > 1:
            results.sharing[step] = rows.sharing(ranks.counted)
    if not results.ranks.counted:
        error, count = results.failures[0][1], len(results.failures)
        raise type(error)(f"none of the {count:,} dumps can be read; {error}") if count > 1 else error
    evidence_of = {audit.source: evidence for audit, evidence in results.drawn}
    drawn = [
        (audit, evidence_of[audit.source]) for audit in results.ranks.listed if audit.source in evidence_of
    ]
    results.drawn = sorted(drawn, key=lambda each: not each[0].row.faulty)
    return results


def _outcomes(sources: Sequence[Source], options: TreeOptions, job: Job) -> Iterator[Outcome]:
    def attempt(source: Source) -> Outcome:
        try:
            return audit_dump(source, options, job)
        except InputError as error:
            # A new error, because the traceback of this one holds the dump's arrays.
            return type(error)(str(error))

    if min(job.cores, len(sources)) == 1:
        yield from map(attempt, sources)
        return
    threads = min(job.cores, _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        # `pool.map` would run far ahead, and keep every finished dump in memory.
        running: deque[Future[Outcome]] = deque()
        for source in sources:
            running.append(pool.submit(attempt, source))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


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
    results: _Results, details: Sequence[DumpDetail], unreadable: Sequence[Unreadable], options: TreeOptions
) -> TreeFacts:
    audits, counted = results.ranks.listed, results.ranks.counted
    regrouped = {step: each.regrouped for step, each in results.sharing.items() if each and each.regrouped}
    listed = {audit.source for audit in sorted(audits, key=priority)[:_MAX_DUMP_ROWS]}
    faults = [DumpFault(audit.row.name, fault.without_crop()) for audit in audits for fault in audit.faults]
    problems = [
        *unreadable,
        *(Unreadable(a.row.name, text) for a in audits if (text := a.damage or a.invalid_trie)),
    ]
    ranks, imbalance = waste.rank_loads(counted)
    busiest = sorted(ranks, key=lambda load: (-load.busiest_calls, -load.packed_tokens))[:_MAX_RANK_ROWS]
    lacking = and_more([one_line(name, 80) for name in results.lacking], 3)
    return TreeFacts(
        dump_count=len(audits),
        faulty_count=sum(audit.row.faulty for audit in audits),
        totals=grand_totals([audit.row for audit in audits]),
        checked={check: sum(check not in a.row.unchecked_names for a in audits) for check in get_args(Check)},
        dumps=tuple(audit.row for audit in audits if audit.source in listed),
        details=tuple(details),
        faults=_first_of_each_kind(faults),
        fault_count=len(faults),
        unreadable=tuple(problems[:_MAX_FAULT_ROWS]),
        unreadable_count=len(problems),
        ranks=tuple(sorted(busiest, key=lambda load: load.rank)),
        rank_count=len(ranks),
        rank_imbalance=imbalance,
        what_if=waste.what_if(counted, regrouped, options),
        tokens_shown=options.show_tokens,
        replica_count=results.ranks.replica_count,
        differences=tuple(results.ranks.differences[:_MAX_FAULT_ROWS]),
        difference_count=len(results.ranks.differences),
        between_ranks=summed_sharing(list(results.sharing.values())),
        checked_keys=tuple(sorted({one_line(key, 80) for a in audits for key in a.checked_keys})[:MAX_KEYS]),
        incomplete=f"the totals lack {lacking}" if lacking else "",
    )
