"""The steps of a fusion section: capture, partition, check against a real run, sum up."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec

from reportgen.collector import Collected, Job
from reportgen.collectors.fusion import metrics
from reportgen.collectors.fusion.analyse import Analysis
from reportgen.collectors.fusion.capture import pt2
from reportgen.collectors.fusion.facts import FusionFacts
from reportgen.collectors.fusion.findings import diagnose, opportunities
from reportgen.collectors.fusion.options import FusionOptions, model_files
from reportgen.collectors.fusion.trim import bounded
from reportgen.errors import InputError
from reportgen.model import Finding


def collect(options: FusionOptions, job: Job) -> Collected[FusionFacts]:
    analysis = analyse(options, job)
    job.progress("partitioning")
    facts = analysis.facts(options.strategy)
    failures: list[Finding] = []
    if options.measure or options.inductor:
        require_torch("`measure` and `inductor` need")
        from reportgen.collectors.fusion.real_run import checked_against_runs

        facts, failures = checked_against_runs(facts, analysis, options, job)
    return summed_up(facts, failures)


def summed_up(facts: FusionFacts, failures: Sequence[Finding] = ()) -> Collected[FusionFacts]:
    """What a section holds. `reportgen.quick` also calls this, with the facts of a live `Partition`."""
    used = [name for name in ("torch", "torchvision", "transformers") if name in sys.modules]
    return Collected(
        facts=bounded(facts),
        metrics=metrics.metrics(facts),
        findings=[*failures, *diagnose(facts)],
        opportunities=opportunities(facts),
        breakdowns=metrics.breakdowns(facts),
        conditions=metrics.conditions(facts),
        versions={name: getattr(sys.modules[name], "__version__", "unknown") for name in used},
    )


def analyse(options: FusionOptions, job: Job) -> Analysis:
    files = model_files(options, job.base)
    if options.is_archive:
        name = job.name(files[0])
        trace = pt2.read_archive(files[0], name, job.limits)
        pt2.check_inputs(trace, options.inputs, name)
        try:
            return Analysis(name, trace, options)
        except pt2.MALFORMED as error:
            raise pt2.damaged(name, error) from None
    require_torch("capturing a model needs")
    job.progress("importing torch and the model")
    from reportgen.collectors.fusion.capture.load import trace_named_model

    trace = trace_named_model(options, job)
    name = f"{job.name(files[0])}:{options.model.rpartition(':')[2]}" if files else options.model
    job.limits.check("items", len(trace.calls), f"{name}: its graph")
    return Analysis(name, trace, options)


def require_torch(who_needs: str) -> None:
    if not find_spec("torch"):
        raise InputError(f"{who_needs} torch, which is not installed; run `pip install torch`")
