"""The options of a `memory` section, and the files that they name."""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from reportgen.files import find_files
from reportgen.options import Bytes, Options, Paths

GZIP_MARK = b"\x1f\x8b"
_HEAD_BYTES = 4096
_SUFFIXES = (".pickle", ".pickle.gz")


class MemoryOptions(Options, frozen=True):
    path: Paths
    capacity: Annotated[
        Bytes | None,
        Meta(description="The size of the GPU's memory. It shows how much of it other processes held."),
    ] = None

    def __post_init__(self) -> None:
        if self.capacity is not None and self.capacity <= 0:
            raise ValueError("capacity must be more than 0 bytes")


def input_files(options: MemoryOptions, base: Path) -> list[Path]:
    # A rank whose file is damaged must not drop out of its job unnoticed.
    return find_files(
        base, options.path, lambda path: path.name.endswith(_SUFFIXES) or recognise(path), "memory snapshot"
    )


def recognise(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(GZIP_MARK):
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
    has_segment = b"total_size" in head and b"segment_type" in head
    return head.startswith(b"\x80") and (has_segment or b"device_traces" in head)


def named_like_a_snapshot(path: Path) -> bool:
    return path.name.endswith(_SUFFIXES) and any(
        word in path.name.lower() for word in ("snapshot", "memory", "rank")
    )
