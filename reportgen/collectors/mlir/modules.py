"""The modules of a file that hold functions, one for each device and step, and the chips that they are for."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reportgen.collectors.mlir.attributes import ADDRESS_SPACE, Attributes
from reportgen.collectors.mlir.inputs import GZIP_MAGIC
from reportgen.collectors.mlir.parser import FUNCTION, MODULE, Operation, Source
from reportgen.core.decoding import decode_text
from reportgen.core.limits import Limits
from reportgen.core.text import one_line
from reportgen.errors import InputError, reason

_BYTECODE = b"ML\xefR"
_LOWERED = re.compile(r"_tpu(_opt)?\.mlir(\.gz)?$")
KIB = 1024


@dataclass(frozen=True)
class Chip:
    alignment_bytes: int = 4096
    local_bytes: int | None = None
    """The local memory of one lane."""
    batch_in_words: bool = False
    """Narrow elements of neighbouring samples share a 32-bit word, which pads the batch."""
    cv18xx: bool = False
    separate_weights: bool = False
    """Weights have a memory of their own, so a weight and an activation can have the same address."""

    @property
    def reshape_never_copies(self) -> bool:
        """True from the BM1684X on. The BM1684 copies where the batch of narrow elements changes."""
        return not (self.cv18xx or self.batch_in_words or self.separate_weights)


_CV18XX = Chip(alignment_bytes=16, cv18xx=True)
_CHIPS = {
    "bm1684": Chip(local_bytes=512 * KIB, batch_in_words=True),
    **dict.fromkeys(["bm1684x", "bm1684x2", "bm1690", "bm1690e"], Chip(local_bytes=256 * KIB)),
    **dict.fromkeys(["bm1686", "bm1688", "cv186x", "sg2380"], Chip(local_bytes=128 * KIB)),
    **dict.fromkeys(["cv184x", "sgtpuv8"], Chip(local_bytes=64 * KIB)),
    **dict.fromkeys(["cv180x", "cv181x", "cv182x", "cv183x"], _CV18XX),
    "ada300": Chip(alignment_bytes=64, separate_weights=True),
}


@dataclass(frozen=True)
class Module:
    source: Source
    operation: Operation
    attributes: Attributes
    """Its own, over those of the modules around it."""
    functions: dict[str, Operation]

    def number(self, key: str) -> int | None:
        value = self.attributes.integer(f"module.{key}")
        if value is not None and not 0 <= value < ADDRESS_SPACE:
            self.source.fail(f"module.{key} cannot be {value}", self.operation.position)
        return value

    def word(self, key: str) -> str:
        return one_line(self.attributes.string(f"module.{key}") or "", 60)

    @property
    def name(self) -> str:
        return one_line(self.operation.symbol, 80) or self.word("name") or "module"

    @property
    def address_mode(self) -> str:
        return self.word("addr_mode")

    @property
    def device(self) -> int:
        return self.number("device_id") or 0

    @property
    def is_llm(self) -> bool:
        """`llm_convert` made it."""
        return self.word("platform").startswith("LLM")

    @cached_property
    def chip(self) -> Chip:
        """A chip that is not listed is taken to be of the family whose attributes it has."""
        if listed := _CHIPS.get(self.word("chip").lower()):
            return listed
        if (start := self.number("neuron_addr")) is None:
            return _CV18XX
        start_together = self.number("coeff_size") and self.number("coeff_addr") == start
        return Chip(
            separate_weights=bool(start_together or self.attributes.integer("tpu.weight_memory_bytes"))
        )


def read_modules(path: Path, name: str, limits: Limits) -> list[Module]:
    return parse_modules(read_text(path, name, limits), name, limits)


def parse_modules(text: str, name: str, limits: Limits) -> list[Module]:
    try:
        source = Source(text, name, limits)
    except RecursionError:
        raise InputError(f"{name}: its regions nest too deeply to be read; check that it is intact") from None
    modules = list(_modules(source, source.operations, Attributes()))
    if not modules:
        raise InputError(
            f"{name}: holds no MLIR module with a function; use the *_final.mlir of model_deploy"
        )
    for module in modules:
        if module.number("neuron_size") is None:
            raise InputError(_no_addresses(module, name))
    return modules


def read_text(path: Path, name: str, limits: Limits) -> str:
    try:
        limits.check("loaded_bytes", path.stat().st_size, f"{name}: its size")
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
            content = b""
            # A pipe or a packed file does not tell its size beforehand.
            while chunk := stream.read(max(len(content), 1 << 22)):
                content += chunk
                limits.check("loaded_bytes", len(content), f"{name}: its size")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{name}: its gzip data is cut off or damaged; copy or pack it again") from None
    except OSError as error:
        raise InputError(
            f"{name}: cannot be read: {reason(error)}; check the file and its permissions"
        ) from None
    if not content or content.isspace():
        raise InputError(f"{name}: is empty; check that model_deploy finished, and run it again")
    if content.startswith(_BYTECODE):
        raise InputError(f"{name}: is MLIR bytecode; use the text file *_final.mlir of model_deploy")
    text = decode_text(content)
    if "\0" in text[:512]:
        raise InputError(f"{name}: is not UTF-8 text; use the *_final.mlir of model_deploy")
    return text


def _modules(source: Source, operations: Sequence[Operation], outer: Attributes) -> Iterator[Module]:
    for operation in operations:
        if operation.name == MODULE and operation.regions:
            attributes = operation.attributes.over(outer)
            body = operation.regions[0].operations
            if functions := {
                inner.symbol: inner for inner in body if inner.name == FUNCTION and inner.regions
            }:
                yield Module(source, operation, attributes, functions)
            yield from _modules(source, body, attributes)


def _no_addresses(module: Module, name: str) -> str:
    state = module.word("state")
    if not state:
        return f"{name}: is MLIR, but has no TPU-MLIR addresses; use the *_final.mlir of model_deploy"
    if state == "TPU_ADDRESSED":
        place = module.source.place(module.operation.position)
        return f"{place}: this module has no module.neuron_size; use an intact final.mlir"
    if _LOWERED.search(name):
        final = _LOWERED.sub("_final.mlir", name)
    elif state.startswith("TPU"):
        final = f"{module.name}_{module.word('chip')}_{module.word('mode').lower()}*_final.mlir"
    else:
        final = f"{module.name}_<chip>_<mode>_final.mlir"
    return f"{name}: is from the stage {state}, which has no addresses yet; use {final} from model_deploy"
