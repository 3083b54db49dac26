"""Types for the options of a collector or of the config itself.

An option is a field of an `Options` class. `Annotated[T, Meta(description=…, ge=…)]` documents and
bounds it; the config reader, the JSON Schema and the reference in the docs all follow from that.
"""

from typing import Annotated

from msgspec import Meta, Struct


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `ValueError` raised in `__post_init__` is reported as a config mistake, with file and line."""


def quantity(unit: str) -> Meta:
    """Lets a number be typed with its unit, as in `512 MiB` or `312 TFLOP/s`."""
    return Meta(extra={"unit": unit})


def section_id(collector: str) -> Meta:
    """Marks text that must be the id of a section with this collector."""
    return Meta(extra={"section": collector})


Bytes = Annotated[int, quantity("bytes")]
Paths = Annotated[
    tuple[str, ...],
    Meta(min_length=1, description="A file, folder or glob, or a list of them, relative to the config."),
]
