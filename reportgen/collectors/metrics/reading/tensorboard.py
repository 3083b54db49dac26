"""The scalars in TensorBoard's event files. Its own package decodes each event.

Its readers are not used: they stop without a word where a file is cut off, and they check the sum of every
image in pure Python.
"""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reportgen.collectors.metrics.names import joined
from reportgen.collectors.metrics.options import MetricsOptions
from reportgen.collectors.metrics.reading.readings import Reading, Readings
from reportgen.collectors.metrics.reading.rows import curve
from reportgen.core.limits import default_limits
from reportgen.core.text import code
from reportgen.errors import InputError, reason

_HEAD = struct.Struct("<QI")
"""A record's length, and the checksum of that length. The data and its checksum follow."""
_CHECKSUM_BYTES = 4
_NO_RESULTS = {
    "hp_metric": "It is a placeholder of Lightning.",
    "epoch": "It tells when or what was measured.",
}


def read_events(paths: Sequence[Path], found: Readings) -> None:
    """The files are one run, oldest first: a job starts a new file whenever it resumes."""
    found.format = "TensorBoard"
    points: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for path in paths:
        try:
            for tag, step, value in _scalars(path, found):
                points[tag].extend((step, value))
        except OSError as error:
            raise found.error(reason(error)) from None
    for tag, flat in points.items():
        steps, values = np.asarray(flat).reshape(-1, 2).T
        if tag in _NO_RESULTS and (tag == "epoch" or (values == -1).all()):
            found.left_out[tag] = _NO_RESULTS[tag]
        else:
            found.add(joined(tag), Reading([curve(steps, values, "step", found)], "step"))


def has_scalars(paths: Sequence[Path]) -> bool:
    """A profiler or a writer of images leaves event files too. False without the package `tensorboard`."""
    found = Readings("", MetricsOptions(path=("",)), default_limits())
    try:
        return any(next(_scalars(path, found), None) for path in paths) or bool(found.findings)
    except (OSError, InputError):
        return False


def _scalars(path: Path, found: Readings) -> Iterator[tuple[str, int, float]]:
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
    except ImportError:
        raise found.error("it is a TensorBoard log; to read it, run `pip install tensorboard`") from None
    plugins: dict[str, str] = {}
    size, start = path.stat().st_size, 0
    with path.open("rb") as stream:
        while len(head := stream.read(_HEAD.size)) == _HEAD.size:
            length = _HEAD.unpack(head)[0]
            if (end := start + _HEAD.size + length + _CHECKSUM_BYTES) > size:
                break
            found.limits.check("loaded_bytes", length, f"{found.name}: one event")
            data, checksum = stream.read(length), int.from_bytes(stream.read(_CHECKSUM_BYTES), "little")
            try:
                event = Event.FromString(data)
            except DecodeError:
                break
            scalars = list(_values(event, plugins, found))
            if (scalars or not length) and masked_crc32c(data) != checksum:
                break
            yield from ((tag, event.step, value) for tag, value in scalars)
            start = end
    if start < size:
        message = (
            f"{code(path.name)} is cut off or damaged at byte {start:,}, so its later values are missing."
        )
        remedy = "Build the report after the job has closed its writer."
        found.report("error", "unreadable", message, remedy, figure=f"byte {start:,}")


def _values(event: Any, plugins: dict[str, str], found: Readings) -> Iterator[tuple[str, float]]:
    for value in event.summary.value:
        # Only a tag's first event must say what kind it is.
        plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
        if value.HasField("simple_value"):
            yield value.tag, _as_logged(np.float32(value.simple_value))
        elif plugin == "scalars" and value.HasField("tensor"):
            from tensorboard.util.tensor_util import make_ndarray

            yield value.tag, _as_logged(make_ndarray(value.tensor).flat[0])
        else:
            found.left_out[value.tag] = "It is not a scalar."


def _as_logged(number: "np.generic") -> float:
    """The shortest decimal of a float32, so that a logged 0.3 holds `max: 0.3`."""
    return float(str(number))
