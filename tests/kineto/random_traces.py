"""Seeded traces in whole microseconds, where ties and touching ends are common, and one with every feature."""

from tests.kineto.writing import (
    HOST_PID,
    NCCL,
    allocation,
    annotation,
    call,
    flat,
    frame,
    inputs,
    launch,
    numbered,
    op,
    span,
    step,
)

WORK = [("gemm", "kernel"), ("relu", "kernel"), (NCCL, "kernel"), ("Memcpy HtoD", "gpu_memcpy")]


def nested(generator, start, end, tid, depth=0):
    """Operators and annotations that nest properly. No child is as long as its parent."""
    while (start := start + generator.randint(0, 6)) < end - 1:
        length = generator.randint(1, min(end - start - 1, 120 >> depth))
        kind, prefix = generator.choice([(op, "aten::"), (op, "aten::"), (annotation, "range ")])
        yield kind(prefix + generator.choice("abcd"), start, length, tid)
        if depth < 4:
            yield from nested(generator, start, start + length, tid, depth + 1)
        start += length


def random_events(generator):
    events, now, free = [], 0, {}
    for number in range(generator.randint(1, 4)):
        length = generator.randint(30, 300)
        events += [annotation(f"ProfilerStep#{number}", now, length), op("aten::first", now, 1)]
        events += [list(nested(generator, now + 1, now + length, tid)) for tid in (1, 2)]
        for at in sorted(generator.sample(range(now, now + length - 2, 3), generator.randint(1, 9))):
            name, category = generator.choice(WORK)
            place = {"stream": generator.choice([7, 8]), "device": generator.choice([0, 0, 0, 1])}
            start = max(at + 2, free.get(str(place), 0)) + generator.choice([0, 0, 3, 50])
            free[str(place)] = end = start + generator.randint(1, 40)
            events += launch(
                name, at, start, end - start, tid=generator.choice([1, 2]), category=category, **place
            )
        events.append(call("cudaStreamSynchronize", now + length - 2, 1))
        now += length + generator.choice([0, 5])
    events = flat(events)
    generator.shuffle(events)
    return events


def everything(text="text", loading=300):
    """Three steps that fill every view, with `text` in every field that holds any."""
    shaped = inputs([4, 8], [8, 2], dtype=text, strides=[[1, 4], [text]], concrete=[text])
    shaped |= {
        "Module Hierarchy": f"TOP({text})::forward.",
        "Call stack": f"{text};",
        text: text,
        "cycles": 9,
    }
    sized = {"Collective name": text, "In msg nelems": 8, "Out msg nelems": 8, "dtype": text, "Group size": 2}
    convolved = inputs([1, 3, 8, 8], [4, 3, 3, 3], concrete=["", "", "", "[1, 1]", "[0]", "[1]", "False"])
    events = [{"ph": "M", "name": "thread_name", "pid": HOST_PID, "tid": 1, "args": {"name": text}}]
    for number in range(3):
        at, arrow = 1000 * number, {"cat": "fwdbwd", "id": number, "pid": HOST_PID}
        events += [
            step(number, at, 1000),
            annotation(f"load_batch {text}", at + 1, loading),
            frame(text, at + 400, 300),
            frame(f"nn.Module: {text}", at + 401, 100),
            op(text, at + 402, 50, args=numbered(number)),
            allocation(at + 403, 64, number, 64 * (number + 1)),
            launch(f"sgemm {text}", at + 404, at + 410, 100, args={"grid": [text], text: text}),
            op("aten::mm", at + 460, 20, args=shaped),
            op("aten::convolution", at + 485, 10, args=convolved),
            launch(f"Memcpy Pageable {text}", at + 486, at + 510, 90, stream=text, category="gpu_memcpy"),
            op(text, at + 505, 100),
            call("cudaStreamSynchronize", at + 506, 98),
            op(f"Backward {text}", at + 750, 50, tid=text, args=numbered(number, 1)),
            launch(f"nccl {text}", at + 751, at + 760, 200, device=text, tid=text, args=sized),
            annotation("gloo:all_reduce", at + 800, 50, tid=3, args=inputs([16])),
            arrow | {"ph": "s", "tid": 1, "ts": at + 402},
            arrow | {"ph": "f", "tid": text, "ts": at + 750},
            span("cuda_profiler_range", text, at, 5, args={text: 1}),
            span(text, text, at, 5, tid=4),
        ]
    return events
