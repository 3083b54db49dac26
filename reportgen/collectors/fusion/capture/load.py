"""Builds the model that a config names, without making its weights, and captures it. This runs its code."""

import gc
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.nn.modules.module import register_module_parameter_registration_hook

from reportgen.collector import Job
from reportgen.collectors.fusion.capture.decode import decode_example
from reportgen.collectors.fusion.capture.exported import read_program
from reportgen.collectors.fusion.capture.model import CannotRunError, capture, fit_batch
from reportgen.collectors.fusion.eager.autocast import keeping_autocast_on
from reportgen.collectors.fusion.eager.blame import blame
from reportgen.collectors.fusion.eager.fake_copy import Example, Subject, loose_tensors
from reportgen.collectors.fusion.eager.steering import staying_put
from reportgen.collectors.fusion.eager.tensors import is_sparse, stored_bytes
from reportgen.collectors.fusion.options import FusionOptions, model_files
from reportgen.collectors.fusion.trace import Trace
from reportgen.core.garbage import no_cycle_search
from reportgen.errors import InputError, did_you_mean

_IMAGE = (1, 3, 224, 224)
_MOST_REAL_BYTES = 2**32
"""The limit on tensors that are made for real because the model's code needs their values."""
_Way = Callable[[], AbstractContextManager[object]]
"""Decides which of a model's tensors are real while it is imported or built."""
_imported: dict[Path, tuple[bytes, ModuleType]] = {}


def trace_named_model(options: FusionOptions, job: Job) -> Trace:
    file = next(iter(model_files(options, job.base)), None)
    folders = [job.base, file.parent] if file else [job.base]
    with _importing_from(*folders), redirect_stdout(sys.stderr), keeping_autocast_on():
        # Libraries make very many objects that stay, and no search for cycles needs to go through them.
        with no_cycle_search():
            factory, _ = next(_made("imported", partial(_find, options.model, file), _WITH_CONSTANTS, job))
            gc.freeze()
        ways: Sequence[_Way] = (partial(torch.device, "meta"), *_WITH_CONSTANTS)
        return _captured(_made("built", partial(_build, factory, options), ways, job), options, job)


def _captured(builds: Iterator[tuple[Any, bool]], options: FusionOptions, job: Job) -> Trace:
    """Takes the next build for as long as the model's code may have missed values that the last one lacks."""
    found, failure = None, None
    for built, has_constants in builds:
        if isinstance(built, ExportedProgram):
            if given := options.needing_code:
                raise InputError(f"an exported program is fixed, so {given} cannot apply; remove it")
            return read_program(built)
        subject = _subject(built, options, job)
        job.progress("tracing the model")
        try:
            trace, _ = found = capture(subject), subject
        except CannotRunError as error:
            failure = error
            # A constant that was made without values can have another shape too.
            is_settled = has_constants and (found is not None or error.cause != "unknown")
        else:
            # The inputs of a config have no values however the model is built.
            lacked = trace.lacked_values - ({"input"} if options.inputs or options.decode else set())
            is_settled = has_constants or not (lacked or trace.method == "export")
        model, inputs = subject.model, (tensor for _, tensor in subject.example.tensors())
        constant_bytes = sum(map(stored_bytes, [*model.buffers(), *loose_tensors(model), *inputs]))
        if is_settled or constant_bytes >= _MOST_REAL_BYTES // 8:
            break
    if found is None:
        assert failure is not None, "there is at least one build"
        raise failure
    job.progress("finding the largest batch")
    fit_batch(*found)
    return found[0]


def _made(step: str, make: Callable[[], Any], ways: Sequence[_Way], job: Job) -> Iterator[tuple[Any, bool]]:
    """What `make` gives in each way that works, and whether its constants and inputs have values."""
    errors = {}
    for way in ways:
        try:
            with _blamed(step, job), torch.random.fork_rng(devices=[]), way(), staying_put("cpu", "meta"):
                # Random example inputs are then the same in every report.
                torch.default_generator.manual_seed(0)
                made = make()
        except InputError as error:
            errors[way] = error
        else:
            yield made, way in _WITH_CONSTANTS
    if len(errors) == len(ways):
        raise errors[_dropping_parameters]


@contextmanager
def _importing_from(*folders: Path) -> Iterator[None]:
    """Lets the model import its neighbours, and leaves no `__pycache__` beside them."""
    path, dont_write = sys.path[:], sys.dont_write_bytecode
    sys.path[:0] = [str(folder.absolute()) for folder in reversed(folders)]
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path[:], sys.dont_write_bytecode = path, dont_write


@contextmanager
def _blamed(step: str, job: Job) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"the model cannot be {step}: {blame(error, job.name)}") from None


def _dropping_parameters() -> AbstractContextManager[object]:
    """Each parameter turns into a meta tensor as it is registered, before it is initialised."""
    on_meta: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        if parameter.is_meta or nn.parameter.is_lazy(parameter):
            return None
        empty = parameter.detach().to("meta")
        if type(empty) is torch.Tensor and not is_sparse(empty):
            # Parameters that are made of one tensor still share their memory.
            real = parameter.untyped_storage()
            memory = on_meta.setdefault(real, torch.UntypedStorage(real.nbytes(), device="meta"))  # type: ignore[no-untyped-call]
            empty.set_(memory, parameter.storage_offset(), parameter.shape, parameter.stride())
        dropped = nn.Parameter(empty, parameter.requires_grad)
        # The model's code may still tie or freeze the object that it holds. torch swaps none that has views.
        with suppress(RuntimeError):
            torch.utils.swap_tensors(parameter, dropped)  # type: ignore[no-untyped-call]
            return None
        return dropped

    return register_module_parameter_registration_hook(to_meta)


