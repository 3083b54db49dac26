"""Reads the graph out of a `.pt2` archive.

`torch.export.load` unpickles parts of the archive and evaluates its size expressions, and either can run
code. The graph is JSON that holds every shape, so this reads that alone: no weights, and no torch.
"""

import json
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from reportgen.collectors.fusion.capture.program import WITH_SUBGRAPH, Program
from reportgen.collectors.fusion.options import InputSpec, names_archive
from reportgen.collectors.fusion.trace import Trace
from reportgen.core.limits import Limits
from reportgen.core.text import one_line
from reportgen.errors import InputError, reason
from reportgen.roofline.calls import Call, Constant, Opaque, Value, values_in

Json = dict[str, Any]

_DTYPES = {
    0: "unknown", 1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16",
    29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu",
    34: "uint32", 35: "uint64",
}  # fmt: skip
_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
_SPARSE_LAYOUTS = range(1, 6)
_PLAIN = {"as_int", "as_ints", "as_bool", "as_bools", "as_string", "as_strings"}
_BEFORE_TORCH_2_8 = "serialized_exported_program.json"
_LARGEST_TENSOR = 2**63
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
"""What walking JSON of the wrong shape raises."""


def is_archive(path: Path) -> bool:
    # As a section's `model`, a file called `net.py:build` would name code, which `quick` must not run.
    if not names_archive(f"./{path.name}"):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(_programs(archive.namelist()))
    except (OSError, ValueError, zipfile.BadZipFile, NotImplementedError):
        return False


def read_archive(path: Path, name: str, limits: Limits) -> Trace:
    try:
        with zipfile.ZipFile(path) as archive:
            programs = _programs(archive.namelist())
            if len(programs) != 1:
                raise InputError(
                    f"{name}: holds {len(programs) or 'no'} exported programs; save one with torch.export.save"
                )
            program = _load(archive, programs[0], name, limits)
            root, _, file = programs[0].rpartition("models/")
            listing = f"{root}data/weights/{file.removesuffix('.json')}_weights_config.json"
            weights = _load(archive, listing, name, limits) if listing in archive.namelist() else {}
        return _Reader(name, limits).read(program["graph_module"], weights.get("config", {}))
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {reason(error)}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"{name}: not a .pt2 archive, or cut short ({one_line(str(error), 80)}); "
            "write one with torch.export.save"
        ) from None
    except (*MALFORMED, RuntimeError) as error:
        raise damaged(name, error) from None


def check_inputs(trace: Trace, wanted: Sequence[InputSpec], name: str) -> None:
    """The archive's shapes are fixed, so a config that gives others would get figures for the wrong ones."""
    stored = trace.inputs
    same = len(wanted) == len(stored) and all(
        spec.shape == value.shape and spec.dtype in (None, value.dtype)
        for spec, value in zip(wanted, stored, strict=True)
    )
    if wanted and not same:
        raise InputError(
            f"{name}: was exported for {one_line(', '.join(map(str, stored)), 300) or 'no inputs'}, and "
            "`inputs` gives others; remove `inputs`, or export it again with those"
        )


def damaged(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name}: its graph is damaged or of an unknown version "
        f"({type(error).__name__}: {one_line(str(error), 120)}); export it again"
    )


def _programs(entries: Iterable[str]) -> list[str]:
    return [
        entry
        for entry in entries
        if entry.endswith(_BEFORE_TORCH_2_8)
        or (entry.split("/")[-2:-1] == ["models"] and entry.endswith(".json"))
        if entry.count("/") <= 2
    ]


def _load(archive: zipfile.ZipFile, entry: str, name: str, limits: Limits) -> Json:
    info = archive.getinfo(entry)
    limits.check("loaded_bytes", info.file_size, f"{name}: its graph")
    limits.check_expansion(info.compress_size, info.file_size, name)
    with archive.open(info) as stream:
        # With a size, no more is inflated than the header declared.
        # Python's decoder takes the bare `Infinity` that torch 2.5 writes.
        return dict(json.loads(stream.read(info.file_size + 1)))


