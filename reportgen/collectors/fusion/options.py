"""The keys of a fusion section."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from reportgen.collectors.fusion.facts import Backend, Mode, Strategy
from reportgen.errors import InputError
from reportgen.files import find_files, resolve
from reportgen.options import Bytes, Options, quantity, section_id
from reportgen.roofline.declared import OwnCost
from reportgen.roofline.hardware import PRESETS, OwnHardware, PresetName

FloatName = Literal["float32", "float16", "bfloat16", "float64"]
DtypeName = Literal[FloatName, "int64", "int32", "int16", "int8", "uint8", "bool", "complex64"]

DEFAULT: PresetName = "a100"
OptimizerName = Literal["sgd", "sgd_momentum", "adam", "adamw", "rmsprop", "adagrad", "adafactor"]


class Decode(Options, frozen=True):
    context: Annotated[int, Meta(ge=1, le=2**30, description="The tokens that are already in the cache.")]
    batch: Annotated[int, Meta(ge=1, le=2**24, description="The sequences that each get one new token.")] = 1


class InputSpec(Options, frozen=True):
    shape: Annotated[
        tuple[Annotated[int, Meta(ge=0, le=2**40)], ...], Meta(description="The size of each dimension.")
    ]
    dtype: Annotated[
        DtypeName | None, Meta(description="By default float32. The section's `dtype` casts any float.")
    ] = None
    name: Annotated[str | None, Meta(description="Passes it as this keyword, not by position.")] = None


class FusionOptions(Options, frozen=True):
    model: Annotated[
        str,
        Meta(
            min_length=1,
            description="`file.py:name`, `package.module:name`, a torchvision name or a `.pt2` file. "
            "Every form except the `.pt2` file runs the model's code.",
        ),
    ]
    args: Annotated[
        dict[str, Any] | tuple[Any, ...], Meta(description="For the class or factory: keywords, or a list.")
    ] = ()
    inputs: Annotated[
        tuple[InputSpec, ...], Meta(description="The model's inputs, unless its factory returns examples.")
    ] = ()
    dtype: Annotated[
        FloatName | None, Meta(description="Casts the weights and floating-point example inputs.")
    ] = None
    strategy: Annotated[Strategy, Meta(description="How operators are grouped.")] = "fusion"
    hardware: Annotated[
        PresetName | OwnHardware | None, Meta(description="A preset or your own figures. By default `a100`.")
    ] = None
    split_after: Annotated[
        tuple[str, ...], Meta(description="Operators that end their subgraph. `*` matches any text.")
    ] = ()
    fuse: Annotated[
        tuple[Annotated[tuple[str, ...], Meta(min_length=1)], ...],
        Meta(
            description="Lists of operators whose subgraphs become one, after the splits. "
            "`{n}` repeats a list for each number."
        ),
    ] = ()
    measure: Annotated[bool, Meta(description="Runs the model under the profiler, with random weights.")] = (
        False
    )
    inductor: Annotated[bool, Meta(description="Compares with the kernels of `torch.compile`.")] = False
    device: Annotated[str, Meta(description="Where `measure` and `inductor` run, such as `cuda`.")] = "cpu"
    measured_from: Annotated[
        str | None,
        section_id("kineto"),
        Meta(description="The id of a Kineto section of the same model, to take measured times from."),
    ] = None
    mode: Annotated[Mode, Meta(description="`train` is a forward and a backward pass, in training mode.")] = (
        "eval"
    )
    optimizer: Annotated[
        OptimizerName | None,
        Meta(description="With `mode: train`: adds this optimiser's state and step to the memory."),
    ] = None
    fused_optimizer: Annotated[
        bool, Meta(description="The optimiser is made with `fused=True`, so its step needs no temporaries.")
    ] = False
    checkpoint: Annotated[
        tuple[str, ...],
        Meta(
            description="With `mode: train`: modules to checkpoint, by class or by a path such as `layers.*`."
        ),
    ] = ()
    decode: Annotated[
        Decode | None,
        Meta(description="For a Hugging Face language model: one new token, with a filled key-value cache."),
    ] = None
    autocast: Annotated[
        Literal["float16", "bfloat16"] | None,
        Meta(description='Runs the forward pass under `torch.autocast("cuda")` with this dtype.'),
    ] = None
    tf32: Annotated[
        bool | None,
        Meta(
            description="Whether float32 matmuls and convolutions run in TF32. By default it follows "
            "torch's flags while the model runs. Unless code sets them, convolutions and recurrent layers do "
            "and matmuls do not."
        ),
    ] = None
    costs: Annotated[
        dict[str, OwnCost],
        Meta(description="The arithmetic of custom operators, by name, such as `mylib::scan`."),
    ] = field(default_factory=dict)
    device_memory: Annotated[
        Bytes | None,
        Meta(description="The memory that the model must fit in. By default that of the preset."),
    ] = None
    batch_dim: Annotated[
        Annotated[int, Meta(ge=0, le=63)] | None,
        Meta(description="Which dimension of the first input is the batch, from 0. By default it is found."),
    ] = None
    launch_cost: Annotated[
        Annotated[float, quantity("us"), Meta(ge=0, le=1e9)] | None,
        Meta(
            description="The time to start one kernel, for `realistic_us`. By default 3 µs on a GPU preset."
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.mode != "train" and (self.optimizer or self.checkpoint):
            raise ValueError("`optimizer` and `checkpoint` apply to a training step; add `mode: train`")
        if self.fused_optimizer and self.optimizer in (None, "rmsprop", "adafactor"):
            raise ValueError(
                "`fused_optimizer` needs an `optimizer` that has a fused form: SGD, Adam, AdamW or Adagrad"
            )
        if self.decode and (self.inputs or self.mode == "train"):
            raise ValueError(
                "`decode` makes its own inputs and runs in eval mode; remove `inputs` and `mode`"
            )
        if self.inductor and self.mode == "train":
            raise ValueError("`inductor` compiles a forward pass only; remove it or `mode: train`")
        if self.measure and self.measured_from:
            raise ValueError("`measure` and `measured_from` both give measured times; keep one")
        if self.is_archive and (given := self.needing_code):
            raise ValueError(f"a .pt2 file is fixed at export, so {given} cannot apply; remove it")

    @property
    def needing_code(self) -> str | None:
        """The first option that changes how the model runs, and so cannot apply to an exported graph."""
        given = [f"`{key}`" for key in ("args", "dtype", "decode", "autocast") if getattr(self, key)]
        return given[0] if given else "`mode: train`" if self.mode == "train" else None

    @property
    def has_gpu_preset(self) -> bool:
        return not isinstance(self.hardware, OwnHardware) and bool(PRESETS[self.hardware or DEFAULT].identity)

    @property
    def wants_gpu_kernels(self) -> bool:
        """Whether the config names a GPU. Otherwise the capture follows a run on this machine's CPU."""
        return (self.hardware is not None and self.has_gpu_preset) or self.device != "cpu"

    @property
    def backend(self) -> Backend:
        """That of the preset. `device` decides for other hardware, and where Inductor itself is asked."""
        if self.inductor or isinstance(self.hardware, OwnHardware):
            return "cpu" if self.device == "cpu" else "gpu"
        return "gpu" if self.has_gpu_preset else "cpu"

    @property
    def is_archive(self) -> bool:
        return names_archive(self.model)


def names_archive(model: str) -> bool:
    """Anything that is not `where:name` or a single word is a file that is read and never run."""
    _, colon, name = model.rpartition(":")
    if model.lower().endswith(".pt2"):
        return True
    if colon and all(part.isidentifier() for part in name.split(".")):
        return False
    return not model.isidentifier() and not model.endswith(".py")


def model_files(options: FusionOptions, base: Path) -> Sequence[Path]:
    typed = options.model if options.is_archive else options.model.rpartition(":")[0]
    if options.model.endswith(".py"):
        raise InputError(f"{Path(options.model).name}: add the model's name in the file, as in net.py:build")
    if not options.is_archive and not typed.endswith(".py"):
        return []
    path = resolve(base, typed)
    files = [path] if path.is_file() else find_files(base, [typed], lambda path: False, "model")
    if len(files) > 1:
        raise InputError(f"model: {len(files)} files match; give each a section of its own")
    return files


LIVE = FusionOptions(model="live")
"""The defaults, for a model that is an object of the running program."""
