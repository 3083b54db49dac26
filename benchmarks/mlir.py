"""How the memory section scales, and how real files compare with starting torch.

python -m benchmarks.mlir [--folder DIR] [--llm BUILD_FOLDER] [--grow OPS] [REAL.mlir …]
"""

import argparse
import random
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import REPORTGEN, Run, machine, measure
from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.modules import read_modules
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.core.limits import default_limits

EXAMPLES = Path(__file__).parent.parent / "configs" / "inputs" / "mlir"
_WEIGHTS, _ACTIVATIONS, _PAGE = 1 << 32, 1 << 34, 4096
_CONV = (
    "coeff_merged = false, dilations = [1, 1], do_relu = true, group = 1 : i64, kernel_shape = [3, 3], "
    "kernel_zp = 0 : i64, pads = [1, 1, 1, 1], quant_mode = #tpu<rq_mode MultiplierShift>, "
    "relu_limit = -1.000000e+00 : f64, round_mode = #tpu<round_mode HalfUp>, strides = [1, 1], with_bias = false"
)


class _Writer:
    """Gives every tensor bytes of its own. A value is its name, channels and address."""

    def __init__(self):
        self.lines, self.names = [], ["image"]
        self.top, self.weights_top = _ACTIVATIONS, _WEIGHTS

    def room(self, channels):
        self.top += channels * _PAGE
        return self.top - channels * _PAGE

    def op(self, op, operands, channels, address, attributes=_CONV, region=""):
        number = len(self.names)
        self.names.append(f"/stage{number // 400}/block{number // 8 % 50}/{op[4:]}_{number}_output_0")
        result = f"%{number}", channels, address
        self.lines.append(
            f'{result[0]} = "{op}"({", ".join(each[0] for each in operands)}) {region}{{{attributes}}} : '
            f"({', '.join(map(_type, operands))}) -> {_type(result)} loc(#loc{number})"
        )
        return result

    def weight(self):
        self.weights_top += _PAGE
        return self.op("top.Weight", [], 1, self.weights_top - _PAGE, "")

    def group(self, source, channels):
        weight, address, first_line = self.weight(), self.room(channels), len(self.lines)
        loaded = [
            self.op("tpu.Load", [each], each[1], None, _local(n)) for n, each in enumerate((source, weight))
        ]
        computed = self.op("tpu.Conv2D", loaded, channels, None, f"{_CONV}, {_local(2)}")
        stored = self.op("tpu.Store", [computed], channels, address, _local(3))
        inside = [*self.lines[first_line:], f'"tpu.Yield"({stored[0]}) : ({_type(stored)}) -> ()']
        del self.lines[first_line:]
        flow = "flow = [-1, 0, 1, -2, 2, -3, 3], hsecs = 2 : i64"
        return self.op("tpu.Group", [source], channels, address, flow, "({\n" + "\n".join(inside) + "\n}) ")


def _type(value):
    _, channels, address = value
    return f"tensor<1x{channels}x32x32xf32{'' if address is None else f', {address} : i64'}>"


def _local(number):
    return (
        f"ginfo = #tpu.lg<out_addr = {number * 16384}, out_size = 2048, buffer_addr = 0, buffer_size = 0, "
        f"n_slice = [1], c_slice = [16], h_slice = [16, 16], w_slice = [32], id = {number}, stage = 1>"
    )


def _without_reuse(ops):
    """`ops` timesteps of convolutions, residual sums, long skips, in-place ops and layer groups."""
    writer, generator = _Writer(), random.Random(0)
    x = writer.op("top.Input", [("%arg0", 3, None)], 3, writer.room(3), "")
    skips, steps = [x], 1
    while steps < ops:
        channels, choice = generator.choice([8, 16, 24, 48, 64, 96, 160]), generator.random()
        if choice < 0.05 and steps + 3 <= ops:
            start = writer.room(2 * channels)
            parts = [
                writer.op("tpu.Conv2D", [x, writer.weight()], channels, start + half * channels * _PAGE)
                for half in (0, 1)
            ]
            x = writer.op("tpu.Concat", parts, 2 * channels, start, "axis = 1 : si32, only_merge = true")
            steps += 2
        elif choice < 0.1:
            x = writer.group(x, channels)
        elif choice < 0.2:
            x = writer.op("tpu.Reshape", [x], x[1], x[2], "shape = []")
        elif choice < 0.45 and len(skips) > 8:
            skip = skips.pop(generator.randrange(len(skips)))
            x = writer.op("tpu.Add", [x, skip], x[1], writer.room(x[1]), "do_relu = true")
        else:
            x = writer.op("tpu.Conv2D", [x, writer.weight()], channels, writer.room(channels))
            if len(skips) < 24:
                skips.append(x)
        steps += 1
    return "\n".join(
        [
            'module @generated attributes {module.addr_mode = "basic", module.chip = "bm1684x", '
            'module.mode = "F32", module.state = "TPU_ADDRESSED"} {',
            f"module @generated attributes {{module.coeff_addr = {_WEIGHTS} : i64, "
            f"module.coeff_size = {writer.weights_top - _WEIGHTS} : i64, module.neuron_addr = {_ACTIVATIONS} : i64, "
            f"module.neuron_size = {writer.top - _ACTIVATIONS} : i64}} {{",
            f"func.func @main(%arg0: tensor<1x3x32x32xf32>) -> {_type(x)} {{",
            *writer.lines,
            f"return {x[0]} : {_type(x)}\n}}\n}}\n}}",
            *(f'#loc{number} = loc("{name}")' for number, name in enumerate(writer.names)),
            "",
        ]
    )