def _limiting_parameters() -> AbstractContextManager[object]:
    """Stops before a model with real weights can fill the machine's memory."""
    sizes: list[int] = []

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        sizes.append(0 if nn.parameter.is_lazy(parameter) else parameter.nbytes)
        if sum(sizes) > _MOST_REAL_BYTES:
            raise InputError("the model is too large to build with real weights")

    return register_module_parameter_registration_hook(count)


_WITH_CONSTANTS: tuple[_Way, ...] = (_dropping_parameters, _limiting_parameters)


def _find(reference: str, file: Path | None) -> Any:
    where, _, name = reference.rpartition(":")
    if not where:
        return _torchvision_factory(name)
    found: Any = _import_file(file) if file else importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            hint = did_you_mean(part, dir(found)) or "; name a module, a class or a factory"
            raise InputError(f'{file.name if file else where} has no "{part}"{hint}')
        found = getattr(found, part)
    return found


def _import_file(file: Path) -> ModuleType:
    """Once while the file stays the same, because torch refuses to register an operator's formula twice."""
    source = file.read_bytes()
    if (earlier := _imported.get(file.absolute())) and earlier[0] == source:
        module = sys.modules[earlier[1].__name__] = earlier[1]
        return module
    # Under a name of its own, so that a file called `models.py` or `random.py` hides no other module.
    spec = importlib.util.spec_from_file_location("_reportgen_model", file.absolute())
    assert spec is not None and spec.loader is not None, "a .py file always has a loader"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _imported[file.absolute()] = source, module
    return module


def _torchvision_factory(name: str) -> Callable[..., nn.Module]:
    try:
        zoo = importlib.import_module("torchvision.models")
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f'"{name}" is taken as a torchvision model, and torchvision does not import '
            f"({blame(error, lambda path: path.name)}); install the one that matches torch {torch.__version__} "
            "with `pip install torchvision`, or name your own model as file.py:name"
        ) from None
    if name.lower() not in zoo.list_models():
        hint = did_you_mean(name, zoo.list_models()) or "; name your own as file.py:name"
        raise InputError(f'torchvision has no model "{name}"{hint}')
    builder = zoo.get_model_builder(name)
    # Detection and segmentation models would download their backbone's weights.
    unweighted = {key: None for key in inspect.signature(builder).parameters if key.startswith("weights")}
    return lambda *args, **kwargs: builder(*args, **unweighted | kwargs)


def _build(factory: Any, options: FusionOptions) -> Any:
    if isinstance(factory, nn.Module | ExportedProgram) or not callable(factory):
        if options.args:
            raise InputError(
                "`args` are for a class or a factory, and the model is built already; remove them"
            )
        return factory
    if options.args and not isinstance(options.args, dict):
        return factory(*options.args)
    kwargs = dict(options.args)
    # A Hugging Face class takes a config object, which YAML can give only as a mapping.
    if (config := getattr(factory, "config_class", None)) and isinstance(kwargs.get("config", {}), dict):
        kwargs["config"] = config(**kwargs.get("config", {}))
    return factory(**kwargs)


def _subject(built: Any, options: FusionOptions, job: Job) -> Subject:
    model, *examples = built if isinstance(built, tuple | list) and built else (built,)
    if not isinstance(model, nn.Module):
        raise InputError(
            f"the model is a {type(model).__name__}; give a torch.nn.Module, or a factory that returns one, "
            "alone or with its example inputs"
        )
    example = decode_example(model, options, job.name) if options.decode else _example(options, examples)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with _blamed("run once to size its lazy layers", job):
            model.to("meta")(*example.args, **example.kwargs)
    return Subject(model, example, options, job.name)


def _example(options: FusionOptions, returned: list[Any]) -> Example:
    """The config's inputs, or else the factory's: a tensor, a tuple, a dict of keywords, or tuple and dict."""
    if options.inputs:
        with _blamed("given these inputs", Job(Path())):
            made = [
                (
                    each.name,
                    torch.empty(each.shape, dtype=getattr(torch, each.dtype or "float32"), device="meta"),
                )
                for each in options.inputs
            ]
        return Example([each for name, each in made if not name], {name: each for name, each in made if name})
    if not returned:
        if ":" in options.model:
            raise InputError(
                "the model's inputs are not known; add `inputs: [{shape: [1, 3, 224, 224]}]` (--input-shape on "
                "the command line), or return example inputs from its factory"
            )
        return Example([torch.empty(_IMAGE, device="meta")], {})
    kwargs = returned.pop() if isinstance(returned[-1], Mapping) else {}
    one_sequence = len(returned) == 1 and isinstance(returned[0], tuple | list)
    return Example(returned[0] if one_sequence else returned, kwargs)
