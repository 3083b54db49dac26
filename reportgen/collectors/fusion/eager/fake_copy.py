"""A copy of a model, and of its inputs, whose tensors have shapes but no memory."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.ao.nn import quantized
from torch.ao.nn.intrinsic.quantized.dynamic import LinearReLU
from torch.ao.nn.quantized.modules.utils import WeightedQuantizedModule
from torch.utils import _pytree as pytree

from reportgen.collectors.fusion.eager.blame import NameFile
from reportgen.collectors.fusion.eager.tensors import is_sparse, memory_of, tensors_in, value_of
from reportgen.collectors.fusion.options import FusionOptions

Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class Example:
    """What a model is called with."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def tensors(self) -> list[tuple[str, torch.Tensor]]:
        """Each tensor once, with its keyword. Those inside an object, such as a key-value cache, count too."""
        arguments = [*(("", argument) for argument in self.args), *self.kwargs.items()]
        found = {
            id(tensor): (name, tensor) for name, argument in arguments for tensor in tensors_in(argument)
        }
        return list(found.values())

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(tensor.shape) for _, tensor in self.tensors()]

    def with_tensors(self, replacements: Sequence[object]) -> "Example":
        """A copy that holds `replacements` in place of `tensors()`."""
        memo: dict[int, Any] = {
            id(old): new for (_, old), new in zip(self.tensors(), replacements, strict=True)
        }

        def replaced(leaf: object) -> object:
            return copy.deepcopy(leaf, memo) if any(True for _ in tensors_in(leaf)) else leaf

        return Example(*pytree.tree_map(replaced, (tuple(self.args), dict(self.kwargs))))


@dataclass(frozen=True)
class Subject:
    """What to capture, and how."""

    model: nn.Module
    example: Example
    options: FusionOptions
    name_file: NameFile


class Origin(NamedTuple):
    """What a fake tensor stands for."""

    fake: torch.Tensor
    role: Literal["parameter", "constant", "input"]
    name: str
    original: torch.Tensor
    stored_as: str | None = None
    """The dtype of a quantised weight, for which the copy has floats."""


