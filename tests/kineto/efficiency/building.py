"""Steps on an H100 whose device is never idle. Times are microseconds."""

from tests.kineto.writing import frame, launch, op, step

H100 = {
    "deviceProperties": [
        {"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132, "totalGlobalMem": 85 * 10**9}
    ]
}
UNKNOWN = {
    "deviceProperties": [{"id": 0, "name": "Prototype 9", "numSms": 132, "totalGlobalMem": 85 * 10**9}]
}
HALF_PEAK, BANDWIDTH = 989.5e12, 3350e9


def work(name, time, *sizes, dtype="c10::BFloat16", kernel="kernel", inside=(), module="", **more):
    """One operator with its kernel. `inside` names the operators around it, the outermost first."""
    args = {}
    if sizes:
        types = dtype if isinstance(dtype, list) else [dtype if size else "Scalar" for size in sizes]
        args = {"Input Dims": sizes, "Input type": types}
        args |= {
            key: more[word]
            for key, word in (("Input Strides", "strides"), ("Concrete Inputs", "concrete"))
            if word in more
        }
    args |= more.get("args", {})
    return {"name": name, "time": time, "args": args, "kernel": kernel, "inside": inside, "module": module}


def product(time=1000):
    """At 89% of its roof in 1 ms."""
    return work("aten::mm", time, [8192, 8192], [8192, 6528])


def busy_step(operators, number=1, start=0, host_us=6):
    """The host takes `host_us` for each operator, and each kernel starts as soon as it can."""
    events, free = [], start
    for index, each in enumerate(operators):
        at = start + index * host_us
        events += (
            [frame(f"nn.Module: {each['module']}_{index // 1000}", at, host_us)] if each["module"] else []
        )
        events += [op(name, at + depth / 10, 5 - depth / 5) for depth, name in enumerate(each["inside"])]
        events.append(op(each["name"], at + 1, 3, args=each["args"]))
        events.append(launch(each["kernel"], at + 1.5, free := max(free, at + 4), each["time"]))
        free += each["time"]
    return [step(number, start, len(operators) * host_us), events]


def outlook_of(collected):
    return collected.facts.efficiency.outlook


def gain_us(collected, action):
    outlook = outlook_of(collected)
    return outlook.step_us - outlook.gain(action).alone_us


def actions(collected):
    return [each.action for each in collected.opportunities if each.action]
