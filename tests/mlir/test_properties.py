"""The fast algorithms against plain ones, on random modules."""

import random
import re
from itertools import combinations

from reportgen.collectors.mlir.allocators import Block, birth_order, conflicts, first_fit
from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.faults import find_overlaps
from reportgen.collectors.mlir.modules import read_modules
from reportgen.collectors.mlir.occupancy import Box, occupancy
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.core.limits import Limits
from tests.mlir.writing import EXAMPLES, PAGE, START, at, errors, module, op, read, save


def random_module(seed, reuse):
    """Its text, and for each tensor its first and last step, its pages, and the tensors whose bytes it shows."""
    generator = random.Random(seed)
    made, lines, top = {"x": [0, 0, range(1), {"x"}]}, [], 1

    def add(kind, operands, pages, shows=None):
        name, step = f"t{len(made)}", len(made)
        for operand in operands:
            made[operand][1] = step
        made[name] = [step, step, pages, shows or {name}]
        lines.append(op(name, kind, " ".join(operands), at(pages.start, len(pages))))
        return name

    for _ in range(generator.randint(1, 14)):
        source, size, choice = generator.choice(list(made)[-5:]), generator.randint(1, 4), generator.random()
        start = generator.randrange(12) if reuse else top
        if choice < 0.2 and len(made[source][3]) == 1:
            add("tpu.Slice", [source], made[source][2][-size:], made[source][3])
        elif choice < 0.4 and not reuse:
            parts = [
                add("tpu.Relu", [source], range(start + n * size, start + (n + 1) * size)) for n in (0, 1)
            ]
            add("tpu.Concat", parts, range(start, start + 2 * size), set(parts))
        else:
            add("tpu.MatMul", [source, generator.choice(list(made))], range(start, start + size))
        top += 2 * size
    made["x"][1] = len(made) - 1
    return module(*lines, pages=max(top, 16), returns=list(made)[-1]), made


def clashes(made):
    return sum(
        a[0] <= b[1] and b[0] <= a[1] and bool(set(a[2]) & set(b[2])) and not a[3] & b[3]
        for a, b in combinations(made.values(), 2)
    )


def test_live_bytes_and_overlaps_agree_with_counting_page_by_page(collected, fuzz_seeds):
    seen = set()
    for seed in fuzz_seeds:
        text, made = random_module(seed, reuse=True)
        found = collected(text, search_steps=0, same_addr={"net": ""})
        live = [
            {page for first, last, pages, _ in made.values() if first <= step <= last for page in pages}
            for step in range(len(made))
        ]
        facts = found.facts.modules[0]
        assert facts.timeline.live_bytes == tuple(PAGE * len(pages) for pages in live), seed
        assert facts.timeline.highest_offsets == tuple(PAGE * (max(pages) + 1) for pages in live), seed
        assert sum(found.breakdowns["peak_tensors"].values.values()) == PAGE * max(map(len, live)), seed
        assert found.metrics["overlaps"] == clashes(made), seed
        seen.add(bool(clashes(made)))
    assert seen == {False, True}


def random_branches(generator, known, depth):
    """Nested lists of ops. An op is its name, operand and page; an `If` is its name, page and two bodies."""
    body, known = [], list(known)
    for _ in range(generator.randint(1, 3)):
        name, page = f"t{generator.random():.8f}".replace(".", ""), generator.randint(1, 7)
        if depth and generator.random() < 0.5:
            body.append((name, page, [random_branches(generator, known, depth - 1) for _ in range(2)]))
        else:
            body.append((name, page, generator.choice(known)))
        known.append(name)
    return body


def written(body):
    for name, page, source in body:
        if isinstance(source, str):
            yield op(name, "tpu.Conv2D", source, at(page))
        else:
            arms = ["\n".join([*written(arm), f'"tpu.Yield"(%{arm[-1][0]}) : () -> ()']) for arm in source]
            yield f'%{name} = "tpu.If"(%x) ({{{arms[0]}}}, {{{arms[1]}}}) : () -> {at(page)} loc("{name}")'


def paths(body):
    """Each way through it, as the ops that run: name, page, operand, and whether it is the merge's copy."""
    if not body:
        yield []
        return
    (name, page, source), *rest = body
    if isinstance(source, str):
        firsts = [[(name, page, source, False)]]
    else:
        firsts = [[*path, (name, page, arm[-1][0], True)] for arm in source for path in paths(arm)]
    yield from (first + later for first in firsts for later in paths(rest))


def goes_wrong(path):
    holder, pages = {0: "x"}, {"x": 0}
    for name, page, operand, is_copy in path:
        if holder[pages[operand]] != operand or (page == pages[operand] and not is_copy):
            return True
        holder[page], pages[name] = name, page
    return False


