"""The zip that `torch.save` writes, read without torch and a piece at a time."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.tensors import Tensor
from reportgen.core.limits import MIB, Limits
from reportgen.core.text import one_line
from reportgen.core.unpickle import unpickle
from reportgen.core.wrappers import wrapper_problem
from reportgen.errors import InputError, reason

_RAW_TYPES = {
    "bool": "uint8",
    "bfloat16": "uint16",
    **{f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    struct.error,
)
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def is_readable(tensor: Tensor) -> bool:
    """Whether its values are plain numbers. Complex and 8-bit floating-point types are not."""
    return tensor.dtype in _RAW_TYPES


@contextmanager
def open_archive(path: Path, name: str, limits: Limits) -> Iterator["Archive"]:
    with ExitStack() as stack:
        with _explained(name):
            file = stack.enter_context(path.open("rb"))
            if (start := file.read(2)) != b"PK":
                raise InputError(f"{name}: {wrapper_problem(path) or _not_a_zip(start)}")
            archive = Archive(file, stack.enter_context(zipfile.ZipFile(file)), name, limits)
        yield archive


def read_whole(path: Path, name: str, limits: Limits) -> bytes:
    with _explained(name):
        limits.check("loaded_bytes", path.stat().st_size, f"{name}: its size")
        return path.read_bytes()


def _not_a_zip(start: bytes) -> str:
    if not start:
        return "the file is empty; dump it again"
    if start.startswith(b"\x80"):
        return "this is a bare pickle or torch's legacy format; write it with `torch.save` and its defaults"
    return "this is not a file from `torch.save`; point `path` at the call{N}_rank{R}.pt files"


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {reason(error)}") from None
    except _ZIP_ERRORS:
        raise InputError(f"{name}: the zip is damaged or cut short; copy or dump it again") from None


class Archive:
    def __init__(self, file: Any, directory: zipfile.ZipFile, name: str, limits: Limits) -> None:
        self.name, self.limits = name, limits
        self._file, self._zip = file, directory
        self._file_bytes: int = file.seek(0, 2)
        # Every entry lies in one folder, named after the file as it was first saved.
        self._entries = {entry.filename.partition("/")[2]: entry for entry in directory.infolist()}
        self._inflating: tuple[zipfile.ZipInfo, IO[bytes]] | None = None
        self._used: dict[str, zipfile.ZipInfo] = {}
        self._promised_bytes = 0
        if "data.pkl" not in self._entries:
            self.fail("this zip is not from `torch.save`, as it holds no data.pkl")
        methods = {entry.compress_type for entry in self._entries.values()}
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            self.fail("the zip is compressed in a way that torch cannot read; dump it again")
        limits.check_expansion(
            self._file_bytes, sum(entry.file_size for entry in self._entries.values()), name
        )
        big_endian = "byteorder" in self._entries and self._whole("byteorder") == b"big"
        self._byte_order: Literal["<", ">"] = ">" if big_endian else "<"

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.name}: {problem}") from None

    def check_memory(self, size_bytes: int, what: str) -> None:
        self.limits.check("loaded_bytes", size_bytes, f"{self.name}: {what}")

    def contents(self) -> Any:
        """What was saved, with a `Placeholder` for each tensor."""
        return unpickle(self._whole("data.pkl"), self.name, self.limits)

    def _whole(self, key: str) -> bytes:
        entry = self._entries[key]
        self.check_memory(entry.file_size, f"its {key}")
        with _explained(self.name):
            return self._bytes(entry, 0, entry.file_size).tobytes()

    def admit(self, tensor: Tensor, what: str) -> None:
        """Call this before reading a tensor. With a stride of 0, one stored byte can stand for terabytes."""
        if not is_readable(tensor):
            self.fail(f"{what} has the dtype {one_line(tensor.dtype, 40)}, which cannot be read")
        item_bytes = np.dtype(_RAW_TYPES[tensor.dtype]).itemsize
        entry = self._entries.get(f"data/{tensor.storage}")
        stored_bytes = len(tensor.array.data) if tensor.array else entry.file_size if entry else -1
        if stored_bytes < (tensor.count and (tensor.offset + tensor.span) * item_bytes):
            self.fail(f"the values of {what} are missing from the zip; dump it again")
        if entry:
            self._used[tensor.storage] = entry
        self._promised_bytes += math.prod(max(size, 1) for size in tensor.shape) * item_bytes
        self.limits.check_expansion(self._file_bytes, min(self._promised_bytes, 1 << 80), self.name)

    def read(self, tensor: Tensor, rows: slice | None = None) -> NDArray[Any]:
        """Reads a tensor that passed `admit`, or a part of it. bool comes as uint8, and bfloat16 as float32."""
        tensor = tensor if rows is None else tensor.narrow(0, rows.start, rows.stop)
        order = tensor.array.byte_order if tensor.array else self._byte_order
        with _explained(self.name):
            values = self._gather(tensor, np.dtype(_RAW_TYPES[tensor.dtype]).newbyteorder(order))
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        return (values.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "bfloat16" else values

    def _gather(self, tensor: Tensor, dtype: np.dtype[Any]) -> NDArray[Any]:
        if not tensor.count:
            return np.empty(tensor.shape, dtype)
        if tensor.span > max(4 * tensor.count, MIB):
            # A thin slice of a large storage: leave out what lies between its halves.
            axis = max(range(len(tensor.shape)), key=lambda at: (tensor.shape[at] > 1, tensor.strides[at]))
            size = tensor.shape[axis]
            halves = tensor.narrow(axis, 0, size // 2), tensor.narrow(axis, size // 2, size)
            return np.concatenate([self._gather(half, dtype) for half in halves], axis)
        start, count = tensor.offset * dtype.itemsize, tensor.span * dtype.itemsize
        if tensor.array:
            raw = np.frombuffer(tensor.array.part(start, count), np.uint8)
        else:
            raw = self._bytes(self._used[tensor.storage], start, count)
        return np.ndarray(
            tensor.shape, dtype, raw, strides=[step * dtype.itemsize for step in tensor.strides]
        )

    def _bytes(self, entry: zipfile.ZipInfo, start: int, count: int) -> NDArray[np.uint8]:
        if entry.compress_type == zipfile.ZIP_STORED:
            self._file.seek(entry.header_offset)
            signature, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
            self._file.seek(name_bytes + extra_bytes + start, 1)
            raw = np.empty(count, np.uint8)
            if signature != b"PK\3\4" or self._file.readinto(raw) != count:
                raise EOFError
            return raw
        if self._inflating is None or self._inflating[0] is not entry:
            self._inflating = entry, self._zip.open(entry)
        self._inflating[1].seek(start)
        return np.frombuffer(self._inflating[1].read(count), np.uint8, count)

    def checksums_hold(self) -> bool:
        """Whether the storages in use still match their checksums. This reads them again."""
        with _explained(self.name):
            # torch writes 0 when told not to compute checksums.
            return all(entry.CRC in (0, self._checksum(entry)) for entry in self._used.values())

    def _checksum(self, entry: zipfile.ZipInfo) -> int:
        checksum = 0
        for start in range(0, entry.file_size, MIB):
            checksum = zlib.crc32(self._bytes(entry, start, min(MIB, entry.file_size - start)).data, checksum)
        return checksum