def generate(folder: Path, ops: int = 20_000) -> Path:
    """A final.mlir placed as the compiler would, so that the search runs and its result is in the report."""
    path = folder / f"ops{ops}_final.mlir"
    text = _without_reuse(ops)
    path.write_text(text, encoding="utf-8")
    (module,) = read_modules(path, path.name, default_limits())
    replayed = Analysis(module, MlirOptions(path=(path.name,), search_steps=0)).replayed
    old = sorted(
        (tensor for block in replayed.blocks for tensor in block.tensors), key=lambda tensor: tensor.index
    )
    new = {str(was.address): str(now.address) for was, now in zip(old, replayed.moved, strict=True)}
    text = re.sub(r"(?<=f32, )[0-9]+", lambda found: new.get(found[0], found[0]), text)
    text = re.sub(r"(?<=neuron_size = )[0-9]+", str(replayed.compiler_bytes), text)
    path.write_text(text, encoding="utf-8")
    return path


def grown(real: Path, folder: Path, ops: int) -> Path:
    """A real file with its first subnet repeated to about `ops` ops. Each copy has its own names and weights."""
    text = real.read_text(encoding="utf-8")
    start = text.index("\n", text.index("func.func @subfunc_0")) + 1
    end = text.rindex("\n", 0, text.index(" return ", start)) + 1
    copies = -(-ops // len(re.findall(r"(?m)^ *%", text[start:end])))
    weights, weight_bytes, activations = (
        int(re.search(rf"module\.{key} = ([0-9]+)", text)[1])
        for key in ("coeff_addr", "coeff_size", "neuron_addr")
    )
    # Where the activations follow the weights directly, they must make room for more of them.
    lift = copies * weight_bytes if activations - weights < 1 << 35 else 0

    def copy(part: str, number: int) -> str:
        def moved(found):
            is_weight = weights <= int(found[0]) < weights + weight_bytes
            return str(int(found[0]) + (number * weight_bytes if is_weight else lift))

        part = re.sub(r"(?<=, )[0-9]+(?= : i64>)", moved, part)
        return re.sub(r"(%|#loc)([0-9]+)", lambda found: f"{found[1]}{int(found[2]) + number * 10_000}", part)

    head = copy(text[:start], 0).replace(
        f"coeff_size = {weight_bytes}", f"coeff_size = {copies * weight_bytes}"
    )
    head = head.replace(f"neuron_addr = {activations}", f"neuron_addr = {activations + lift}")
    names = "".join(re.findall(r"(?m)^#loc[0-9].*\n", text))
    # The original comes last, as the subnet returns its values.
    bodies = [copy(text[start:end], number) for number in (*range(1, copies), 0)]
    more_names = [copy(names, number).replace('loc("', f'loc("c{number}/') for number in range(1, copies)]
    path = folder / f"grown_{real.name}"
    path.write_text("".join([head, *bodies, copy(text[end:], 0), *more_names]), encoding="utf-8")
    return path


def _build(path: Path, report: Path, repeat: int) -> Run:
    return measure([*REPORTGEN, "quick", path, "-o", report, "--no-cache"], repeat=repeat, ok=(0, 1))


def _compare_llm(build: Path, scratch: Path, repeat: int) -> None:
    largest = max(build.rglob("*final.mlir"), key=lambda path: path.stat().st_size)
    alone, whole = (_build(path, scratch / "llm.html", repeat) for path in (largest, build))
    print(f"{build.name}: {whole}; report {(scratch / 'llm.html').stat().st_size / 1e6:.2f} MB")
    print(
        f"Its largest file: {alone}. The build takes {whole.seconds / alone.seconds:.1f}× that (targets: 10×, 2 MB)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", nargs="*", type=Path, default=sorted(EXAMPLES.glob("*.mlir")))
    parser.add_argument("--folder", type=Path, help="keep the generated files and their reports here")
    parser.add_argument("--llm", type=Path, help="time only this folder from llm_convert")
    parser.add_argument(
        "--grow", type=int, metavar="OPS", help="repeat each real file to about this many ops"
    )
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        if options.llm:
            _compare_llm(options.llm, Path(scratch), options.repeat)
            return
        folder, seconds = options.folder or Path(scratch), []
        folder.mkdir(parents=True, exist_ok=True)
        for ops in (2_000, 20_000):
            path, report = generate(folder, ops), folder / f"ops{ops}.html"
            run = _build(path, report, options.repeat)
            seconds.append(run.seconds)
            sizes = f"input {path.stat().st_size / 1e6:.1f} MB, report {report.stat().st_size / 1e6:.2f} MB"
            print(f"{ops:,} ops: {run}; {sizes}")
        print(
            f"10× the ops take {seconds[1] / seconds[0]:.1f}× the time (targets: 15×, 500 MB, a 3 MB report)"
        )
        for path in options.real:
            path = grown(path, folder, options.grow) if options.grow else path
            run = _build(path, Path(scratch, "real.html"), options.repeat)
            torch = measure([sys.executable, "-c", "import torch"], repeat=options.repeat)
            verdict = "met" if run.seconds < torch.seconds else "MISSED"
            print(f"{path.name}: {run}; import torch {torch.seconds:.2f} s; {verdict}")


if __name__ == "__main__":
    main()
