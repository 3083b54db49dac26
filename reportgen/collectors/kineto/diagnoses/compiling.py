"""Why `torch.compile` is slow: compiling again, and graph breaks.

With torch's own account in the trace, a finding has the line, the reason and its cure. The events alone show only
that it happened.
"""

from collections.abc import Iterator

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, numbered
from reportgen.collectors.kineto.facts import CompileCause
from reportgen.collectors.kineto.tables.compiling import COMPILATIONS, COMPILE_CAUSES, GRAPH_BREAKS
from reportgen.core.text import code
from reportgen.core.units import counted, human

_SUBJECT = "torch.compile"
_RECORD_AGAIN = "Record with `reportgen run` or `reportgen.record`, which keep"
_RECOMPILE_CURES = {
    "size": "Use `torch._dynamo.mark_dynamic` on that dimension or `dynamic=True`, or pad to a few sizes.",
    "tensor": "Give that argument the same type, device, number of dimensions and `requires_grad` in every call.",
    "length": "Give that list one length, or stack its items into a tensor before the call.",
    "text": "Each new string is a new compile. Take that decision outside the compiled function, or pass a tensor.",
    "number": "Each new value is a new compile. Pass it as a tensor, or keep a module's counter in a buffer.",
    "object": "Each new object is a new compile. Make it once, outside the loop.",
    "mode": "Keep the mode the same in all calls, or compile one function for each mode.",
    "": "Keep that value the same in all calls, or use it outside the compiled function.",
}
_BREAK_CURES = {
    "branch": "Compute both sides and choose with `torch.where`, or use `torch.cond`.",
    "item": "Keep the value a tensor, and read it outside the compiled function. "
    "Or set `torch._dynamo.config.capture_scalar_outputs = True`.",
    "shape": "The size of its result depends on the data. Use a mask of fixed size, "
    "or set `torch._dynamo.config.capture_dynamic_output_shape_ops = True`.",
    "print": "Return the value, and print or log it outside the compiled function.",
    "": "Move that call out of the compiled function.",
}


def recompile(evidence: Evidence) -> Iterator[Symptom]:
    repeats = [each for each in evidence.merged[COMPILATIONS].stored() if each.is_repeat]
    causes = [each for each in evidence.merged[COMPILE_CAUSES].top() if each.kind == "recompile"]
    if causes := [each for each in causes if repeats or not each.is_expected]:
        yield _explained_recompile(causes, is_in_trace=bool(repeats))
    elif repeats:
        steps = sorted({each.step for each in repeats if each.step is not None})
        longest = max(repeats, key=lambda each: each.time_us)
        when = f"in {numbered('step', steps)}" if steps else "during the trace"
        time = human(longest.time_us, "us")
        cost = f"takes {time}" if len(repeats) == 1 else f"takes up to {time} each time"
        source = f", for the function that {code(longest.source, 120)} calls" if longest.source else ""
        yield Symptom(
            _SUBJECT,
            f"`torch.compile` compiles again {when}{source}, which {cost}.",
            f"{_RECORD_AGAIN} the guard that failed, or run with `TORCH_LOGS=recompiles`.",
            evidence="compilation-table",
            about=(longest.name,),
            figure=time,
            severity="warning",
        )


def _explained_recompile(causes: list[CompileCause], *, is_in_trace: bool) -> Symptom:
    worst, time = causes[0], human(sum(each.time_us for each in causes), "us")
    name = code(worst.function)
    why = f"the guard {code(worst.reason, 120)} failed{_at(worst)}"
    if worst.is_eager:
        message = f"{name} hit the recompile limit, and now runs in eager mode for every new case: {why}."
    else:
        last = "" if worst.last_step is None else f", {'last ' * (worst.count > 1)}in step {worst.last_step}"
        message = f"`torch.compile` compiled {name} again{f' {worst.count:,} times' * (worst.count > 1)}{last}: {why}."
    others = f", with {counted(len(causes) - 1, 'other cause')}" if causes[1:] else ""
    return Symptom(
        _SUBJECT,
        f"{message} Compiling again took {time}{others}.",
        _RECOMPILE_CURES.get(worst.topic, _RECOMPILE_CURES[""]),
        evidence="cause-table",
        about=(worst.name,),
        figure=time,
        # One recompile is how torch learns that a value varies.
        severity="warning" if worst.is_eager or worst.count > 1 or is_in_trace else "info",
    )


def graph_break(evidence: Evidence) -> Iterator[Symptom]:
    if causes := [each for each in evidence.merged[COMPILE_CAUSES].top() if each.kind == "break"]:
        worst, figure = causes[0], counted(len(causes), "graph break")
        where = (", one of them" if causes[1:] else "") + _at(worst)
        effect = (
            f"All of {code(worst.function)} runs in eager mode because of it."
            if worst.is_eager
            else "Nothing fuses across a break, and Python runs in between."
        )
        yield Symptom(
            _SUBJECT,
            f"The compiled code has {figure}{where}: {worst.reason.rstrip('.')}. {effect}",
            f"torch's hint: {worst.hint}" if worst.hint else _BREAK_CURES.get(worst.topic, _BREAK_CURES[""]),
            evidence="cause-table",
            about=(worst.name,),
            figure=figure,
            severity="warning" if worst.is_eager else "info",
        )
    elif breaks := evidence.merged[GRAPH_BREAKS]:
        first = max(breaks, key=lambda each: each.breaks)
        figure = counted(sum(each.breaks for each in breaks), "graph break")
        place = f" The first is at {code(first.source, 120)}." if first.source else ""
        eager = f" {', '.join(map(code, first.eager))} runs outside the graph there." if first.eager else ""
        yield Symptom(
            _SUBJECT,
            f"The compiled code has {figure}{evidence.a_step}. Nothing fuses across "
            f"a break, and Python runs in between.{place}{eager}",
            f"{_RECORD_AGAIN} each one's line and reason, or run with `TORCH_LOGS=graph_breaks`.",
            evidence="break-table",
            about=(first.name,),
            figure=figure,
            severity="info",
        )


def _at(cause: CompileCause) -> str:
    line = f" ({code(cause.code, 80)})" if cause.code else ""
    return f" at {code(cause.place)}{line}" if cause.place else ""