class FakeCopy:
    """On a fake CPU, wherever the model is. The model itself is left as it was."""

    def __init__(self, subject: Subject, shapes: Shapes | None = None) -> None:
        """`shapes` replace those of the example's tensors."""
        self.options, self.name_file = subject.options, subject.name_file
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.training = self.options.mode == "train"
        self._dtype = getattr(torch, self.options.dtype) if self.options.dtype else None
        self._given = subject.example.tensors()
        sized = zip(self._given, shapes or subject.example.shapes, strict=True)
        # A cache has the dtypes that the model gave it, such as float32 for a recurrent state.
        dtype = None if self.options.decode else self._dtype
        self.example = subject.example.with_tensors(
            [self._fake(each, shape, dtype) for (_, each), shape in sized]
        )
        self.weights: list[Origin] = []
        # deepcopy takes what its memo holds, which keeps tied weights tied.
        self._memo: dict[int, Any] = {}
        self._owners: defaultdict[object, list[torch.Tensor]] = defaultdict(list)
        self.model = self._copied(subject.model)
        self._set_mode()
        self.classes = {path: type(module).__name__ for path, module in self.model.named_modules()}

    @property
    def inputs(self) -> list[torch.Tensor]:
        """Only the example holds them, so that a cache frees what it replaces."""
        return [tensor for _, tensor in self.example.tensors()]

    def origins(self) -> list[Origin]:
        """All that exists before the model is called."""
        given = zip(self.inputs, self._given, strict=True)
        return [*(Origin(fake, "input", *named) for fake, named in given), *self.weights]

    def _set_mode(self) -> None:
        """By the model's own `train`, which may keep a part frozen or merge weights."""
        try:
            with self.mode:
                self.model.train(self.training)
        except Exception:
            # The module of an exported program refuses, and another may use the name for its training loop.
            for module in self.model.modules():
                module.training = self.training

    def _copied(self, model: nn.Module) -> nn.Module:
        for path, module in model.named_modules():
            if quantised := float_twin(module):
                twin, weight_dtype = quantised
                for name, tensor in twin.named_parameters(path):
                    self._add(tensor, name, weight_dtype if tensor.dim() > 1 else None)
                self._memo[id(module)] = copy.deepcopy(twin, self._memo)
        loose = (("", each) for each in loose_tensors(model))
        named = [*model.named_parameters(), *model.named_buffers(), *loose]
        # The largest first, because another may be a part of it.
        for name, each in sorted(named, key=lambda pair: -pair[1].numel()):
            self._add(each, name)
        copied: nn.Module = copy.deepcopy(model, self._memo)
        return copied

    def _add(self, tensor: torch.Tensor, name: str, stored_as: str | None = None) -> None:
        if id(tensor) in self._memo:
            return
        part, is_parameter = self._part_of_another(tensor), isinstance(tensor, nn.Parameter)
        fake = self._fake(tensor, tensor.shape, self._dtype) if part is None else part
        if is_parameter:
            with torch.inference_mode(not self.training) if is_sparse(fake) else self.mode:
                fake = nn.Parameter(fake, self.training and tensor.requires_grad and not stored_as)
        self._memo[id(tensor)] = fake
        if part is None:
            self._owners[memory_of(tensor), tensor.dtype].append(tensor)
            self.weights.append(
                Origin(fake, "parameter" if is_parameter else "constant", name, tensor, stored_as)
            )

    def _part_of_another(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Its copy, if it lies inside a tensor that is copied already, as after `a.weight.data = b.weight.data`."""
        for owner in self._owners[memory_of(tensor), tensor.dtype]:
            offset = int(tensor.storage_offset() - owner.storage_offset())
            if offset >= 0 and offset + value_of(tensor).span <= value_of(owner).span == owner.numel():
                with self.mode:
                    part: torch.Tensor = (
                        self._memo[id(owner)].detach().as_strided(tensor.shape, tensor.stride(), offset)
                    )
                return part
        return None

    def _fake(self, tensor: torch.Tensor, shape: Sequence[int], dtype: torch.dtype | None) -> torch.Tensor:
        # 8-bit floats are quantised weights, which a cast of the model leaves as they are.
        if not (dtype and tensor.is_floating_point() and tensor.element_size() > 1):
            dtype = tensor.dtype
        if is_sparse(tensor):
            # A fake one would have no entries, and these decide its cost.
            with torch.inference_mode(not self.training):
                return tensor.detach().to("cpu", dtype, copy=True)
        if tuple(shape) == tensor.shape:
            empty = torch.empty_strided(shape, tensor.stride(), dtype=dtype, device="meta")
        else:
            order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
            empty = torch.empty_permuted(shape, order, dtype=dtype, device="meta")
        return FakeTensor(self.mode, empty, torch.device("cpu"))


def loose_tensors(model: nn.Module) -> list[torch.Tensor]:
    """Tensors in plain attributes, which are neither parameters nor buffers."""
    attributes = [
        value
        for module in model.modules()
        for key, value in vars(module).items()
        if key not in ("_parameters", "_buffers", "_modules")
        and (isinstance(value, torch.Tensor) or (isinstance(value, list | tuple | dict) and value))
    ]
    tensors = [leaf for leaf in pytree.tree_leaves(attributes) if isinstance(leaf, torch.Tensor)]
    # Others are copied as they are, so that code can still pass them to numpy.
    return [
        tensor for tensor in tensors if tensor.device.type != "cpu" or not tensor.is_leaf or is_sparse(tensor)
    ]


def float_twin(module: Any) -> tuple[nn.Module, str] | None:
    """A module on the meta device that does the same work, and the dtype in which the weights are stored."""
    dynamic = quantized.dynamic
    twin: nn.Module
    if isinstance(module, dynamic.Linear):
        twin = nn.Linear(module.in_features, module.out_features, module.bias() is not None, device="meta")  # type: ignore[no-untyped-call]
        twin = nn.Sequential(twin, nn.ReLU()) if isinstance(module, LinearReLU) else twin
        dtype = module._packed_params.dtype
    elif isinstance(module, dynamic.LSTM | dynamic.GRU):
        names = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "bidirectional")
        twin = _same_class(module)(**{name: getattr(module, name) for name in names}, device="meta")
        dtype = module.dtype
    elif isinstance(module, dynamic.LSTMCell | dynamic.GRUCell | dynamic.RNNCell):
        twin = _same_class(module)(module.input_size, module.hidden_size, bool(module.bias), device="meta")
        dtype = module.weight_dtype
    elif isinstance(module, quantized.Embedding):
        twin = _same_class(module)(module.num_embeddings, module.embedding_dim, device="meta")
        dtype = torch.quint8
    else:
        return None
    return twin, str(dtype).removeprefix("torch.")


def is_statically_quantised(module: nn.Module) -> bool:
    return isinstance(module, quantized.Quantize | WeightedQuantizedModule) and float_twin(module) is None


def _same_class(module: nn.Module) -> Any:
    return next(getattr(nn, each.__name__) for each in type(module).__mro__ if hasattr(nn, each.__name__))
