"""The options of an `mlir` section."""

import re
from typing import Annotated

from msgspec import Meta

from reportgen.core.text import matches
from reportgen.options import Bytes, Options, Paths

_PAIRS = re.compile(r"[0-9]{1,6}:[0-9]{1,6}(,[0-9]{1,6}:[0-9]{1,6})*")


class MlirOptions(Options, frozen=True):
    path: Paths
    capacity: Annotated[
        Bytes | None, Meta(description="The room for the activation region. Exceeding it is an error.")
    ] = None
    device_memory: Annotated[
        Bytes | None,
        Meta(description="The memory of one device. It is an error if the whole build does not fit."),
    ] = None
    same_addr: Annotated[
        str | dict[str, str],
        Meta(
            description='What model_deploy got as --same_addr, such as "0:0,1:2", or that for each net, such as '
            '{"block_cache_*": "0:0,1:1"}. Without it, the pairs are recognised by their addresses.'
        ),
    ] = ""
    search_steps: Annotated[
        int, Meta(ge=0, le=10_000_000, description="The effort spent on a better placement; 0 for none.")
    ] = 3_000
    seed: Annotated[int, Meta(ge=0, le=2**32, description="The seed of that search.")] = 0

    def __post_init__(self) -> None:
        for name, size in (("capacity", self.capacity), ("device_memory", self.device_memory)):
            if size is not None and size <= 0:
                raise ValueError(f"{name} must be more than 0 bytes")
        if any(
            text and not _PAIRS.fullmatch(text.replace(" ", "")) for text in self.same_addr_by_net.values()
        ):
            raise ValueError(
                'same_addr must be pairs of input and output numbers in quotes, such as "0:0,1:2"'
            )

    @property
    def same_addr_by_net(self) -> dict[str, str]:
        if isinstance(self.same_addr, dict):
            return self.same_addr
        return {"*": self.same_addr} if self.same_addr else {}

    def same_address_pairs(self, net: str) -> list[tuple[int, int]] | None:
        """From the first pattern that matches the net's name. None if none does."""
        for pattern, text in self.same_addr_by_net.items():
            if matches(pattern, net):
                return parse_pairs(text)
        return None


def parse_pairs(text: str) -> list[tuple[int, int]]:
    pairs = (pair.split(":") for pair in text.replace(" ", "").split(",") if pair)
    return [(int(source), int(output)) for source, output in pairs]