def test_with_branches_there_is_an_error_just_when_some_path_reads_wrong_bytes(collected, fuzz_seeds):
    seen = set()
    for seed in range(4 * len(fuzz_seeds)):
        body = random_branches(random.Random(seed), ["x"], depth=2)
        wrong = any(map(goes_wrong, paths(body)))
        found = collected(module(*written(body), pages=8, returns=body[-1][0]), search_steps=0)
        assert bool(errors(found)) == wrong, seed
        seen.add(wrong)
    assert seen == {False, True}


def test_every_strategy_gives_a_sound_placement_and_the_search_never_loses(tmp_path, fuzz_seeds):
    for seed in fuzz_seeds:
        text, made = random_module(seed, reuse=False)
        (parsed,) = read_modules(save(tmp_path, text), "final.mlir", Limits())
        analysis = Analysis(parsed, MlirOptions(path=("final.mlir",), search_steps=30, seed=seed))
        replayed = analysis.replayed
        for strategy in ("first_fit", "largest_first", "search"):
            moved = {}
            for block, old, new in zip(
                replayed.blocks, replayed.offsets["real"], replayed.offsets[strategy], strict=True
            ):
                for tensor in block.tensors:
                    first, last, pages, shows = made[tensor.name]
                    start = (tensor.address - START - old + new) // PAGE
                    moved[tensor.name] = [first, last, range(start, start + len(pages)), shows]
            assert moved.keys() == made.keys() and clashes(moved) == 0, (seed, strategy)
            assert PAGE * max(each[2].stop for each in moved.values()) <= replayed.size_bytes[strategy]
        assert find_overlaps(replayed.moved) == (0, [])
        assert (
            analysis.allocation.lower_bound_bytes <= replayed.size_bytes["search"] <= replayed.compiler_bytes
        )


def first_fit_by_snapshots(blocks, by_birth):
    """As the compiler does it: it keeps the whole memory after each birth, and then goes back through them."""
    memory, history = [], []
    for index in by_birth:
        born, size = blocks[index].first_step, blocks[index].size_bytes
        # Each entry is a block, or None for a hole of one byte.
        memory = [
            each
            for old in memory
            for each in (
                [old] if old is None or blocks[old].last_step >= born else [None] * blocks[old].size_bytes
            )
        ]
        while memory and memory[-1] is None:
            memory.pop()
        holes = re.finditer("h+", "".join("h" if each is None else "b" for each in memory))
        start, stop = max(
            (hole.span() for hole in holes), key=lambda at: at[1] - at[0], default=[len(memory)] * 2
        )
        memory[start : min(stop, start + size)] = [index]
        history.append(memory)
    offsets = {}
    for memory in reversed(history):
        top = 0
        for each in memory:
            top = (
                top + 1 if each is None else max(top, offsets.setdefault(each, top)) + blocks[each].size_bytes
            )
    return [offsets[index] for index in range(len(blocks))]


def test_first_fit_and_the_conflicts_agree_with_plain_versions():
    generator = random.Random(0)
    for _ in range(300):
        lives = [sorted(generator.choices(range(12), k=2)) for _ in range(generator.randrange(25))]
        blocks = [Block(first, last, generator.randrange(6)) for first, last in lives]
        by_birth = birth_order(blocks)
        assert first_fit(blocks, by_birth) == first_fit_by_snapshots(blocks, by_birth)
        assert list(map(sorted, conflicts(blocks))) == [
            [n for n, (first, last) in enumerate(lives) if n != own and first <= life[1] and life[0] <= last]
            for own, life in enumerate(lives)
        ]


def test_the_search_is_seeded_and_bounded_by_steps(shared):
    def replay(**options):
        return read(shared / "mlir" / "attention_two_cores.mlir", **options).facts.modules[0].replay

    assert replay(seed=1) == replay(seed=1)
    assert replay(seed=1).orders_tried != replay(seed=2).orders_tried
    assert replay(search_steps=7).orders_tried == 7
    assert all(replay(seed=seed).layouts[-1].size_bytes <= 6_995_968 for seed in range(5))


def test_no_steps_mean_no_search():
    found = read(EXAMPLES / "segmenter_no_groups_final.mlir", search_steps=0)
    assert found.metrics["saving_bytes"] == 0 and found.facts.modules[0].replay.placement is None


def test_live_bytes_are_the_union_of_any_ranges():
    generator = random.Random(0)
    for _ in range(300):
        boxes = [
            Box(*sorted(generator.choices(range(6), k=2)), *sorted(generator.choices(range(16), k=2)))
            for _ in range(generator.randrange(12))
        ]
        used = [
            {
                at
                for box in boxes
                if box.first_step <= step <= box.last_step
                for at in range(box.start, box.end)
            }
            for step in range(6)
        ]
        assert occupancy(boxes, 6) == (list(map(len, used)), [max(each, default=-1) + 1 for each in used])
