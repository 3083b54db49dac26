"""Convolutions and batch norms on images whose channels come first in memory, as they do by default."""

import re
from collections.abc import Iterator

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, where
from reportgen.collectors.kineto.read.args import is_contiguous
from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.replay.sequence import Replayed
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.roofline.calls import Value

_IS_CONVERSION = re.compile(r"nchwToNhwc|nhwcToNchw|batched_transpose").search


def channels_first(evidence: Evidence) -> Iterator[Symptom]:
    if places := evidence.places:
        first, time = places[0], human(places[0].time_us, "us")
        yield evidence.wasted(
            "images",
            f"Kernels that are slow on images with the channels first take {evidence.waste}. "
            f"The most is lost in {code(first.what)}{where(first)}, which takes {time}.",
            "No convolution then has to convert its images.",
            time,
        )


def is_channels_first(image: Value) -> bool:
    """A sequence, which a 1-D convolution gives to the library as an image of one row, has no other layout."""
    return len(image.shape) == 4 and min(image.shape[1:]) > 1 and is_contiguous(image.shape, image.strides)


def converting(steps: Replayed) -> Array:
    """For each operation, the time in which the library converts the layout of its tensors."""
    trace = steps.run.trace
    return steps.time_of(trace.named(trace.work, _IS_CONVERSION))
