"""The options of an `mlir` section."""

import re
from typing import Annotated

from msgspec import Meta

from reportgen.options import Bytes, Options, Paths

_PAIRS = re.compile(r"[0-9]{1,6}:[0-9]{1,6}(,[0-9]{1,6}:[0-9]{1,6})*")


class MlirOptions(Options, frozen=True):
    path: Paths
    capacity: Annotated[
        Bytes | None, Meta(description="The room for the activation region. Passing it is an error.")
    ] = None
    same_addr: Annotated[
        str,
        Meta(description='What model_deploy got as --same_addr, such as "0:0,1:2"; the file does not say.'),
    ] = ""
    search_steps: Annotated[
        int, Meta(ge=0, le=10_000_000, description="The effort spent on a better placement; 0 for none.")
    ] = 3_000
    seed: Annotated[int, Meta(ge=0, le=2**32, description="The seed of that search.")] = 0

    def __post_init__(self) -> None:
        if self.capacity is not None and self.capacity <= 0:
            raise ValueError("capacity must be more than 0 bytes")
        if self.same_addr and not _PAIRS.fullmatch(self.same_addr.replace(" ", "")):
            raise ValueError(
                'same_addr must be pairs of input and output numbers in quotes, such as "0:0,1:2"'
            )

    @property
    def same_address_pairs(self) -> list[tuple[int, int]]:
        pairs = (pair.split(":") for pair in self.same_addr.split(",") if pair)
        return [(int(source), int(output)) for source, output in pairs]
