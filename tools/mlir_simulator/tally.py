"""Prints how often reportgen and the simulator agree, and each case where they do not."""

from collections import Counter, defaultdict

from reportgen.collectors.mlir.repack import kind_of
from tools.mlir_simulator.builds import COMPILED, MOVED, REPACKED, Build

_OUTCOMES = {
    (False, False): "right, no error",
    (False, True): "false alarm",
    (True, True): "wrong, error",
    (True, False): "missed",
}


def control_of(build):
    """The same build with no byte used twice. If that is wrong too, the addresses are not the cause."""
    return Build(build.folder.with_name(f"{build.folder.name}-control"), build.settings | {"reuse": False})


def print_verdicts(builds):
    for title, variant in (("As compiled", COMPILED), ("One address moved", MOVED)):
        print(f"\n{title}")
        counts = defaultdict(Counter)
        for build in builds:
            if variant == COMPILED or build.has(f"{variant}.mlir"):
                outcome = _outcome(build, variant)
                for key in ("all", *map(build.settings.get, ("chip", "mode", "structure"))):
                    counts[key][outcome] += 1
        for key, outcomes in sorted(counts.items()):
            print(
                f"{key:12}", ", ".join(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items()))
            )


def _outcome(build, variant):
    wrong = build.wrong_outputs(variant)
    if wrong is None:
        return "not run" if build.has(f"{variant}.mlir") else "not compiled"
    analysis = build.analysis(variant, search_steps=0)
    outcome = _OUTCOMES[bool(wrong), bool(analysis.faults.count)]
    if outcome == "missed" and variant == COMPILED and control_of(build).wrong_outputs() == wrong:
        outcome = "wrong without reuse too"
    if outcome == "wrong, error" and not analysis.faults.outside:
        dependents, faults = analysis.dependents, analysis.faults
        named = {output for pair in faults.harmful for output in dependents.after(pair)}
        named.update(output for view in faults.misplaced_views for output in dependents.of(view))
        if any(analysis.program.outputs[number] not in named for number in wrong):
            outcome = "wrong, error names too few outputs"
    if outcome not in ("right, no error", "wrong, error"):
        pairs = [f"{pair.writer.name} over {pair.victim.name}" for pair in analysis.faults.harmful[:2]]
        print(f"  {outcome}: {build.folder.name}/{variant}.mlir", *pairs, sep="; ")
    return outcome


def print_repacks(builds):
    print("\nRepacked")
    counts = defaultdict(Counter)
    for build in builds:
        if build.has(f"{REPACKED}.mlir"):
            wrong = build.wrong_outputs(REPACKED) if build.has(f"{COMPILED}.npz") else None
            is_broken = wrong or (build.has(f"{COMPILED}.npz") and build.has(f"{REPACKED}.npz.failed"))
            outcome = "DIFFERENT" if is_broken else "not run" if wrong is None else "identical"
            for key in ("all", kind_of(build.analysis(search_steps=0)).description):
                counts[key][outcome] += 1
            if outcome == "DIFFERENT":
                print(f"  {build.folder.name}/{REPACKED}.mlir")
    for key, outcomes in sorted(counts.items()):
        print(f"{key:60}", ", ".join(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items())))