class _Reader:
    def __init__(self, name: str, limits: Limits) -> None:
        self._name = name
        self._limits = limits
        self._program = Program("pt2")

    def read(self, module: Json, weights: Json) -> Trace:
        graph, scope = module["graph"], {}
        for spec in module["signature"]["input_specs"]:
            ((role, details),) = spec.items()
            argument = details.get("arg", {})
            if (key := argument.get("as_tensor", argument).get("name")) in graph["tensor_values"]:
                value = scope[key] = _value(graph["tensor_values"][key])
                # Tied weights share a stored file, or in torch 2.5 a name.
                name = details.get("parameter_name")
                stored = weights[name]["path_name"] if name in weights else name
                self._program.declare(value, role, f"{stored} {value.offset} {value}" if stored else key)
        return self._program.finish(self._walk(graph, scope, depth=1))

    def _walk(self, graph: Json, scope: dict[str, Value], depth: int) -> list[Value]:
        self._limits.check("nesting", depth, f"{self._name}: the depth of its subgraphs")
        calls = len(self._program.trace.calls) + len(graph["nodes"])
        self._limits.check("items", calls, f"{self._name}: its graph")
        for node in graph["nodes"]:
            target = node["target"].removeprefix("torch.ops.")
            args = {
                each["name"] or f"_{place}": _argument(each["arg"], graph, scope)
                for place, each in enumerate(node["inputs"])
            }
            made = [key for output in node["outputs"] for key in _tensor_names(output)]
            outputs = tuple(_value(graph["tensor_values"][key]) for key in made)
            call = Call(target, args, outputs, self._program.module(_module_stack(node)))
            name = str(node.get("name") or (made or [target])[0])
            if target in WITH_SUBGRAPH:
                place = next(at for at, each in enumerate(node["inputs"]) if "as_graph" in each["arg"])
                block = partial(self._block, node["inputs"][place]["arg"]["as_graph"]["graph"], depth + 1)
                results = self._program.follow(name, call, list(args.values())[place + 1 :], block)
            else:
                results = self._program.add(name, call)
            scope.update(zip(made, results, strict=True))
        return [scope[key] for output in graph["outputs"] for key in _tensor_names(output)]

    def _block(self, graph: Json, depth: int, operands: Sequence[object]) -> list[Value]:
        names = [key for each in graph["inputs"] for key in _tensor_names(each)]
        return self._walk(graph, dict(zip(names, values_in(operands), strict=True)), depth)


def _module_stack(node: Json) -> list[tuple[str, str]]:
    """Stored as `key,path,class;key,path,class`."""
    entries = filter(None, node.get("metadata", {}).get("nn_module_stack", "").split(";"))
    return [entry.partition(",")[2].rpartition(",")[::2] for entry in entries]


def _tensor_names(argument: Json) -> list[str]:
    tensors = argument.get("as_tensors") or ([argument["as_tensor"]] if "as_tensor" in argument else [])
    return [tensor["name"] for tensor in tensors]


def _size(size: Json) -> int | None:
    """A dynamic size counts as that of the example that the model was exported with."""
    known = size if "as_int" in size else size["as_expr"].get("hint")
    if known is None:
        return None
    if not isinstance(number := known["as_int"], int) or not 0 <= number < _LARGEST_TENSOR:
        raise ValueError("a size is out of range")
    return number


def _value(meta: Json) -> Value:
    if not len(meta["sizes"]) == len(meta["strides"]) <= 64:
        raise ValueError("a tensor has too many sizes or strides")
    sizes = [_size(size) for size in meta["sizes"]]
    value = Value(
        shape=tuple(size or 0 for size in sizes),
        strides=tuple(1 if (known := _size(stride)) is None else known for stride in meta["strides"]),
        dtype=_DTYPES[meta["dtype"]],
        offset=_size(meta["storage_offset"]) or 0,
        sized=None not in sizes,
    )
    if meta.get("layout") in _SPARSE_LAYOUTS:
        # The graph does not keep the number of entries.
        return replace(value, sized=False, stored_bytes=0)
    if value.elements * value.item_bytes >= _LARGEST_TENSOR:
        raise ValueError("a tensor is larger than any memory")
    return value


def _argument(argument: Json, graph: Json, scope: dict[str, Value]) -> object:
    ((form, content),) = argument.items()
    match form:
        case "as_tensor":
            return scope[content["name"]]
        case "as_tensors":
            return [scope[each["name"]] for each in content]
        case "as_optional_tensors" | "as_sym_ints":
            return [_argument(each, graph, scope) for each in content]
        case "as_optional_tensor" | "as_sym_int":
            return _argument(content, graph, scope)
        case "as_name":
            size = _size(graph["sym_int_values"][content])
            return Opaque() if size is None else size
        case "as_none":
            return None
        case "as_float":
            return float(content)
        case "as_floats":
            return [float(each) for each in content]
        case "as_scalar_type":
            return Constant(_DTYPES[content])
        case "as_memory_format":
            return Constant(_MEMORY_FORMATS[content])
        case "as_layout":
            return Constant("strided")
        case "as_device":
            return Constant("device")
    return content if form in _PLAIN else Opaque()
