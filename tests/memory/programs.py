"""Runs real torch code on the CPU, and feeds its tensors and stacks to the model of the allocator."""

import gc
import sys
import weakref
from contextlib import contextmanager, suppress

import torch
from torch import nn
from torch.optim import optimizer as optimizers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.memory.allocator import Allocator, OutOfMemoryError, snapshot_of

SCALE = 16384
"""Tiny tensors stand for large ones."""


class Gpu(TorchDispatchMode):
    def __init__(self, allocator):
        super().__init__()
        self.allocator, self.known, self.snapshot = allocator, set(), None

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        given = {each.untyped_storage().data_ptr() for each in tree_leaves(args) if torch.is_tensor(each)}
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            storage = tensor.untyped_storage()
            if storage.nbytes() and storage.data_ptr() not in self.known | given:
                # Scalars stay small, as they are in a real run.
                size = storage.nbytes() * (SCALE if tensor.dim() else 1)
                block = self.allocator.malloc(size, _frames())
                self.known.add(storage.data_ptr())
                weakref.finalize(storage, self._free, storage.data_ptr(), block)
        return result

    def _free(self, pointer, block):
        self.known.remove(pointer)
        self.allocator.free(block)

    def dump(self):
        self.snapshot = snapshot_of(self.allocator)
        self.peak, self.live = self.allocator.peak, self.allocator.live


def _frames():
    frames, frame = [], sys._getframe(2)
    while frame and "_pytest" not in frame.f_code.co_filename:
        code = frame.f_code
        # On a GPU, the backward pass has a thread of its own.
        if code.co_name == "_engine_run_backward":
            break
        if not code.co_filename.endswith(("_compile.py", "eval_frame.py")):
            frames.append({"filename": code.co_filename, "line": frame.f_lineno, "name": code.co_name})
        frame = frame.f_back
    return frames


@contextmanager
def gpu(**settings):
    """Dumps a snapshot at the end or at an out-of-memory error, unless the program has."""
    device = Gpu(Allocator(**settings))

    def annotation(stage):
        return lambda optimizer, *_: device.allocator.annotate(
            f"Optimizer.step#{type(optimizer).__name__}.step", stage
        )

    hooks = [
        optimizers.register_optimizer_step_pre_hook(annotation("START")),
        optimizers.register_optimizer_step_post_hook(annotation("END")),
    ]
    gc.disable()
    try:
        with suppress(OutOfMemoryError), device:
            yield device
        if not device.snapshot:
            device.dump()
    finally:
        gc.enable()
        for hook in hooks:
            hook.remove()


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        hidden = self.up(x).tanh()
        return x + self.down(hidden)


class Net(nn.Module):
    def __init__(self, layers=3, width=16):
        super().__init__()
        self.first, self.last = nn.Linear(8, width), nn.Linear(width, 12)
        self.layers = nn.Sequential(*(Layer(width) for _ in range(layers)))

    def forward(self, x):
        x = self.first(x)
        x = self.layers(x)
        return self.last(x)


def batch(rows=100):
    return torch.ones(rows, 8)


def train(model, optimizer, sizes, each_step=lambda output: None):
    for rows in sizes:
        output = model(batch(rows))
        each_step(output)
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        del output


def adam(model, **options):
    return torch.optim.AdamW(model.parameters(), **options or {"foreach": True})


def bytes_of(tensors):
    return SCALE * sum(each.nbytes for each in tensors if each.dim())
